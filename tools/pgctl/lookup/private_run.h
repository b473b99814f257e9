/* Finding the private daemon of a launched run, by the run's id, by its --out folder, or by
 * nothing. */
#pragma once

#include <stdio.h>

#include "tools/pgctl/client.h"

struct private_run {
    char *id;
    struct client client;
    bool launched_here; /* from our working folder */
    FILE *reading;      /* until it is closed, the daemon is not ended without a moment's wait */
};

/* `client` is that daemon's, and `out` may be NULL. Fills `flags` with those, if any, that another
 * pgctl needs to find it. */
void private_run_publish(const char *id, const char *out, const char *state,
                         const struct client *client, const char *key, struct strings *flags);
/* Gives those who have found it a moment to read how it ended. */
void private_run_await_readers(const char *state);
/* Forgets the runs whose state has been removed. */
void private_run_forget_ended(void);

/* With no name, the latest from the working folder, or else the latest. Fills `run` if it is found.
 */
bool private_run_find(const char *name, struct private_run *run);
void private_run_close(struct private_run *run);
