/* Reaching another pgctl's private daemon, for the same user on the same machine. Its address and
 * key are in its state folder, which others cannot enter. */
#pragma once

#include "tools/pgctl/client.h"

/* `client` is that daemon's. Appends the flags that reach it without a link in the cache. */
void private_daemon_publish(const char *state, const struct client *client, const char *key,
                            struct strings *flags);
/* Writes a further file there, of one line. */
void private_daemon_note(const char *state, const char *name, const char *line);
/* Whether its pgctl is still there. If so, sets up `client`. */
bool private_daemon_reach(const char *state, struct client *client);
