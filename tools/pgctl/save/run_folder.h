/* The folder of a run that pgctl follows to its end: claimed before it starts, and filled after. */
#pragma once

#include "tools/pgctl/launch/launch.h"
#include "tools/pgctl/save/out_dir.h"

/* Opens --out, and fails if a run of the plan could not be saved there. */
struct out_dir *run_folder_claim(const char *path, const struct plan *plan, bool launched,
                                 struct error *err);
/* Saves the run if there is an `*out`, which this closes, or a `launch`. From then on the source is
 * the folder, and needs no daemon. */
int run_folder_save(struct out_dir **out, const struct launch *launch, struct run_source *source,
                    struct error *err);
