/* A check of this node that gives way to jobs and other runs, ends in time whatever the GPUs do,
 * and keeps the files of its last failure alone. One runs at a time. */
#pragma once

#include "tools/pgctl/run/run_client.h"

struct node_check {
    const char *folder;     /* for its locks and files */
    const char *ending_job; /* which does not count as one on the node; may be NULL */
    int running, starting;  /* the locks */
    struct result result;
    char *overdue; /* where the run stood at its deadline, in words; NULL if it ended before */
};

/* Makes the folder if need be. Call node_check_close in any case. */
int node_check_open(struct node_check *check, struct error *err);
void node_check_close(struct node_check *check);

/* Fails, with the reason, if another check runs or a job or a rank is seen here. */
int node_check_claim(struct node_check *check, struct error *err);
/* After a claim. Sets `result`, or fails if there is none or it gave way. The run is cancelled at
 * `deadline`, and is over a few seconds later. */
int node_check_run(struct node_check *check, const struct run_client_options *options,
                   const struct plan *plan, char **argv, int64_t deadline, struct error *err);
/* For a job that is about to start: has any check stop, and waits until it has. */
int node_check_stop_other(struct node_check *check, int64_t deadline, struct error *err);
