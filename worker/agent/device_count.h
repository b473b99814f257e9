/* Counts the worker's GPUs. If it finds none it also has the monitor read their state, since a GPU
 * that has failed often keeps CUDA from starting at all. */
#pragma once

#include "worker/agent/gpu_monitor.h"
#include "worker/agent/inventory.h"

/* Zeroed is idle. */
struct device_count {
    struct inventory inventory;
    cJSON *failure; /* its outcome, while the monitor is awaited */
    struct gpu_monitor monitor;
};

static inline bool device_count_under_way(const struct device_count *count)
{
    return count->inventory.found || count->failure;
}

void device_count_start(struct device_count *count, const struct setup *setup);
void device_count_watch(const struct device_count *count, struct pollset *pollset);
/* As inventory_poll. An "error" comes with "gpu_rows", each {"table", "data"}. */
cJSON *device_count_poll(struct device_count *count, const struct setup *setup, struct mask *mask);
void device_count_cancel(struct device_count *count);
