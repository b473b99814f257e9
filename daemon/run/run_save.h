/* What storage keeps of a run. It is queued here, and safe after the caller's commit. */
#pragma once

#include "daemon/run/run.h"

/* Fills in the fields of `record` that name the run. */
void run_save(struct run *run, struct run_record *record);
/* The request holds the key of the run's hashes, so that it outlasts a restart. Returns whether it
 * lacked one. */
bool run_provide_mask_key(struct run *run);
/* `text` is what the submission was parsed from. `summary` may be NULL. */
void run_save_request(struct run *run, const char *text, size_t length, const char *summary);
void run_save_members(struct run *run);
/* Its hosts and GPUs, by which history is searched. */
void run_save_parts(const struct run *run);
