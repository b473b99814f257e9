/* The daemon's analysis of simulated training jobs, and how often it is right. */
#pragma once

#include <stdio.h>

#include "proto/util/stats.h"
#include "tests/sim/job_faults.h"

/* Of 4 to 512 ranks, and of 16,384. Each ends with a zeroed row. */
extern const struct job_shape small_job_shapes[], large_job_shapes[];

/* Zeroed is empty. */
struct job_score {
    int trials;
    int exact; /* one finding, of the right kind and cause, on the culprit alone; or rightly none */
    int victims;                /* at some moment, a finding named another rank */
    struct samples delays;      /* seconds from the fault to an exact finding */
    struct samples cost_ratios; /* a slowdown's stated cost over its true one */
    double longest_review;      /* in seconds of CPU */
};

/* Adds a trial. If it is wrong it is described on `show`, unless that is NULL. */
void job_run_trial(const struct job_shape *shape, enum job_fault fault, uint64_t seed, FILE *show,
                   struct job_score *score);
void job_score_free(struct job_score *score);
/* NULL if there is none. */
const struct job_shape *job_find_shape(const char *name);
