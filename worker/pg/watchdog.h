/* A thread that publishes completions while the rank is busy elsewhere, and aborts the
 * communicators whose Work has failed or timed out, except in blocking_wait groups. */
#pragma once

#include "worker/pg/communicator.h"

struct watchdog;

/* `config` must outlive it. */
struct watchdog *watchdog_start(const struct pg_config *config, struct error *err);
/* Returns at once. */
void watchdog_stop(struct watchdog *watchdog);
void watchdog_add(struct watchdog *watchdog, struct communicator *communicator);
/* On return the thread has let go of the communicator. */
void watchdog_remove(struct watchdog *watchdog, struct communicator *communicator);
