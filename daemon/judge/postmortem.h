/* Why a task did not finish, from what the agents saw. When one rank fails, all the others hang or
 * report errors too, so the kinds of evidence are taken from the most direct to the least, and the
 * first that names anyone makes victims of the rest. */
#pragma once

#include "daemon/judge/docket.h"

struct postmortem {
    const struct world *world;
    const struct task_order *order;
    const struct task_outcome *outcome;
    struct findings *findings;
};

/* Sets the trial's result, and names and sets aside whoever is plainly at fault. */
void postmortem_examine(const struct postmortem *postmortem, struct trial *trial);
