/* Saving the run in a private daemon's state, after its pgctl has died or could not save it. */
#pragma once

#include "tools/pgctl/save/out_dir.h"

/* Cancels the run if it is unfinished, saves it as save_run does, and only then removes the state.
 * `out` may be NULL, and then a run of --no-save is only removed. Gives 0 or an exit status. */
int recovery_save(const char *state, const struct out_dir *out, struct error *err);
/* The same for each state that this user has left in TMPDIR. Warns of those that fail, and returns
 * how many they are. */
int recovery_save_abandoned(void);
