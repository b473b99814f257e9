/* Opens a run that another pgctl of this user has launched, while it is still going on. */
#pragma once

#include "tools/pgctl/lookup/run_source.h"

/* Each of these replaces `source` and `client`, which may be zeroed, if it finds one. They find
 * none if --server is typed. `name` is its id or its --out folder, or NULL for the likeliest. */
bool live_run_open(struct run_source *source, const char *name,
                   const struct client_options *options, struct client *client);
/* Only if `source` has no run, or this one is from the working folder and has started later. */
bool live_run_open_if_later(struct run_source *source, const struct client_options *options,
                            struct client *client);
