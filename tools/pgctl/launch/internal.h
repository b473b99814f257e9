/* What launch.c shares with the files that each start one kind of process. */
#pragma once

#include "proto/plan/hostlist.h"
#include "proto/util/clock.h"
#include "proto/util/map.h"
#include "tools/pgctl/launch/child.h"
#include "tools/pgctl/launch/launch.h"

/* The key reaches a launcher, or a job's wrapper, in this variable: unlike a command
 * line, an environment is closed to other users. */
#define KEY_VARIABLE "PGSTORE_LAUNCH_KEY"
/* Open MPI forwards only the variables that begin with its name. */
#define MPI_KEY_VARIABLE "OMPI_" KEY_VARIABLE

/* Shell code for the name of the host that a launcher's task is on. */
#define TASK_HOST "${SLURMD_NODENAME:-$(uname -n)}"

/* A host's word that --setup failed or hung. "HOST: REASON" follows. */
#define SETUP_FAILED "pgctl: cannot set up "

#define DAEMON_START_TIMEOUT SECONDS(30)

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
    bool wait_given, quiet;
    struct mask *mask;
    char *key; /* the workers' */
    char *pool;
    char *settings;        /* see settings.h; NULL if there are none */
    char *worker_version;  /* NULL until it is known */
    struct address server; /* no host: wherever each worker sees this machine */

    /* Of the private daemon, if there is one. */
    struct daemon_state state;
    struct address listen;
    const char *topology;
    bool disposable;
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
    struct map news;     /* from a host's name to its relay's latest line about the worker */

    /* Of the user's own job, which takes the workers' place. */
    bool has_job, told_news;
    size_t first_command; /* among the children; with --hosts, one follows for each further host */
    int *channels;        /* to each host's relay */
    size_t channel_count;
    int stream_flags[3]; /* of our standard output and error, by descriptor, before it began */
};

/* Prepares the daemon of --server for workers, in a pool that has no others. */
int launch_claim_pool(struct launch *launch, const struct launch_order *order,
                      struct client *client, struct error *err);
/* Starts the private daemon on `state`, or on a new one. Sets `server`, and has `client` restart
 * the daemon whenever it is lost. */
int launch_daemon(struct launch *launch, int64_t patience, struct client *client,
                  struct error *err);

/* pgworker's flags, except --server and --name. `ranks` may be 0. */
void launch_add_worker_flags(const struct launch *launch, int ranks, struct strings *argv);
/* What this machine's pgworker says to --version, borrowed; NULL if it does not run here. */
const char *launch_worker_version(struct launch *launch, struct error *err);
/* These append shell code: each word after a space, and "NAME=VALUE; ". */
void launch_append_words(struct buf *script, const struct strings *words);
void launch_append_assignment(struct buf *script, const char *name, const char *value);
/* Appends shell code that sets that variable to pgworker: where it is here, or else on PATH. */
void launch_script_find_worker(struct buf *script, const char *variable);
/* Adds --server for a pgworker on this machine or under --launcher. */
int launch_add_server_flag(const struct launch *launch, struct strings *argv, struct error *err);
/* Adds the NAME=VALUE entries in which a launcher passes on the key. */
void launch_add_key_variables(const struct launch *launch, struct strings *variables);
/* Notes why a host could not be started, unless that is known. `status` is -1 if it has
 * not ended. */
void launch_note_failure(struct launch *launch, const char *host, int status, const char *reason);
/* Does that if a line of the log says that --setup failed, and returns whether it does. */
bool launch_note_setup_failure(struct launch *launch, const char *line);
/* What to expect if no worker came: the hosts where --setup failed, or NULL if there are none. */
cJSON *launch_hosts_not_set_up(const struct launch *launch);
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
