/* Finds the communicators whose transfers have slowed, or are slower than their siblings'. */
#pragma once

#include "daemon/watch/roster.h"

#define TRANSFER_WINDOW SECONDS(2)

/* Call once a window. It replaces the findings, unless the job has made no calls to judge by. */
void slow_communicators_review(struct roster *roster, struct findings *findings);
