/* The run that stands for a job of `pgctl watch`: made before the job starts, polled while it
 * runs, and ended with it. Whatever becomes of the daemon costs a warning, and never the job. */
#pragma once

#include "proto/model/job_report.h"
#include "tools/pgctl/launch/launch.h"

/* Starts zeroed. */
struct job_run {
    char name[MAX_JOB_NAME + 1];
    char *id; /* NULL until the daemon has made it */
    struct client client;
    struct strings flags; /* what another pgctl needs, beside the name, to find it */

    cJSON *request; /* `watch`, which is repeated on each connection */
    int connection; /* the one that it was last sent on */
    bool shared, published;
    bool lost, given_up;
};

/* Starts or finds the daemon, and makes the run. Takes `request` over, which has all but its type,
 * pool and name. `name` may be NULL, for one made of `program`. Fails only for what the user gave;
 * in any other trouble the launch is left without a daemon, or the run is made later. */
int job_run_begin(struct job_run *run, struct launch *launch, const struct launch_order *order,
                  const char *name, const char *program, cJSON *request, struct error *err);
/* A brief status, for the caller to delete. NULL if there is none to be had now. */
cJSON *job_run_poll(struct job_run *run);
/* Gives the last reports a moment, and ends the run. Returns its whole status, or NULL. */
cJSON *job_run_end(struct job_run *run, bool started, int exit_status);
void job_run_close(struct job_run *run);
