/* What a survey has shown, as findings and figures. */
#pragma once

#include "daemon/judge/survey.h"

/* What led to the survey. All may be left out. */
struct complaint {
    const char *symptom;
    const char *advice;
    const cJSON *details;
    const struct ranks *victims;
};

/* Whether failures were pinned on something that a change of settings is unlikely to explain. */
bool verdicts_stand_out(const struct survey *survey);
/* Whether any pair failed, and whether any such failure has no culprit. */
bool verdicts_any_failure(const struct survey *survey);
bool verdicts_any_loose_end(const struct survey *survey);

/* Adds findings for what is broken, sets enough aside for the rest to work, and returns how many.
 */
size_t verdicts_on_failures(const struct survey *survey, const struct complaint *complaint);
void verdicts_on_speed(const struct survey *survey);

/* Appends "12 of 28 pairs of hosts tested". */
void verdicts_state_coverage(struct buf *out, const struct survey *survey);
void verdicts_figures(const struct survey *survey, cJSON *figures);
