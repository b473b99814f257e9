#pragma once

#include "daemon/watch/roster.h"

/* Numbers the ranks anew, if any have come or gone. Call it before using the roster's `ranks`. */
void numbering_settle(struct roster *roster);
