/* Puts what a worker reports into its outbox, in the order that the daemon needs. The daemon
 * ignores the rows of a task that is over, so a task's last "end" waits for the host's counters and
 * for the state of its GPUs. And a run ends with its last "end", so every success waits for the
 * host's inventory. */
#pragma once

#include "worker/agent/counter_reader.h"
#include "worker/agent/gpu_monitor.h"
#include "worker/agent/inventory.h"
#include "worker/agent/outbox.h"

struct reports {
    struct outbox *outbox; /* borrowed */
    int64_t task_timeout;  /* the latest task's */
    int first_rank;        /* of the worker, in this run */

    struct inventory inventory;
    bool inventory_sent;
    cJSON *held_ends; /* successes that wait for it, or for the monitor */

    struct gpu_monitor monitor;
    int64_t stopped_task;      /* the latest that the daemon has given up, or -1 */
    int64_t next_monitor_rows; /* when its rows may next go out in the midst of a task */
    cJSON *gpus;               /* the PCI address of each rank's, from the inventory; or NULL */

    struct counter_reader *counters;
    cJSON *counter_row; /* how the rows of the awaited reading begin, or NULL */
    bool awaits_counters;
    cJSON *last_end; /* a task's, which waits for that reading; or NULL */
};

struct reports reports_create(struct outbox *outbox);
void reports_free(struct reports *reports);

void reports_begin_run(struct reports *reports);
/* Unless this run has had it taken. Also starts the GPUs' monitor. */
void reports_take_inventory(struct reports *reports, const struct setup *setup);
/* For rows of the run, task and rank that `place` names. */
void reports_read_stuck_task(struct reports *reports, const cJSON *place);
/* `idle` if no other is under way. */
void reports_task_stopped(struct reports *reports, int64_t task, bool idle);

/* Both take the message over: a "row" or an "end", and the "end" after which no rank is busy. */
void reports_add(struct reports *reports, cJSON *message);
void reports_add_last_end(struct reports *reports, cJSON *end);
/* Stops waiting and the monitor, and lets go of what was held. */
void reports_flush(struct reports *reports);

/* Never blocks, nor does the next. Returns how many GPUs the inventory found once it is in, or else
 * 0. */
int reports_poll_inventory(struct reports *reports, const char *run, struct mask *mask);
/* `under_way` is any rank's task, or NULL. */
void reports_poll_readings(struct reports *reports, const cJSON *under_way);
/* Returns when to poll at the latest. */
int64_t reports_watch(const struct reports *reports, struct pollset *pollset);

/* Adds a "rank state" for each rank whose success is held. */
void reports_add_held_states(const struct reports *reports, cJSON *states);
