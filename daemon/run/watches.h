/* The jobs that are being watched, each as a run: from its first report until storage has its
 * result. */
#pragma once

#include "daemon/run/scheduler_env.h"
#include "daemon/watch/job.h"

enum {
    MAX_WATCHES = 8192,
    WATCHES_KEPT_FOR_KEYS = 1024,
    MAX_WATCHES_OF_A_USER = 1024,
};

/* A connection that reports on jobs. */
struct watcher_link {
    char *id, *host, *pool;
    void *peer;
    int64_t greeted_at;
    char *released; /* the key of the job that it was last released from, and when */
    int64_t released_at;
};

/* What a job is known by. All is borrowed. */
struct watch_identity {
    const char *pool, *job;
    const char *user;  /* empty unless a standing worker picked it up */
    const char *token; /* of the launch whose key its wrappers have, or NULL */
    const char *command;
};

/* One watcher's place in a job. */
struct watch_share {
    struct job_part *part;
    bool wraps, stops, stopped, released;
};

struct watched_run {
    char name[RUN_NAME_SIZE];
    char *key, *pool, *job_name, *user, *token, *command;
    int64_t started; /* wall clock */
    struct job *job;
    struct map shares; /* by watcher */
    int holders;       /* sessions that have launched it */

    struct strings told; /* the findings that were news */
    uint64_t saved_ticket, stop_ticket, result_ticket;
    char *result; /* once it is over */
    int exit_status;
    char *last_watcher; /* which is released once storage has that; or NULL */
};

struct watches {
    struct scheduler_env *env;
    const struct topology *topology; /* may be NULL */
    struct map all;                  /* by the run's name */
    struct map unfinished;           /* by key */
    struct map watchers;             /* by id */
    int64_t advanced_at;
};

struct watched_run *watches_create(struct watches *watches, const char *name,
                                   const struct watch_identity *identity, struct error *err);
/* False unless it is a job. */
bool watches_resume(struct watches *watches, const struct interrupted_run *saved);
void watches_clear(struct watches *watches);

/* These three give NULL if there is none. The first finds only one that is unfinished. */
struct watched_run *watches_find(const struct watches *watches,
                                 const struct watch_identity *identity);
struct watched_run *watches_of_token(const struct watches *watches, const char *token);
struct watched_run *watches_of_run(const struct watches *watches, const char *run);
/* 1 and the newest job of that name, 0, or -1 if several users have one that is unfinished. */
int watches_of_name(const struct watches *watches, const char *job,
                    const struct watched_run **found, struct error *err);

/* Takes the report over. */
void watch_take_report(struct watches *watches, struct watched_run *watch,
                       struct watcher_link *watcher, struct job_report *report);
/* Whether a report with this identity was under way when the watcher was released from its job. */
bool watcher_was_released(const struct watches *watches, const struct watcher_link *watcher,
                          const struct watch_identity *identity);
void watches_watcher_joined(struct watches *watches, const struct watcher_link *watcher);
void watches_watcher_left(struct watches *watches, const struct watcher_link *watcher);

/* `reason` is NULL if the job has ended, and `exit_status` its launcher's or -1. Does nothing to
 * one that is over. */
void watch_conclude(struct watches *watches, struct watched_run *watch, const char *reason,
                    int exit_status);
void watches_advance(struct watches *watches);

/* Whether storage has its result. */
bool watch_is_done(const struct watches *watches, const struct watched_run *watch);
void watch_print(const struct watches *watches, struct watched_run *watch, bool brief,
                 struct buf *out);
/* Both append a JSON array about the unfinished jobs: their results, or a pool's summaries. */
void watches_print_results(const struct watches *watches, struct buf *out);
void watches_print_summaries(const struct watches *watches, const char *pool, struct buf *out);
