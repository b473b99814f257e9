/* Which units and paths pass no data. A failed test blames three things equally: two units and the
 * path between them. Passes elsewhere clear the units; failures with several cleared partners
 * convict one. */
#pragma once

#include "daemon/judge/locator/ledger.h"

/* Marks what is now known to be broken. That is final. */
void breakage_review(struct ledger *ledger);

/* With how many partners the unit has failed since it last passed, leaving out the failures that
 * something else has been convicted of. */
int breakage_streak(const struct ledger *ledger, int unit);
/* It failed once, and both of its ends have worked since. */
bool breakage_awaits_retest(const struct ledger *ledger, const struct path *path);
/* It failed, and nothing has been convicted of that. */
bool breakage_unexplained(const struct ledger *ledger, const struct path *path);
