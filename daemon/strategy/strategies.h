/* Each of these pushes a strategy onto a step. */
#pragma once

#include "daemon/strategy/pair_search.h"

/* Those that a probe's catalog entry can name. */
void whole_start(struct step_run *step);
void pairs_start(struct step_run *step);

/* Traces whatever wrong data the step has seen by the time that it is asked. */
void corruption_start(struct step_run *step);

enum stall_outcome {
    STALL_NAMED,      /* culprits have been set aside: start the step afresh */
    STALL_RESOLVED,   /* a later attempt finished, and a finding says why the first stalled */
    STALL_UNRESOLVED, /* the step cannot be finished, and a finding says why */
};

/* After an attempt that stalled. `*outcome` is set once it is done. */
void stall_start(struct step_run *step, const struct symptom *symptom, enum stall_outcome *outcome);
/* After a search in which every pair failed. The search is borrowed. */
void stall_start_from_search(struct step_run *step, struct pair_search *search,
                             enum stall_outcome *outcome);
/* Reports the search's failures that have no culprit, if it has any. */
void stall_report_unexplained(struct step_run *step, const struct pair_search *search);
