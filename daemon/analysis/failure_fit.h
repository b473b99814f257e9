/* Which units and paths pass no data, and which units are cut off from the rest. A failed test
 * blames two units, the path between them and the fabric equally. What it was shows in the sides:
 *
 *     a path     its ends are on one side, and it fails again
 *     a unit     it is a side by itself, has failed with several partners that work, and with every
 *                other side on its leaf
 *     the fabric sides of several units each fail with one another
 *
 * Other pairs must have passed in the meantime, or it may have been an outage. */
#pragma once

#include "daemon/analysis/pair_log.h"

enum {
    PARTNERS_WANTED = 3, /* that work, and with which a broken unit has failed */
    PARTNERS_NEEDED = 2, /* where no more units work */
};

/* Marks what is now known to be broken, and withdraws what is cut off. That is final. */
void failure_fit_review(struct pair_log *record);

/* With how many partners the unit has failed since it last passed, leaving out the failures that
 * something else explains. */
int failure_fit_streak(const struct pair_log *record, int unit);
/* How many of those partners work with others. */
int failure_fit_partners(const struct pair_log *record, int unit);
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
/* Whether any such path has not passed since. */
bool failure_fit_any_open(const struct pair_log *record);
