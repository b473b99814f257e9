/* The agent's only wait, and the only place where it takes signals. */
#pragma once

#include <poll.h>

#include "proto/util/base.h"

struct link;

/* Descriptors to wait on. Zeroed is empty. */
struct pollset {
    struct pollfd *at;
    size_t count;
};

void pollset_add(struct pollset *pollset, int fd, short events);
/* For input, and for room if it has something to send. `link` may be NULL. */
void pollset_add_link(struct pollset *pollset, const struct link *link);

void signals_install(void);
/* Returns when a descriptor is ready, a child has changed state, a signal came or the time is up.
 * Empties `pollset`. */
void signals_wait(struct pollset *pollset, int64_t deadline);
/* The signal that asked the agent to stop, or 0. */
int signals_stop_request(void);
/* For a call that may block while there is nothing to clean up: such a signal ends the process. */
void signals_exit_at_once(bool enabled);
/* For a child, between fork and exec. */
void signals_reset(void);
