/* A launched run that the site's daemon records if it can, and that is done in any case. */
#pragma once

#include "tools/pgctl/run/run_client.h"

/* As run_client_execute. The daemon is that of --server or PGSTORE_SERVER; without either, or if it
 * does not see the run through, a private one is used. */
int recorded_run_execute(const struct run_client_options *options, const struct plan *plan,
                         char **argv, const struct run_client_view *view);
