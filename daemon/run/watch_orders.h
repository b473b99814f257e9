/* What the daemon says to a job's watchers. */
#pragma once

#include "daemon/run/watches.h"

/* Each watcher's new order, if it has one. With `stop`, those that end their job for a hang do so.
 */
void watch_orders_send(const struct watches *watches, const struct watched_run *watch, bool stop);
/* The findings that were made or withdrawn since the last call, to the log and to one wrapper. */
void watch_orders_tell_findings(const struct watches *watches, struct watched_run *watch);
void watch_orders_release(const struct watches *watches, const struct watched_run *watch,
                          struct watcher_link *watcher);
void watch_orders_release_all(const struct watches *watches, const struct watched_run *watch);
