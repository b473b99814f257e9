/* An --out folder. result.json goes first and comes back last, so a folder that has one is whole
 * and of one run. */
#pragma once

#include "tools/pgctl/record.h"

/* Before a run: makes the folder, proves that it can be written, and sets its result.json aside. */
int folder_prepare(const char *path, struct error *err);
/* Where to save a run that has no --out. The caller frees it. */
char *folder_choose(const char *run);
/* Replaces the earlier run's files with the record's. `launch_log` may be NULL. */
int folder_save(const char *path, const struct record *record, const char *launch_log,
                struct error *err);
