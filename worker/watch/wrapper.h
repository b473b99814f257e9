/* `pgworker -- COMMAND`: runs one host's part of a job, with a watcher beside it. */
#pragma once

#include "worker/agent/config.h"

struct wrapper_config {
    const struct agent_config *worker; /* for the options of joining */
    const char *job;                   /* it has passed job_check_name */
    int64_t hang_after;
    bool stops, quiet;
    char **arguments; /* all of the program's */
    char **command;   /* those after "--" */
};

/* Returns the exit status, unless it dies by the command's signal. */
int wrapper_run(const struct wrapper_config *config);
