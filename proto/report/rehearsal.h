/* Where the faults of --inject can strike. A result lists every worker that was given one, and
 * pgctl gives it to all. */
#pragma once

#include "proto/model/result.h"

struct rehearsal {
    const char *fault; /* borrowed from the result */
    struct strings hosts;
    bool unplaced; /* it names a rank whose host is not known, as before the run has ended */
};

struct rehearsals {
    struct rehearsal *at;
    size_t count;
};

/* One for each different fault. */
struct rehearsals rehearsals_list(const struct result *result);
void rehearsals_free(struct rehearsals *rehearsals);
