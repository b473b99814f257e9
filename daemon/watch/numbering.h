/* Gives a job's processes their rank numbers. */
#pragma once

#include "daemon/watch/roster.h"

/* Numbers the ranks anew, if any have come or gone. Call it before using the roster's `ranks`.
 * Unless the job has `ended`, some may be left out for a moment. */
void numbering_settle(struct roster *roster, bool ended, int64_t now);
