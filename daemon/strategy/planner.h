/* Decides, round by round, what a run tests next, and gathers what the outcomes mean; the scheduler
 * carries the rounds out. No I/O and no clock, so a simulation can stand in for a cluster.
 *
 *     while ((round = planner_next_round(planner)))
 *         run round's tasks at once, calling planner_row, and planner_task_ended for each
 */
#pragma once

#include "daemon/strategy/round.h"
#include "proto/model/baseline.h"

struct planner;

/* `cluster` and `plan` must outlive it. `checkpoint`, if not NULL, came from planner_checkpoint. */
struct planner *planner_create(struct cluster *cluster, const struct plan *plan, bool allow_busy,
                               const cJSON *checkpoint);
void planner_destroy(struct planner *planner);
/* Before the first round. It is of the cluster's backend, and must outlive the planner. */
void planner_use_baseline(struct planner *planner, const struct baseline *baseline);

/* Call when every task of the last round has ended. Borrowed until the next call; NULL when the
 * plan is finished. */
const struct round *planner_next_round(struct planner *planner);
/* `task` indexes the current round; `rank` is a world rank. Arguments are borrowed. */
void planner_row(struct planner *planner, size_t task, int rank, const char *table,
                 const cJSON *data);
void planner_task_ended(struct planner *planner, size_t task, const struct task_outcome *outcome);

/* Another job has taken these ranks' GPUs. They are left untested, and what the current step holds
 * against them is withdrawn if that job may explain it. The step must then start again. */
void planner_give_up(struct planner *planner, const struct ranks *ranks);

/* What is established so far. A planner created from it starts the current step anew. */
cJSON *planner_checkpoint(const struct planner *planner);
/* It has seen a fault that is no finding yet, and that running the step again might not show. */
bool planner_has_untraced_fault(const struct planner *planner);
/* Adds the steps, the findings and who was tested, as they stand. Until the result's state is
 * done, tables of more than RULE_LIVE_FIGURES are left out, which makes it cheap enough to poll. */
void planner_describe(const struct planner *planner, struct result *result);

/* For a round that goes on for long: judges the GPUs' errors so far. Returns a number that changes
 * when a finding comes or gets graver, which is then worth a checkpoint. */
size_t planner_review_meanwhile(struct planner *planner);
