/* Which files in a folder are still as a run saved them. Every other one is the user's. */
#pragma once

#include "tools/pgctl/lookup/run_source.h"

/* A saved run's own account of its files. A file of this name is always pgstore's. */
#define RECORD_FILE HIDDEN_PREFIX "files.json"

/* Writes the record into a folder that holds that run's files and nothing else. */
int ownership_record(const char *folder, const char *run, struct error *err);
/* Appends the files of a run that was opened from its folder, named from there, the result first.
 */
void ownership_list(const struct run_source *saved, struct strings *owned);
/* The same, but only those that its record proves unchanged. False if it has no record. */
bool ownership_list_recorded(const struct run_source *saved, struct strings *owned);
