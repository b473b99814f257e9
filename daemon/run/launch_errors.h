/* Why a host's worker could not be started, from how its ssh or its launcher's task ended. */
#pragma once

#include "proto/util/base.h"

struct launch_error {
    const char *host, *reason;
    int status;    /* the exit status, or -1 if it had not ended */
    bool in_setup; /* the user's --setup failed or hung */
};

struct launch_cause {
    const char *name; /* as findings name it */
    bool of_host;     /* and not of the job's account, names or installation */
    const char *advice;
};

/* Errors of one cause get the same pointer. */
NEVER_NULL const struct launch_cause *launch_error_cause(const struct launch_error *error);
