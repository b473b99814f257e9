/* Which workers a waiting run would get if it started now, and who is missing. */
#pragma once

#include "daemon/run/submission.h"
#include "daemon/run/workers.h"
#include "proto/util/text.h"

struct candidates {
    const struct submission *submission;
    struct worker **present; /* wanted and answering, whether usable or not */
    size_t present_count;
    size_t pool_size;              /* hosts that have a worker present, wanted or not */
    size_t starting_count;         /* those of them that are counting their GPUs */
    size_t rank_count, most_ranks; /* of all of them, and of the largest */
    /* A host is in the first of these that fits it. */
    struct strings unstarted; /* it has a launch error, and no worker present */
    struct strings absent;    /* it is expected by name, and has no worker present */
    struct strings lost;      /* it has a wanted worker that is lost or silent */
    struct buf name_doubt;    /* why an absent host may be here under another name, or empty */
    /* How many workers their launcher started, and how many of those are here. */
    int launched, launched_present;
    int64_t last_join;
    int64_t waited; /* for them so far, by the client and the run */
};

void candidates_take(struct candidates *candidates, const struct workers *workers,
                     const struct submission *submission, int64_t queued_for);
/* Whether hosts that are expected by name still lack some of their launcher's workers. */
bool candidates_lack_launched(const struct candidates *candidates);
/* Whether everyone that was expected is present and ready. If not, `reason` gets who is awaited. */
bool candidates_complete(const struct candidates *candidates, struct buf *reason);
void candidates_free(struct candidates *candidates);
