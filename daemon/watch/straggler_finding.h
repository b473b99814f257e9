/* Puts a straggler's lateness into words. */
#pragma once

#include "daemon/watch/roster.h"

/* Puts the lateness of `member` into words, and names `accused` for it. A note is about the past.
 */
void straggler_finding_add(struct roster *roster, const struct membership *member,
                           const struct lateness *lateness, const struct ranks *accused,
                           enum severity severity, struct findings *findings);
