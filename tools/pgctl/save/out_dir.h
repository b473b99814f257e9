/* A folder that a run is saved in. It may hold an earlier run, and any other files. */
#pragma once

#include "proto/plan/plan.h"
#include "tools/pgctl/lookup/run_source.h"

struct out_dir;

/* Makes the folder if need be, and keeps any other pgctl out of it until it is closed. */
struct out_dir *out_dir_open(const char *path, struct error *err);
/* Removes the folder if it was made in vain. Accepts NULL. */
void out_dir_close(struct out_dir *dir);
const char *out_dir_path(const struct out_dir *dir);

/* Fails if a name that a run of the plan could write is taken, other than by the earlier run. */
int out_dir_check(const struct out_dir *dir, const struct plan *plan, bool launched,
                  struct error *err);
/* Whether saving here would replace that run. */
bool out_dir_holds(const struct out_dir *dir, const struct run_source *source);
/* Whether the earlier run is complete, and that one is not. */
bool out_dir_holds_better(const struct out_dir *dir, const struct result *result);
/* Replaces the earlier run, or else leaves it whole. `launch_log` may be NULL. */
int out_dir_save(const struct out_dir *dir, const struct run_source *source, const char *launch_log,
                 struct error *err);
