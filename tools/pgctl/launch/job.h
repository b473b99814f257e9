/* Starting the user's own job, under pgworker on each host. It has pgctl's standard streams and
 * gets its signals, and does not end when pgctl does. job_signals_catch must have been called. */
#pragma once

#include "tools/pgctl/launch/launch.h"

struct launch_job {
    const struct strings *command;
    const char *name;
    int64_t hang_after;  /* 0 to have it learnt */
    const char *on_hang; /* may be NULL */
};

/* With --local: fails if pgworker does not run here. Other hosts find that out for themselves. */
int launch_job_check_worker(struct launch *launch, struct error *err);
/* Unwatched if the launch has no daemon. Gives 0, or reports why not and gives an exit status. */
int launch_job_start(struct launch *launch, const struct launch_job *job);
/* Whether it has ended by the deadline. */
bool launch_job_wait(struct launch *launch, int64_t deadline);
/* Once it has: the launcher's exit status, or that of the first host that failed. */
int launch_job_finish(struct launch *launch);
