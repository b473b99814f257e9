/* An storage that takes everything at once and keeps nothing, so that no input outlives its run. */
#pragma once

#include "daemon/run/storage.h"

enum {
    FORGETFUL_TICKET = 1
};

static void forget_run(void *arg, const struct run_record *run)
{
}

static void forget_task(void *arg, const char *run, const struct task_record *task)
{
}

static void forget_round(void *arg, const char *run, const char *step, int round)
{
}

static void forget_part(void *arg, const char *run, const char *host, const char *gpu)
{
}

static bool forget_delivery(void *arg, const struct delivery *delivery)
{
    return true;
}

static int prune_nothing(void *arg, int keep, int64_t before, cJSON *removed, struct error *err)
{
    return 0;
}

static uint64_t commit_nothing(void *arg)
{
    return FORGETFUL_TICKET;
}

static int64_t no_seq(void *arg, const char *worker, struct error *err)
{
    return 0;
}

static int no_run(void *arg, const struct run_query *query, struct found_run *found,
                  struct error *err)
{
    return 0;
}

static int no_result(void *arg, const char *run, struct buf *out, struct error *err)
{
    return error_set(err, "forgotten");
}

static int no_runs(void *arg, const struct history_query *query, cJSON *runs, struct error *err)
{
    return 0;
}

static int64_t no_rows(void *arg, const char *run, const char *step, int64_t after, struct buf *out,
                       struct error *err)
{
    buf_puts(out, "[]");
    return 0;
}

static void no_hosts(void *arg, const struct hostlist *wanted, cJSON *reply)
{
}

static int clear_nothing(void *arg, const struct hostlist *names, const struct clearance *word,
                         bool forget, struct strings *closed, struct error *err)
{
    return 0;
}

static const struct storage forgetful_storage = {
    .save_run = forget_run,
    .add_task = forget_task,
    .supersede = forget_round,
    .add_part = forget_part,
    .deliver = forget_delivery,
    .prune = prune_nothing,
    .commit = commit_nothing,
    .stored_seq = no_seq,
    .find_run = no_run,
    .read_result = no_result,
    .list_runs = no_runs,
    .list_hosts = no_hosts,
    .clear_hosts = clear_nothing,
    .read_rows = no_rows,
};
