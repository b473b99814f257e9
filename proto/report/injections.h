/* Where the faults of --inject can strike. A result lists every worker that was given one, and
 * pgctl gives it to all. */
#pragma once

#include "proto/model/result.h"

struct injection {
    const char *fault; /* borrowed from the result */
    struct strings hosts;
    bool unplaced; /* it names a rank whose host is not known, as before the run has ended */
};

struct injections {
    struct injection *at;
    size_t count;
};

/* One for each different fault. */
struct injections injections_list(const struct result *result);
void injections_free(struct injections *injections);
