/* What launch.c shares with the files that each start one kind of process. */
#pragma once

#include "proto/plan/hostlist.h"
#include "proto/util/clock.h"
#include "proto/util/map.h"
#include "tools/pgctl/launch/child.h"
#include "tools/pgctl/launch/launch.h"

/* The key reaches a launcher, or the shell that runs ssh, in this variable: unlike a command
 * line, an environment is closed to other users. */
#define KEY_VARIABLE "PGSTORE_LAUNCH_KEY"

/* Without --wait, waiting ends this long after the latest arrival, and in any case at
 * the latter. */
#define ARRIVALS_PATIENCE SECONDS(60)
#define LONGEST_DEFAULT_WAIT SECONDS(1800)

/* One way to start workers. */
struct launch_method {
    int (*start)(struct launch *launch, struct error *err);
    /* Whether no more workers are to be waited for, given a status document's. */
    bool (*is_complete)(struct launch *launch, const cJSON *workers);
    /* What the run should expect, once waiting is over. */
    cJSON *(*expectation)(struct launch *launch, const cJSON *workers, struct error *err);
    /* Without --wait, how long the first worker may take. */
    int64_t first_arrival;
};

extern const struct launch_method launch_locally, launch_on_hosts, launch_by_launcher;

struct launch {
    const struct launch_options *options;
    const struct launch_method *method;
    int64_t began, wait; /* the latter at the most */
    bool wait_given;
    struct mask *mask;
    char *key; /* the workers' */
    char *pool;
    struct address server; /* no host: wherever each worker sees this machine */

    /* Of the private daemon, if there is one. */
    struct daemon_state state;
    struct address listen;
    int restarts;

    struct children children; /* the private daemon first */
    size_t first_worker;
    int log;         /* an unnamed file that all of them append to */
    int lifeline[2]; /* a pipe that nothing is written to: it ends when pgctl does */
    int daemon_output;

    bool told_whom_to_expect;
    bool guessed_size; /* nobody said how many workers a launcher starts */
    int joined;
    int64_t last_join;

    struct hostlist hosts;
    struct map failures; /* from a host's name to its entry in a request's `launch_errors` */
};

/* Prepares the daemon of --server for the workers, and sets `key`, `pool` and `server`. */
int launch_use_shared_daemon(struct launch *launch, const struct launch_order *order,
                             struct client *client, struct error *err);
/* Starts the private daemon on `state`, or on a new one. Sets `server`, and has `client` restart
 * the daemon whenever it is lost. */
int launch_daemon(struct launch *launch, struct client *client, struct error *err);

/* pgworker's flags, except --server and --name. `ranks` may be 0. */
void launch_add_worker_flags(const struct launch *launch, int ranks, struct strings *argv);
/* Appends shell code that sets $worker to pgworker: where it is here, or else on PATH. */
void launch_script_find_worker(struct buf *script);
/* Notes why a host could not be started, unless that is known. `status` is -1 if it has
 * not ended. */
void launch_note_failure(struct launch *launch, const char *host, int status, const char *reason);
/* From a host's name to one of its workers in a status document's. */
struct map launch_index_by_host(const cJSON *workers);
/* Adds `launch_errors` for the hosts that failed and have no worker, and returns how many. */
size_t launch_report_failures(const struct launch *launch, const cJSON *workers, cJSON *request);
/* The log as it was printed, secrets and all: for parsing, never for showing. */
void launch_peek_log(const struct launch *launch, struct buf *out);
/* Masks the reasons in `failures`, which come from there. */
void launch_mask_failures(const struct launch *launch);
/* Fails with `what`, how the child ended if it has, and what the log says about it. */
int launch_blame(const struct launch *launch, const char *what,
                 const struct launched_process *child, struct error *err);
