/* Takes the worker's inventory in a child, since a call to a faulty driver can hang. */
#pragma once

#include "proto/util/mask.h"
#include "worker/agent/child.h"
#include "worker/agent/signals.h"

/* Zeroed is idle. */
struct inventory {
    struct child child;
    cJSON *found; /* so far; NULL when idle */
    int64_t deadline;
};

/* With no ranks in the setup, it only counts the GPUs. */
void inventory_start(struct inventory *inventory, const struct setup *setup);
/* Settles for what is known by then. */
void inventory_limit(struct inventory *inventory, int64_t deadline);
void inventory_watch(const struct inventory *inventory, struct pollset *pollset);
/* Never blocks. Returns the outcome once, with "device_count" or else "error" and perhaps its
 * "code"; otherwise NULL. */
cJSON *inventory_poll(struct inventory *inventory, struct mask *mask);
void inventory_cancel(struct inventory *inventory);
