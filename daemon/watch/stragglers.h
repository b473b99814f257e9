/* Finds the ranks that keep a job waiting, and tells them from delays that are the job's own. */
#pragma once

#include "daemon/watch/roster.h"

/* Zeroed is none. */
struct stragglers {
    struct inquiry *inquiries; /* the ranks whose calls are being traced */
    size_t inquiry_count;
    int64_t next_survey;

    struct findings findings; /* as of the last review */
    struct findings past;     /* on those that have recovered, or whose communicator has ended */
    double wandering;         /* the share of time lost to lateness that is nobody's */
    char *imbalance;          /* a remark on a whole late stage or group, or NULL */
};

void stragglers_review(struct stragglers *stragglers, struct roster *roster, int64_t now);
void stragglers_add_remarks(const struct stragglers *stragglers, struct strings *remarks);
void stragglers_free(struct stragglers *stragglers);
