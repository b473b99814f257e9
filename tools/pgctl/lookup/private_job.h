/* Finding the private daemon of a `pgctl watch` by its job's name. */
#pragma once

#include "tools/pgctl/client.h"

/* `client` is that daemon's. Fills `flags` with those, if any, that another pgctl needs to find it.
 */
void private_job_publish(const char *job, const char *state, const struct client *client,
                         const char *key, struct strings *flags);
void private_job_withdraw(const char *job);
/* Whether a pgctl is watching a job of that name. If so, sets up `client` for its daemon. */
bool private_job_find(const char *job, struct client *client);
