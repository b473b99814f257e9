/* The runs that are not yet safely over, oldest first. A run starts once the workers it wants are
 * there and free, and no older run wants any of them. */
#pragma once

#include "daemon/run/run.h"
#include "daemon/run/watches.h"

enum {
    MAX_RUNS_AT_ONCE = 1024,
    MAX_SUBMITTED_BYTES = 256 << 20, /* of their requests together */
};

struct queue {
    struct scheduler_env *env;
    struct workers *workers;
    const struct topology *topology; /* for runs that are given none, or NULL */
    struct map runs;                 /* by name */
    struct watches watches;          /* which want no workers, and so never wait */
    bool stale;                      /* set when a run may have become able to start */

    /* A look goes through the waiting runs, oldest first, and a long one takes several ticks. */
    uint64_t look;
    bool looking;
    struct map claims;     /* from a worker's id to the oldest run that wants it */
    int64_t looked_at;     /* when the latest began */
    int64_t resting_until; /* after long work */
};

/* Gives the name of the new run, or of the earlier one that had the same token. */
int queue_submit(struct queue *queue, const struct message *request, char name[RUN_NAME_SIZE],
                 struct error *err);
/* Makes a run of a job. */
struct watched_run *queue_watch(struct queue *queue, const struct watch_identity *identity,
                                struct error *err);
void queue_resume(struct queue *queue, const struct interrupted_run *saved);
/* Starts the runs that can start. Unless `stale` is set, it only looks a few times a second. */
void queue_admit(struct queue *queue);
/* A waiting run may now start, and one that guessed its size learns that it was wrong. */
void queue_worker_joined(struct queue *queue, const struct worker *worker);
/* Advances every run, and lets go of those whose result storage has. */
void queue_advance(struct queue *queue);
/* Like storage's find_run, but also knows the runs that it has yet to commit, and takes a job's
 * name for a run's. Jobs come and go all day, so a pool's latest run is one only if it has had no
 * other. */
int queue_find(const struct queue *queue, const struct run_query *query, struct found_run *found,
               struct error *err);
/* NULL once the run is storage's alone. */
struct run *queue_live(const struct queue *queue, const char *name);
/* The live run that has a task with this key space, or NULL. */
struct run *queue_run_of_space(const struct queue *queue, const char *space);
/* Appends the status document of the run that the query finds. A pool without runs is idle. */
int queue_status(const struct queue *queue, const struct run_query *query, bool brief,
                 struct buf *out, struct error *err);
/* Whether it is storage's alone, or about to be. */
bool queue_is_done(const struct queue *queue, const char *name);
void queue_clear(struct queue *queue);
