/* The files that a saved run consists of. */
#pragma once

#include "proto/util/map.h"
#include "tools/pgctl/lookup/run_source.h"

#define LOGS_FOLDER "logs"
#define REPORT_FILE "report.html"

/* Every file that such a run may have, besides its result and its ranks' logs: from its name to its
 * mark, a text that it has near its start unless it is empty. The caller clears it with `free`. */
struct map run_files_list(const struct result *result, bool launched);
/* The same from each rank's log to its whole text. Empty if the rows cannot be read. */
struct map run_files_rank_logs(const struct run_source *source);
/* Whether a run with enough ranks would have a file of that name. */
bool run_files_is_rank_log(const char *name);
/* Writes them into an empty folder. `launch_log` may be NULL. */
int run_files_write(const char *path, const struct run_source *source, const char *launch_log,
                    struct error *err);
