/* What the scheduler asks of lasting storage. daemon/db provides it.
 *
 * Changes are queued, never fail, and take effect in order. Arguments are copied. Lookups see what
 * has been committed, and never wait for a change in progress. */
#pragma once

#include "proto/model/fleet_status.h"
#include "proto/model/result.h"
#include "proto/plan/hostlist.h"
#include "proto/util/map.h"

/* The texts are JSON. When saving, a NULL one keeps what was saved before. */
struct run_record {
    const char *name;
    const char *pool;
    const char *token;
    int64_t started;     /* wall clock */
    const char *summary; /* its entry in the list of runs */
    const char *request; /* these three let a run go on after a restart */
    const char *members;
    const char *checkpoint;
    const char *result; /* saving one makes the run done */
    int exit_status;
    const struct result *outcome; /* with `result`: the same, for the fleet */
};

struct task_record {
    int number;
    const char *step;
    int round, attempt;
};

/* A run that a daemon left unfinished. */
struct interrupted_run {
    struct run_record record;
    int last_task;          /* 0 if it had none */
    struct map inventories; /* worker id to the text of its message */
};

enum delivery_kind {
    DELIVERY_ROW,
    DELIVERY_INVENTORY,
    DELIVERY_OTHER, /* only its number is kept */
};

/* A numbered message from a worker, as it was received. */
struct delivery {
    const char *worker, *host, *run;
    int64_t seq;
    enum delivery_kind kind;
    int task, rank;
    const char *line;
    size_t length;
};

/* NULL fields match every run; of those that match, the newest is found. */
struct run_query {
    const char *name, *pool, *token;
    bool without_jobs;
};

/* A watched job is stored with this and its name as its token. */
#define JOB_TOKEN_PREFIX "job "

enum {
    RUN_NAME_SIZE = 32,
    POOL_NAME_SIZE = 128,
    EVERY_ROUND = -1,
};

struct found_run {
    char name[RUN_NAME_SIZE];
    char pool[POOL_NAME_SIZE];
    bool done, job;
    int exit_status;
};

struct history_query {
    const char *pool, *host, *gpu; /* each may be NULL; `host` is a host list */
    int limit;
    int64_t before; /* an earlier page's `next` */
    bool paged;     /* there is also a `next` if more runs are left than `limit` */
};

struct storage {
    void *arg;

    void (*save_run)(void *arg, const struct run_record *run);
    void (*add_task)(void *arg, const char *run, const struct task_record *task);
    /* The rows of the tasks added so far for this round, or EVERY_ROUND, are no longer final. */
    void (*supersede)(void *arg, const char *run, const char *step, int round);
    /* Notes that a host, and with `gpu` one of its GPUs, was part of a run. */
    void (*add_part)(void *arg, const char *run, const char *host, const char *gpu);
    /* Returns false when so much is queued that the sender should be held back. */
    bool (*deliver)(void *arg, const struct delivery *delivery);
    /* Removes the finished runs that are not among the `keep` newest and started before `before`.
     * Adds their names to `removed`, and returns how many there are, or -1. */
    int (*prune)(void *arg, int keep, int64_t before, cJSON *removed, struct error *err);
    /* As fleet_clear. */
    int (*clear_hosts)(void *arg, const struct hostlist *names, const struct clearance *word,
                       bool forget, struct strings *closed, struct error *err);
    /* Hurries what is queued, and returns the ticket that scheduler_committed will reach. */
    uint64_t (*commit)(void *arg);

    /* The highest `seq` stored for a worker, 0 if there is none, or -1. */
    int64_t (*stored_seq)(void *arg, const char *worker, struct error *err);
    /* 1 if found, 0 if not, or -1. */
    int (*find_run)(void *arg, const struct run_query *query, struct found_run *found,
                    struct error *err);
    /* Appends the result of a run that is done. */
    int (*read_result)(void *arg, const char *run, struct buf *out, struct error *err);
    /* Adds what answers a `runs` request: `runs`, and perhaps `next` or `near`. */
    int (*list_runs)(void *arg, const struct history_query *query, cJSON *reply, struct error *err);
    /* Adds what answers a `hosts` request, queued changes included. `wanted` may be NULL. */
    void (*list_hosts)(void *arg, const struct hostlist *wanted, cJSON *reply);
    /* Appends one page of rows as a JSON array. Returns where the next page starts, 0 after the
     * last, or -1. `step` may be NULL. */
    int64_t (*read_rows)(void *arg, const char *run, const char *step, int64_t after,
                         struct buf *out, struct error *err);
};
