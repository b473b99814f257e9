/* What one rank's late arrival at a communicator's calls costs, from the times of those calls on it
 * and on a few of its peers. It needs no common clock. */
#pragma once

#include "proto/model/job_report.h"

/* The least that is worth a finding, as a share of the job's time. */
#define LATENESS_MATTERS 0.05

enum {
    MAX_COMPARED = 4
};

struct call_trace {
    struct timed_call *at; /* in order */
    size_t count;
};

enum lateness_cause {
    LATE_UNKNOWN,
    LATE_HOST, /* its GPU was given the work late */
    LATE_GPU,  /* its GPU had the work, and was busy */
};

struct lateness {
    int64_t span; /* of time that it rests on; 0 if there was too little to judge */
    double cost;  /* the share of that which the job lost to it, beyond what it lost to a peer */
    bool steady;  /* it matters, all through the span, and chance would not give it */
    enum lateness_cause cause;
    double wandering; /* the share that the job lost to whichever of these ranks was last */
};

struct compared_calls {
    struct call_trace traces[MAX_COMPARED]; /* the suspect's first */
    size_t count;                           /* at least 2 */
    size_t like;                            /* members that could as well have come last */
    bool blocking;     /* take every wait to have held the peers back, and so add them all up */
    bool among_others; /* the suspect makes calls elsewhere between these */
};

struct lateness lateness_measure(const struct compared_calls *compared);
