/* Starting a run's workers, and a private daemon for them if need be. They end when pgctl does,
 * however that happens. job.h starts the user's own job in their place. */
#pragma once

#include "proto/util/mask.h"
#include "tools/pgctl/client.h"
#include "tools/pgctl/launch/state.h"

struct launch_options {
    bool local;
    const char *hosts, *launcher;
    const char *ssh, *listen;
    struct strings variables; /* --env, as typed */
    const char *setup;

    /* Passed on to pgworker. */
    int ranks;
    const char *backend, *nccl, *inject;
    bool share_gpu;
};

/* All are for a group whose target is a struct launch_options. */
extern const struct option_spec launch_option_specs[];
extern const struct option_spec launch_worker_option_specs[];
extern const struct option_spec launch_setting_option_specs[];

/* In place of a wait: for as long as workers keep arriving. */
#define LAUNCH_NO_WAIT_GIVEN (-1)

struct launch;

bool launch_wanted(const struct launch_options *options);
/* Refuses options that contradict each other, or that nothing would use. */
int launch_check(const struct launch_options *options, const struct client_options *connection,
                 struct error *err);

/* --env, as an object from name to value, for the caller to delete. */
cJSON *launch_given_variables(const struct launch_options *options, struct error *err);

/* The launch borrows all of this. */
struct launch_order {
    const struct launch_options *options;
    const struct client_options *connection;
    int64_t wait;         /* for the workers, from now */
    const char *token;    /* of the `submit` or `watch` request to come */
    struct mask *mask;    /* for what the processes print; it learns the workers' key */
    const char *topology; /* a file for the private daemon; may be NULL */
    bool disposable;      /* the run is not to be saved, so that daemon's state is never kept */
    bool for_job;         /* the user's own job will take the workers' place */
    bool quiet;
};

/* Checks the order, and starts nothing. */
struct launch *launch_create(const struct launch_order *order, struct error *err);
/* Sets up `client` for the daemon of --server, and the launch for that pool. Sends nothing. */
int launch_use_shared_daemon(struct launch *launch, const struct launch_order *order,
                             const char *pool, struct client *client, struct error *err);
/* Has that daemon honour the launch's key. */
int launch_announce(struct client *client, const char *token, struct error *err);
/* Starts a private daemon, which has `patience` for that, and sets up `client` for it. */
int launch_use_private_daemon(struct launch *launch, const struct launch_order *order,
                              int64_t patience, struct client *client, struct error *err);
/* Ends a private daemon, which has no run, and forgets either kind. */
void launch_drop_daemon(struct launch *launch);
/* The private daemon's folder, or NULL; and the text of the key that is handed out. */
const char *launch_state_path(const struct launch *launch);
const char *launch_key(const struct launch *launch);

/* Does the above for a run, starts its workers, and sets up `client` for their daemon and pool. On
 * failure, `client->failure` is the exit status. */
struct launch *launch_start(const struct launch_order *order, struct client *client,
                            struct error *err);
/* The same for a private daemon alone, on the state that another pgctl has left. */
struct launch *launch_resume(const char *state, struct mask *mask, struct client *client,
                             struct error *err);
/* Waits until every worker is ready or has failed, or the wait is over. Then completes the `submit`
 * request: whom to expect unless it says so, how much longer to wait, and who could not be started.
 * Fails, with `client->failure` set, if there is nothing to run on. */
int launch_gather(struct launch *launch, struct client *client, cJSON *request, struct error *err);
/* Appends what the processes have printed, masked. */
void launch_read_log(const struct launch *launch, struct buf *out);
/* Frees the part of that which will be left out. To be called often while they run. */
void launch_trim_log(const struct launch *launch);

/* How far the run got. */
enum launch_outcome {
    LAUNCH_NO_RUN,
    LAUNCH_UNSAVED, /* a private daemon's state is kept */
    LAUNCH_SAVED,   /* or ended, if disposable; the workers get time to leave by themselves */
};

/* Ends every process and waits for that. Accepts NULL. */
void launch_stop(struct launch *launch, enum launch_outcome outcome);
