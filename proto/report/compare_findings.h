/* What a comparison comes to, for `pgctl compare` and for a run with a baseline. */
#pragma once

#include "proto/report/compare_parts.h"

struct compare_conclusion {
    enum verdict verdict; /* pass, fail or inconclusive */
    char *reason;         /* why it is inconclusive, or NULL */
    double sensitivity;   /* that of the least sensitive step, or 0 */
    size_t figures;       /* that it rests on */
    struct findings findings;
    struct slower_parts parts;
};

struct compare_conclusion compare_conclude(const struct comparison *comparison);
void compare_conclusion_free(struct compare_conclusion *conclusion);

/* Why a comparison has no figure, for the caller to free. */
NEVER_NULL char *compare_explain_lack(const struct comparison *comparison);
/* Withdraws the later run's findings that it had nothing to hold a speed against, and adds the
 * comparison's to `found`. Fails, saying why, if it seems slower within its noise. */
int compare_judge_run(const struct comparison *comparison, struct findings *findings,
                      struct findings *found, struct error *err);
