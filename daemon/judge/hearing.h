/* One step of the plan, from its first attempt to its verdict. */
#pragma once

#include "daemon/judge/docket.h"

struct hearing;

/* All borrowed. A setting that cures a hang is added to `cures`, which every task is given. */
struct hearing *hearing_create(const struct world *world, const struct step *step,
                               struct findings *findings, cJSON *cures, int attempts_made);
void hearing_destroy(struct hearing *hearing);

/* Takes in the round that has ended, and plans the next. NULL once the step is over. */
struct round *hearing_next_round(struct hearing *hearing);
void hearing_row(struct hearing *hearing, size_t task, int rank, const char *table,
                 const cJSON *data);
void hearing_task_ended(struct hearing *hearing, size_t task, const struct task_outcome *outcome);

int hearing_attempts(const struct hearing *hearing);
/* Adds "verdict", "reason", "rows" and "figures" as they stand. */
void hearing_describe(const struct hearing *hearing, cJSON *step);
