/* An --out folder. result.json goes first and comes back last, so a folder that has one is whole
 * and of one run. */
#pragma once

#include "tools/pgctl/run_source.h"

/* Before a run: makes the folder, proves that it can be written, and sets its result.json aside. */
int out_dir_prepare(const char *path, struct error *err);
/* Where to save a run that has no --out. The caller frees it. */
char *out_dir_choose(const char *run);
/* Replaces the earlier run's files with the source's. `launch_log` may be NULL. */
int out_dir_save(const char *path, const struct run_source *source, const char *launch_log,
                 struct error *err);
