/* Which units and paths pass no data. A failed test blames three things equally: two units and the
 * path between them. Passes elsewhere clear the units; failures with several cleared partners
 * confirm one, if other pairs passed in the meantime. */
#pragma once

#include "daemon/analysis/pair_log.h"

/* Marks what is now known to be broken. That is final. */
void failure_fit_review(struct pair_log *record);

/* With how many partners the unit has failed since it last passed, leaving out the failures that
 * something else explains. */
int failure_fit_streak(const struct pair_log *record, int unit);
/* Whether one more failure of this pair may be enough to call one of them, or their path, broken,
 * and that one is not `eased` yet. */
bool failure_fit_at_stake(const struct pair_log *record, const struct pair *pair);
/* It failed with several partners, and others have passed only since. Whether that was an outage
 * takes one more test of it, with any of them. */
bool failure_fit_awaits_control(const struct pair_log *record, int unit);
/* It failed once, and both of its ends have worked since. */
bool failure_fit_awaits_retest(const struct pair_log *record, const struct path *path);
/* It failed, and nothing explains that. */
bool failure_fit_unexplained(const struct pair_log *record, const struct path *path);
