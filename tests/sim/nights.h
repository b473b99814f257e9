/* The results of a fleet's nightly checks, with the figures of each GPU and of pairs of hosts. */
#pragma once

#include "proto/model/result.h"

enum night_drift {
    DRIFT_NONE,
    DRIFT_HOST,    /* all its GPUs' arithmetic */
    DRIFT_GPU,     /* the memory of its last GPU */
    DRIFT_NETWORK, /* of the host, and of the next but one, so that a healthy one lies between */
};

struct nights {
    int hosts, gpus;
    double noise; /* of a GPU's speed from night to night; a pair's is twice that */
    enum night_drift drift;
    int drifting_host, drift_begins;
    double weekly_loss;
    int upgrade_night; /* from which everything is 6% slower; 0 for never */
    bool alone;        /* each host is checked by itself */
    uint64_t seed;
};

/* Night 0 is 1 January 2027. `host` counts only if they are checked alone. */
struct result nights_result(const struct nights *nights, int night, int host);
/* "gpu007"; the caller frees it. */
char *nights_host_name(int host);
