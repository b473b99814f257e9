/* Each of these pushes a strategy onto a step. */
#pragma once

#include "daemon/strategy/pair_search.h"

/* Those that a probe's catalog entry can name. */
void whole_start(struct step_run *step);
void pairs_start(struct step_run *step);
void each_start(struct step_run *step);
void vary_start(struct step_run *step);

/* These lie beneath one of those, and take up what it has left open. */
void packet_loss_start(struct step_run *step);
void corruption_start(struct step_run *step);
void confirm_start(struct step_run *step);

void corruption_describe(struct buf *out, const struct wrong_data *wrong);
/* Adds a finding for wrong data that the step saw, which says `why` it names nobody. */
void corruption_add_untraced(const struct wrong_data *wrong, const struct step *step,
                             const char *why, struct findings *findings);

enum stall_outcome {
    STALL_RESTART,    /* ranks have been set aside, or a workaround adopted: start afresh */
    STALL_NAMED,      /* the same, but every failed pair is accounted for, so a search stands */
    STALL_RESOLVED,   /* a later attempt finished */
    STALL_UNRESOLVED, /* the step cannot be finished, and a finding says why */
};

/* After an attempt that stalled. `*outcome` is set once it is done. */
void stall_start(struct step_run *step, const struct symptom *symptom, enum stall_outcome *outcome);
/* After a search whose failures stand out, or leave nothing else. The search is borrowed. */
void stall_start_from_search(struct step_run *step, struct pair_search *search,
                             enum stall_outcome *outcome);
/* Reports the search's failures that have no culprit, if it has any. */
void stall_report_unexplained(struct step_run *step, const struct pair_search *search);
