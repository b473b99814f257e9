/* What job.c, which judges a job, shares with job_result.c, which describes it. */
#pragma once

#include "daemon/watch/deaths.h"
#include "daemon/watch/figures.h"
#include "daemon/watch/job.h"
#include "daemon/watch/stragglers.h"

/* The detail of a failure that is withdrawn if the job moves. */
#define PROVISIONAL "provisional"

struct job {
    struct roster roster;
    int64_t began, now;
    int64_t next_review, next_slow_review, next_window;
    int64_t saved_at, saved_limit;
    size_t saved_size;
    bool restored; /* after the daemon's restart, with these two */
    int restored_size;
    struct strings restored_hosts;
    int wrappers;    /* that are to be expected; 0 if unknown */
    int exit_status; /* of the first command that failed, else 0; -1 if unknown */

    struct standstill standstill;
    struct deaths deaths;
    struct stragglers stragglers;
    struct history_clock history;
    bool out_of_step, concluded;
    char *stages;    /* a remark, or NULL */
    char *last_fact; /* the wait that it has not come out of, or NULL */

    struct findings proved; /* which are never withdrawn */
    struct findings hardware, slow;
    struct findings findings; /* all of them together */
};

/* Makes `findings` anew. True if they differ in more than their figures. */
bool job_collect_findings(struct job *job);
void job_note_stages(struct job *job);
