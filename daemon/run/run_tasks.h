/* The tasks of a run's round, and the news that its members send about them. */
#pragma once

#include "daemon/run/run.h"

/* Numbers the tasks of a new round, and queues them for storage. */
void run_tasks_record(struct run *run);
void run_tasks_start(struct run *run);
/* Reports those that are over to the planner. */
void run_tasks_review(struct run *run);
/* Stops whatever tasks are left, without telling the planner. */
void run_tasks_drop(struct run *run);
/* How far the round has come, from 0 to 1. */
double run_tasks_fraction(const struct run *run);
/* Whether a task takes a rank of this member for lost, and has yet to report it. */
bool run_tasks_have_lost(const struct run *run, const struct member *member);

/* News from a member. That of a task that is over, or of a rank that is not its own, is ignored. */
void run_beat(struct run *run, const struct member *member, const cJSON *beat);
void run_row(struct run *run, const struct member *member, const cJSON *row);
void run_rank_ended(struct run *run, const struct member *member, const cJSON *end);
void run_member_lost(struct run *run, const struct member *member, const char *why);
/* It has fallen silent, or is paused. */
void run_member_unheard(struct run *run, const struct member *member);
