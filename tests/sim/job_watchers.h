/* The watchers of a simulated training job, one on each host. They report out of phase, each by a
 * clock of its own. */
#pragma once

#include "proto/model/job_report.h"
#include "tests/sim/job_calls.h"

#define SIMULATED_JOB "train"

struct job_watcher {
    char host[16];
    job_time due;          /* its next report, or JOB_NEVER */
    job_time silent_from;  /* or JOB_NEVER */
    job_time signalled_at; /* likewise */
    job_time phase;
    int64_t clock;
};

struct job_watchers {
    struct job_timeline *timeline; /* borrowed */
    int64_t hang_after;
    struct job_watcher *at;
    int count;
    struct rank_view *ranks;
};

/* The timeline must have its faults, so far as they end processes. */
struct job_watchers *job_watchers_create(struct job_timeline *timeline, int64_t hang_after);
void job_watchers_destroy(struct job_watchers *watchers);

void job_name_group(const struct job_timeline *timeline, int group,
                    char name[COMMUNICATOR_NAME_SIZE]);
/* False, unless that host has a report to send by `now`. */
bool job_watchers_report(struct job_watchers *watchers, int host, job_time now,
                         struct job_report *report);
/* Takes the fields of an `order`, and has a report due at once. */
void job_watchers_obey(struct job_watchers *watchers, int host, const cJSON *order, job_time now);
