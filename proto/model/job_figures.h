/* What a result says of a watched job, beside its findings. docs/reference/results.md has the JSON.
 */
#pragma once

#include "proto/plan/ranks.h"
#include "proto/util/text.h"

/* The name and the probe of a watched job's only step. */
#define WATCH_STEP "watch"

enum {
    MAX_HISTORY = 48,
    NO_PERCENTAGE = -1,
};

/* Shares are of the time that passed, from 0 to 1, and NaN if unknown. While the job runs they are
 * those of the last few seconds, and afterwards those of its whole life. */

struct communicator_figures {
    char *name;
    int size;
    struct ranks ranks; /* the job's ranks that are known to be in it */
    int hosts;
    bool closed;
    int64_t calls, bytes; /* the most of any member */
    double in_calls;      /* the median member's share of time in its kernels */
    /* Its largest recent call, and that call's bus bandwidth in GB/s where nobody was waited for.
     */
    char *op; /* NULL, 0 and NaN if none has been timed */
    int64_t op_bytes;
    double busbw;
};

struct rank_figures {
    int rank, pid;
    char *host;
    char *state; /* "running", "waiting", "awaited", "stopped", "exited", "killed" or "unwatched" */
    int64_t calls;
    double in_calls; /* its share of time in NCCL's kernels */
    double waiting;  /* the part of that by which it exceeds each communicator's least */
    int8_t history[MAX_HISTORY]; /* `waiting` in percent, or NO_PERCENTAGE, oldest first */
};

/* Owns all that it points to. Any text may be NULL. */
struct job_figures {
    char *user;
    int exit_status; /* of the first command that failed, else 0; -1 if unknown */
    bool stopped;    /* by --on-hang stop */
    double seconds;  /* for which it has been watched */
    double hang_after;

    /* A fact, and no finding: "waiting for rank 3 on gpu02 in all_reduce 812, for 7 s". */
    char *waiting;
    struct ranks awaited;
    double waited;

    struct strings remarks; /* sentences on delays that are the job's own, and on what is unseen */

    double in_calls, waiting_share; /* of the median rank */
    double calls_per_second;        /* likewise */
    size_t history_length;          /* of every rank's */
    double history_period;          /* seconds for each entry */

    /* The lists are cut for a large job, to the busiest and to those who wait least and most. */
    size_t communicator_total, rank_total;
    struct communicator_figures *communicators; /* the busiest first */
    size_t communicator_count;
    struct rank_figures *ranks; /* in order */
    size_t rank_count;
};

cJSON *job_figures_to_json(const struct job_figures *figures);
/* Takes any JSON at all. NULL unless it is an object. */
struct job_figures *job_figures_from_json(const cJSON *json);
struct communicator_figures communicator_figures_copy(const struct communicator_figures *figures);
void communicator_figures_free(struct communicator_figures *figures);
/* Accepts NULL. */
void job_figures_destroy(struct job_figures *figures);
