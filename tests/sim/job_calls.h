/* What the board of a simulated rank shows of one communicator. */
#pragma once

#include "proto/model/job_report.h"
#include "tests/sim/job_timeline.h"

/* Zeroed, but for the first three fields, has never been read. */
struct job_calls {
    const struct job_timeline *timeline;
    int rank;
    enum job_slot slot;

    /* Counts of calls. Each is the place of the next. */
    int launched, started, finished;
    uint32_t digest;
    int64_t bytes, busy;
    job_time busy_until;
    job_time last_event;
    int peers; /* a bit for each direction */

    bool traces, has_traced, recalls; /* as ordered */
};

/* Brings it up to what the rank had written by then. `use` lacks only its name. */
void job_calls_read(struct job_calls *calls, job_time seen, struct communicator_use *use);
/* After that, when something will next be written, as far as the timeline goes. */
job_time job_calls_next_event(const struct job_calls *calls);
/* Likewise after it, for a rank that stands still. `group` lacks only its name. */
void job_calls_list(const struct job_calls *calls, job_time seen, struct communicator_use *use,
                    struct group_state *group);
