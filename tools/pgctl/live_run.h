/* A launched run that is still going on, as its own pgctl and the user's others see it. */
#pragma once

#include "tools/pgctl/launch/launch.h"
#include "tools/pgctl/run_source.h"

/* Lets the others find it, and unless `quiet` prints the command that follows it. */
void live_run_publish(const struct launch *launch, const struct client *client,
                      const struct client_options *options, const char *id, const char *out,
                      bool quiet);

/* Each of these replaces `source` and `client`, which may be zeroed, if it finds one. They find
 * none if --server is typed. `name` is its id or its --out folder, or NULL for the likeliest. */
bool live_run_open(struct run_source *source, const char *name,
                   const struct client_options *options, struct client *client);
/* Only if `source` has no run, or this one is from the working folder and has started later. */
bool live_run_open_if_later(struct run_source *source, const struct client_options *options,
                            struct client *client);
