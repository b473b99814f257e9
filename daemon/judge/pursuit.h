/* What is tried after a stall that names nobody, and in which order:
 *
 *     pairs ── a host or path stands out ──────────────────────────────▶ named
 *       │ all pass                       │ all fail, or too few hosts
 *       ▼                                ▼
 *     retry ─▶ the step itself in pairs ─▶ one setting at a time ─▶ more pairs ─▶ stalled
 *       │ passes                             │ passes, and stalls again without it
 *       ▼                                    ▼
 *     stalled, once                        config
 *
 * A mismatch without a majority is put to a vote of all ranks instead. */
#pragma once

#include "daemon/judge/survey.h"

struct pursuit;

enum move {
    MOVE_PAIRS,    /* the docket holds tasks of the pair test */
    MOVE_REPLAY,   /* likewise, but they run the step's own probe */
    MOVE_ATTEMPT,  /* attempt the step again, in the docket's environment */
    MOVE_NAMED,    /* culprits have been set aside: start the step afresh */
    MOVE_RESOLVED, /* the last attempt stands, and a finding says why the first stalled */
    MOVE_GIVE_UP,  /* the step cannot be finished, and a finding says why */
};

/* From a task on all ranks in play that stalled. */
struct pursuit *pursuit_create(const struct world *world, struct findings *findings,
                               const struct task_order *order, const struct trial *trial);
/* From a survey in which pairs failed and nothing stands out. The survey is borrowed. */
struct pursuit *pursuit_create_from_survey(struct survey *survey);
void pursuit_destroy(struct pursuit *pursuit);

/* `docket` is open for the step. After MOVE_ATTEMPT, it stalled unless pursuit_succeeded was
 * called. */
enum move pursuit_plan(struct pursuit *pursuit, struct docket *docket);
/* After MOVE_PAIRS and MOVE_REPLAY. */
void pursuit_review(struct pursuit *pursuit, const struct docket *docket);
/* The attempt finished. If a setting turns out to have done it, that joins the docket's cures. */
void pursuit_succeeded(struct pursuit *pursuit);

/* Reports the survey's failures that have no culprit, if it has any. */
void pursuit_report_loose_ends(const struct survey *survey);
/* Whether the survey has met nothing but failure for long enough to try settings first. */
bool pursuit_should_interrupt(const struct survey *survey);
