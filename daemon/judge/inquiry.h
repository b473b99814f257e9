/* The judge's side of one run. It decides what is tested next and what the outcomes mean; the
 * scheduler carries the rounds out. No I/O and no clock, so a simulation can stand in for a
 * cluster.
 *
 *     while ((round = inquiry_next_round(inquiry)))
 *         run round's tasks at once, calling inquiry_row, and inquiry_task_ended for each
 */
#pragma once

#include "daemon/judge/world.h"
#include "proto/plan/plan.h"

struct inquiry;

struct task_order {
    struct ranks ranks; /* world ranks; position is the rank within the task */
    const struct probe_spec *probe;
    cJSON *params;
    cJSON *env;
    bool clean_env;
    int64_t timeout; /* how long it may go without progress */
};

/* Tasks on disjoint ranks. */
struct round {
    size_t step;
    int number;  /* within the step, from 0 */
    int attempt; /* from 1; a later attempt at a round supersedes the rows of earlier ones */
    int planned; /* how many rounds the step takes if all goes well; 0 if that is not known */
    const char *purpose; /* for people: "retesting 2 suspects" */
    struct task_order *tasks;
    size_t task_count;
};

enum rank_fate {
    FATE_UNFINISHED, /* alive, and stopped because the task could not go on */
    FATE_FINISHED,
    FATE_SKIPPED,
    FATE_ERROR,  /* it reported a failure, perhaps a peer's */
    FATE_DIED,   /* the rank process ended by itself or by a signal */
    FATE_LOST,   /* its agent's connection closed */
    FATE_FROZEN, /* alive, but its heartbeat stands still */
    FATE_SILENT, /* its agent stopped answering */
};

struct rank_outcome {
    enum rank_fate fate;
    const char *reason; /* may be NULL */
    const cJSON *state; /* the agent's last "rank state" in this task; may be NULL */
    int64_t at;         /* when the daemon learnt of the fate */
};

struct task_outcome {
    bool timed_out;
    const struct rank_outcome *ranks; /* one for each of the order's ranks */
};

/* `world` and `plan` must outlive it. `checkpoint`, if not NULL, came from inquiry_checkpoint. */
struct inquiry *inquiry_create(const struct world *world, const struct plan *plan,
                               const cJSON *checkpoint);
void inquiry_destroy(struct inquiry *inquiry);

/* Call when every task of the last round has ended. Borrowed until the next call; NULL when the
 * plan is finished. */
const struct round *inquiry_next_round(struct inquiry *inquiry);
/* `task` indexes the current round; `rank` is a world rank. Arguments are borrowed. */
void inquiry_row(struct inquiry *inquiry, size_t task, int rank, const char *table,
                 const cJSON *data);
void inquiry_task_ended(struct inquiry *inquiry, size_t task, const struct task_outcome *outcome);
/* Takes a worker's inventory, for the endpoints of findings. `ranks` are the worker's own. */
void inquiry_inventory(struct inquiry *inquiry, const int *ranks, size_t count,
                       const cJSON *inventory);

/* What is established so far. An inquiry created from it starts the current step anew. */
cJSON *inquiry_checkpoint(const struct inquiry *inquiry);
/* Adds "steps", "findings", "tested", "untested" and "exclude" as they stand. */
void inquiry_describe(const struct inquiry *inquiry, cJSON *result);
/* The same without the tables of more than RULE_LIVE_FIGURES, and so cheap enough to poll. */
void inquiry_outline(const struct inquiry *inquiry, cJSON *result);
