/* Destroys or aborts a communicator on a thread of its own, because either can block for ever. */
#pragma once

#include "worker/backend/backend.h"

struct teardown;

/* Takes `comm` over. */
struct teardown *teardown_start(const struct backend *backend, int device, struct comm *comm,
                                bool aborting);
/* READY_NOT_YET means that the thread was abandoned at the deadline, and may still use the
 * communicator's streams. `teardown` is gone either way. */
enum readiness teardown_finish(struct teardown *teardown, int64_t deadline, struct error *err);
