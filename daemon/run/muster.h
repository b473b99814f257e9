/* A roll call: which workers a waiting run would get if it started now, and who is missing. */
#pragma once

#include "daemon/run/roster.h"
#include "daemon/run/submission.h"
#include "proto/util/text.h"

struct muster {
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

void muster_take(struct muster *muster, const struct roster *roster,
                 const struct submission *submission);
/* Whether everyone that was expected is present. If not, appends who is awaited to `reason`. */
bool muster_complete(const struct muster *muster, struct buf *reason);
void muster_free(struct muster *muster);
