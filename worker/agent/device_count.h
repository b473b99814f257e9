/* Counts the worker's GPUs, again and again until there are some. If it finds none it also has the
 * monitor read their state, since a GPU that has failed often keeps CUDA from starting at all. */
#pragma once

#include "worker/agent/gpu_monitor.h"
#include "worker/agent/inventory.h"

/* Zeroed is yet to count. */
struct device_count {
    struct inventory inventory;
    cJSON *failure; /* its outcome, while the monitor is awaited */
    struct gpu_monitor monitor;
    int64_t next_start, pause;

    /* Of the last count. */
    int devices;
    struct error unusable; /* empty unless it failed */
    cJSON *gpu_rows;       /* what the monitor said then, each {"table", "data"}; or NULL */
};

enum count_result {
    COUNT_PENDING,
    COUNT_UNCHANGED, /* one has ended, and failed as the one before did */
    COUNT_CHANGED,
};

static inline bool device_count_under_way(const struct device_count *count)
{
    return count->inventory.found || count->failure;
}

/* Never blocks. It starts a count when one is due, or with `at_once` unless one is under way. */
enum count_result device_count_poll(struct device_count *count, const struct setup *setup,
                                    struct mask *mask, bool at_once);
void device_count_watch(const struct device_count *count, struct pollset *pollset);
/* Keeps what the last count found. */
void device_count_cancel(struct device_count *count);
void device_count_free(struct device_count *count);
