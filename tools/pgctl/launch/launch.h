/* Starting a run's workers, and a private daemon for them if need be. Whatever is started here
 * ends when pgctl does, however that happens. */
#pragma once

#include "tools/pgctl/client.h"

struct launch_options {
    bool local;
    const char *hosts, *launcher;
    const char *ssh, *listen;

    /* Passed on to pgworker. */
    int ranks;
    const char *backend, *nccl, *inject;
    bool share_gpu;
};

/* Both are for a group whose target is a struct launch_options. */
extern const struct option_spec launch_option_specs[];
extern const struct option_spec launch_worker_option_specs[];

struct launch;

bool launch_wanted(const struct launch_options *options);
/* Refuses options that contradict each other, or that nothing would use. */
int launch_check(const struct launch_options *options, const struct client_options *connection,
                 struct error *err);

/* Starts the processes and sets up `client` for their daemon and pool. Workers give up if no run
 * takes them within about `wait`. On failure, `client->failure` is the exit status. */
struct launch *launch_start(const struct launch_options *options,
                            const struct client_options *connection, int64_t wait,
                            struct client *client, struct error *err);
/* Waits until every worker has joined or failed, or until `deadline`. Returns what a run should
 * `expect`, or NULL, with `client->failure` set, if there is nothing to run on. */
cJSON *launch_gather(struct launch *launch, struct client *client, int64_t deadline,
                     bool told_whom_to_expect, struct error *err);
/* Adds to a finished run's status what only its launch knows: why absent hosts could not be
 * started, and that a pass is none if it left some out. */
void launch_amend(const struct launch *launch, cJSON *status);
/* Appends what the processes have printed. */
void launch_read_log(const struct launch *launch, struct buf *out);
/* Ends every process and waits for that. Workers `released` from a run get time to leave by
 * themselves. Accepts NULL. */
void launch_stop(struct launch *launch, bool released);
