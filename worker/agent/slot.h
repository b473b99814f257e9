/* One of the worker's ranks: its process, if it has one now, and the task that it is in. */
#pragma once

#include "proto/util/mask.h"
#include "worker/agent/outbox.h"
#include "worker/agent/signals.h"
#include "worker/rank/setup.h"

struct slot;

/* Shared by a worker's slots, which borrow it. */
struct slot_owner {
    const char *worker_id;
    struct mask *mask;           /* for all that the ranks say */
    struct setup setup;          /* for processes started from now on */
    const struct outbox *outbox; /* while it is full, rows wait in their ranks */
    /* Takes over a "row" or an "end". */
    void (*report)(void *arg, cJSON *message);
    void *arg;
};

NEVER_NULL struct slot *slot_create(const struct slot_owner *owner, int index);
void slot_destroy(struct slot *slot);

/* `task` is the daemon's message, and `place` this rank's entry in it. Both are copied. */
void slot_assign(struct slot *slot, const cJSON *task, const cJSON *place);
/* The task that it is in, with its "run", "task" and "rank", or NULL. Borrowed. */
const cJSON *slot_task(const struct slot *slot);
/* A message of that type about such a task's rank. */
cJSON *slot_begin_report(const cJSON *task, const char *type);
/* Whether the last task assigned was that one, finished or not. */
bool slot_had_task(const struct slot *slot, const char *run, int64_t task);
/* Both leave the task without an "end". Releasing lets an idle process exit in good order. */
void slot_stop(struct slot *slot);
void slot_release(struct slot *slot);

void slot_watch(const struct slot *slot, struct pollset *pollset);
/* Does whatever is due, without blocking. Call it ten times a second or more while there is a
 * process. True if the daemon should hear of the rank's state at once. */
bool slot_poll(struct slot *slot);
bool slot_has_process(const struct slot *slot);
/* The "rank state", or NULL outside a task. */
cJSON *slot_state(const struct slot *slot);
