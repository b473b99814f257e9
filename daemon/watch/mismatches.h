/* Finds the members of a communicator that have made other calls than the rest, while the job runs
 * on. */
#pragma once

#include "daemon/watch/roster.h"

/* With `final`, it waits for no more reports. */
void mismatches_review(struct roster *roster, struct findings *proved, bool final, int64_t now);
