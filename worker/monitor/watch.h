/* The host's GPUs as NVML and the PCI bus show them, and what has happened to them in the run. Any
 * of these calls may hang in a sick driver. */
#pragma once

#include "worker/host/gpu_health.h"
#include "worker/monitor/kernel_log.h"

struct watched_gpu {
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
struct watch {
    const struct nvml *nvml;
    struct nvml_events *events; /* may be NULL */
    struct watched_gpu *gpus;
    size_t count;
    struct xid_tally xids; /* from NVML's events */
};

void watch_open(struct watch *watch, const struct nvml *nvml);
void watch_close(struct watch *watch);
/* NULL if there is none at that address, however it is spelt. */
struct watched_gpu *watch_find(const struct watch *watch, const char *pci);
/* Returns whether there were any. Never waits for one. */
bool watch_take_events(struct watch *watch);
/* Links and counters are read only for the worker's own. */
void watch_read(const struct watch *watch, struct watched_gpu *gpu);
