/* Puts the ends of a job's waits into words. */
#pragma once

#include "daemon/analysis/waits.h"
#include "daemon/watch/roster.h"

struct hang_context {
    struct roster *roster;
    struct waiting_rank *ranks; /* both by position; NULL if nobody waits */
    struct rank_state *states;
    struct waits waits;
    int64_t now;
};

extern const char MISMATCH_IN_JOB_ADVICE[];
extern const char SILENT_IN_JOB_ADVICE[];

/* "waiting for rank 3 on gpu02 in all_reduce 812, for 7 s", for the caller to free. */
char *hang_findings_fact(const struct hang_context *context, const struct ranks *awaited,
                         int64_t waited);
/* One for each kind of end. */
void hang_findings_add(const struct hang_context *context, struct findings *findings);
/* Appends "was ended by signal 9 (Killed)" or "exited with status 1". */
void hang_findings_describe_end(struct buf *out, const struct watched_rank *rank);
