/* The host's GPUs as NVML and the PCI bus show them, and what has happened to them in the run. Any
 * of these calls may hang in a faulty driver. */
#pragma once

#include "worker/host/gpu_health.h"
#include "worker/monitor/kernel_log.h"

struct monitored_gpu {
    struct nvml_device *device; /* NULL if NVML gives none */
    struct gpu_state state;
    struct gpu_counts counts;
    bool own;     /* a rank of this worker has it */
    bool has_xid; /* so its state is of interest, whatever that is */
    int64_t counted_since;
    char *sent; /* its state, as last reported */

    bool busy;
    struct gpu_load load, sent_load; /* in this step */
};

/* Zeroed has no GPUs. */
struct gpu_set {
    const struct nvml *nvml;
    struct nvml_events *events; /* may be NULL */
    struct monitored_gpu *gpus;
    size_t count;
    struct xid_tally xids; /* from NVML's events */
};

void gpu_set_open(struct gpu_set *set, const struct nvml *nvml);
void gpu_set_close(struct gpu_set *set);
/* NULL if there is none at that address, however it is spelt. */
struct monitored_gpu *gpu_set_find(const struct gpu_set *set, const char *pci);
/* Returns whether there were any. Never waits for one. */
bool gpu_set_take_events(struct gpu_set *set);
/* Links and counters are read only for the worker's own. */
void gpu_set_read(const struct gpu_set *set, struct monitored_gpu *gpu);
