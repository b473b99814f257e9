/* Who takes part in a run. Fixed when the run starts. */
#pragma once

#include "proto/plan/ranks.h"

struct world_host {
    char *name;
    struct ranks ranks; /* position in this set is the rank's rail */
    char *address;      /* where the daemon sees it connect from */
};

struct world_rank {
    int host; /* index into hosts */
    int rail;
    bool shares_gpu; /* its worker has --share-gpu */
};

struct world {
    struct world_host *hosts; /* in natural order of names */
    size_t host_count;
    struct world_rank *ranks; /* indexed by world rank */
    size_t size;
    char *backend;
    bool allow_busy;
};
