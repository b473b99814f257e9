/* One task, from its orders to its outcome: when it is over, and what became of each rank. */
#pragma once

#include "daemon/run/members.h"
#include "daemon/strategy/planner.h"

struct task;

/* Everything is borrowed, and must outlive the task. */
struct task_setup {
    struct scheduler_env *env;
    const struct members *members;
    const char *run, *mask_key;
    struct task_record record;
    const struct step *step;
    const struct task_order *order;
    int64_t flat_timeout; /* its step's */
};

/* Sends the orders, unless one of the workers is lost or silent: then the task is over at once. */
struct task *task_start(const struct task_setup *setup);
/* Stops its rank processes, unless all of them finished, and drops its key space. */
void task_destroy(struct task *task);

/* Whether the rank is in the task, and has not left it. */
bool task_rank_active(const struct task *task, int rank);
/* News of such a rank. Takes the state over. */
void task_rank_state(struct task *task, struct rank_state state);
void task_rank_ended(struct task *task, int rank, const cJSON *end);
void task_rank_lost(struct task *task, int rank, const char *why);
/* The agent of one of its ranks has fallen silent. */
void task_alert(struct task *task);
/* Restarts the wait for progress. */
void task_progressed(struct task *task);

bool task_rank_is_lost(const struct task *task, int rank);
/* And a worker that was lost has had its moment to come back. */
bool task_all_ended(const struct task *task);
/* Watches the deadlines. True once the task is over and the evidence is in. */
bool task_review(struct task *task);
/* Hands the outcome to the planner, as that of task number `index` of the round. */
void task_report(const struct task *task, struct planner *planner, size_t index);
/* From 0 to 1. */
double task_fraction(const struct task *task);
