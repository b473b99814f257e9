/* An --out folder. result.json goes first and comes back last, so a folder that has one is whole
 * and of one run. */
#pragma once

#include "tools/pgctl/record.h"

/* Before a run: makes the folder, proves that it can be written, and removes its result.json.
 * `stale` gets the names of the earlier run's other files. */
int folder_prepare(const char *path, struct strings *stale, struct error *err);
/* Where to save a run that has no --out. The caller frees it. */
char *folder_choose(const char *run);
/* Replaces the `stale` files with the record's. `launch_log` may be NULL. */
int folder_save(const char *path, const struct record *record, const struct strings *stale,
                const char *launch_log, struct error *err);
