/* A standing worker's end of the process that watches jobs. It never waits for that process. */
#pragma once

#include "worker/agent/child.h"
#include "worker/agent/uplink.h"

/* Zeroed but for `id` is yet to start. */
struct watcher_child {
    const char *id; /* borrowed. One that is started again keeps it, so its jobs keep their host */
    struct child child;
    bool has_key;
    bool unwanted; /* it cannot listen, or the worker is leaving */
    int64_t started_at, next_start, pause;
};

/* Starts it, also after it has died, and gives it the key once the uplink has that. */
void watcher_child_poll(struct watcher_child *watcher, const struct uplink *uplink);
void watcher_child_watch(const struct watcher_child *watcher, struct pollset *pollset);
/* Asks it to tell the daemon and exit. It has once `child.pid` is 0. */
void watcher_child_dismiss(struct watcher_child *watcher);
