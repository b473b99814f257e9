/* Which workers a waiting run would get if it started now, and who is missing. */
#pragma once

#include "daemon/run/submission.h"
#include "daemon/run/workers.h"
#include "proto/util/text.h"

struct candidates {
    const struct submission *submission;
    struct worker **present; /* wanted and answering, whether usable or not */
    size_t present_count;
    size_t rank_count;
    struct strings absent; /* hosts expected by name that have no worker present */
    struct strings lost;   /* hosts with a wanted worker that is lost or silent */
    /* How many workers their launcher started, and how many of those are here. */
    int launched, launched_present;
    int64_t last_join;
};

void candidates_take(struct candidates *candidates, const struct workers *workers,
                     const struct submission *submission);
/* Whether everyone that was expected is present. If not, appends who is awaited to `reason`. */
bool candidates_complete(const struct candidates *candidates, struct buf *reason);
void candidates_free(struct candidates *candidates);
