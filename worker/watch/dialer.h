/* One attempt to connect to the daemon, made by a thread: finding its address, reading the key and
 * proving it may each take long. */
#pragma once

#include "proto/wire/link.h"
#include "worker/agent/signals.h"

struct dialer;

/* Without a `key`, it loads `key_file`, which is NULL for the default. */
NEVER_NULL struct dialer *dialer_start(const struct address *server, const struct key *key,
                                       const char *key_file);
/* LINK_TIMED_OUT while it goes on. With LINK_OK the caller owns `*link`. */
enum link_result dialer_poll(struct dialer *dialer, struct link **link, struct error *err);
void dialer_watch(const struct dialer *dialer, struct pollset *pollset);
/* Does not wait for it. */
void dialer_destroy(struct dialer *dialer);
