/* The agent's end of the process that watches the GPUs. It never waits for that process, which may
 * hang in the driver. */
#pragma once

#include "proto/util/map.h"
#include "worker/agent/child.h"
#include "worker/agent/signals.h"

/* For an answer. After that the GPUs count as unwatched until it comes. */
#define GPU_MONITOR_PATIENCE SECONDS(5)

/* Zeroed is stopped. */
struct gpu_monitor {
    struct child child;
    bool started;
    int unanswered;   /* requests */
    int64_t asked_at; /* for the oldest of them, or when the last was answered */
    bool unwatched;
    int64_t answer_by; /* 0 unless an answer is awaited */
    struct map rows;   /* the latest of each key */
    bool has_unsent;   /* among those */
};

/* Unless it has been, since it was last stopped. `gpus` is as for gpu_monitor_assign, or NULL. */
void gpu_monitor_start(struct gpu_monitor *monitor, const struct setup *setup, const cJSON *gpus);
void gpu_monitor_stop(struct gpu_monitor *monitor);

/* `gpus` holds the PCI address of each rank's. It awaits their first reading for that long. */
void gpu_monitor_assign(struct gpu_monitor *monitor, const cJSON *gpus, int64_t patience);
/* `task` is the daemon's message. */
void gpu_monitor_begin_task(struct gpu_monitor *monitor, const cJSON *task);
/* Asks what has changed. Behind an answer that is already late, nothing is awaited. */
void gpu_monitor_request(struct gpu_monitor *monitor, bool trouble, bool idle, int64_t patience);

void gpu_monitor_poll(struct gpu_monitor *monitor);
/* Returns when to poll at the latest. */
int64_t gpu_monitor_watch(const struct gpu_monitor *monitor, struct pollset *pollset);
/* A row that is yet to go out, as {"table", "data"}, or NULL. Borrowed. It goes with that task. */
const cJSON *gpu_monitor_next_row(struct gpu_monitor *monitor, int64_t task);
/* The daemon had given that task up, and may have ignored its rows. */
void gpu_monitor_resend(struct gpu_monitor *monitor, int64_t task);
