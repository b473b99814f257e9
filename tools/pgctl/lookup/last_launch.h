/* The latest run that was launched from the working folder, wherever it was saved. No daemon knows
 * of it: its own is gone, or had it in a pool of its own. */
#pragma once

#include "tools/pgctl/lookup/run_source.h"

/* `source` has been saved. It is noted under its id too, and a watched job under its name. */
void last_launch_note(const struct run_source *source);
/* False if there is none, or if --server or --pool is typed, which asks for a daemon's runs. */
bool last_launch_open(struct run_source *source, const struct client_options *options);
/* As run_source_open_run, but with no name it takes that run, unless the daemon has a later one.
 * It also finds launched runs that are still going on. */
int last_launch_or_run(struct run_source *source, const char *name,
                       const struct client_options *options, struct client *client,
                       struct error *err);
