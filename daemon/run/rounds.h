/* The tasks of a run's current round, and the way of workers' news to them and to the judge. */
#pragma once

#include "daemon/run/run.h"

const char *rounds_step_name(const struct run *run);
/* Numbers the tasks of a new round, and queues them for the archive. */
void rounds_record(struct run *run);
void rounds_start(struct run *run);
/* Hands the tasks that are over to the judge. The round is over when `tasks_left` is 0. */
void rounds_review(struct run *run);
/* Stops whatever tasks are left, without telling the judge. */
void rounds_drop(struct run *run);
/* How much of the round is done, from 0 to 1. */
double rounds_fraction(const struct run *run);

/* News of a task that is over, or of a rank that is not the member's, is ignored. */
void rounds_beat(struct run *run, const struct member *member, const cJSON *beat);
void rounds_row(struct run *run, const struct member *member, const cJSON *row);
/* `line` is the message's text. */
void rounds_rank_ended(struct run *run, const struct member *member, const cJSON *end,
                       const char *line, size_t length);
void rounds_member_lost(struct run *run, const struct member *member, const char *why);
/* It has fallen silent, or is paused. */
void rounds_member_unheard(struct run *run, const struct member *member);
