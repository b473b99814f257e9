/* A probe is one function that every rank of a task runs. It measures and reports; the daemon
 * judges. So a wrong value or a broken guarantee is a row, and only being unable to go on is an
 * error. */
#pragma once

#include "proto/util/json.h"
#include "worker/pg/pg.h"

/* What a test of the device itself has just had it write. */
struct device_output {
    enum {
        OUTPUT_PRODUCT,
        OUTPUT_PATTERN,
        OUTPUT_COPY,
    } kind;
    void *memory;
    size_t bytes;
};

/* Lets rehearsed faults in there, as pg_hooks do around a collective. */
struct output_hook {
    void *arg;
    void (*after)(void *arg, struct device_output output, struct stream *stream);
};

struct probe_context {
    const cJSON *params;        /* checked against the catalog, with defaults filled in */
    int rank, size;             /* within the task */
    int world_rank;             /* within the run: the number that rows and people use */
    int local_rank;             /* as the launcher or the agent numbers this host's ranks */
    int host_index, host_count; /* among the task's hosts */
    int rail;                   /* position among this host's ranks in the run */
    const char *host;
    const char *mask_key; /* the run's */
    bool shares_gpu;
    int64_t timeout;      /* for any one wait: the task's patience */
    int64_t task_timeout; /* the daemon's: how long the task may go without progress */

    const struct backend *backend;
    const struct backend_config *backend_config;
    struct store_client *store; /* a key space private to the task */
    struct board *board;

    /* For a probe without_device, the backend is not even loaded, and only `device` is set. The
     * board shows it starting until it says otherwise. */
    int device;
    struct stream *stream;
    struct pg *pg;
    const struct output_hook *output_hook; /* may be NULL */

    /* Sends a row of one of the probe's tables, and takes `data` over. */
    void (*emit)(struct probe_context *context, const char *table, cJSON *data);
};

enum probe_result {
    PROBE_FAILED = -1,
    PROBE_DONE,
    PROBE_SKIPPED, /* with the reason in `err` */
};

struct probe {
    const char *name;
    /* After a failure the process is replaced, so a probe need not free what may be in use. */
    enum probe_result (*run)(struct probe_context *context, struct error *err);
    bool on_first_device; /* every rank opens device 0 */
};

/* Reports wrong data in the "wrong" table, from which the daemon traces its source. `note` may be
 * NULL. */
void probe_report_wrong(struct probe_context *context, const struct collective *call,
                        const struct mismatches *found, const char *note);
