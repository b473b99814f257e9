/* Saving a run in the first place that takes it: --out, ./pgstore-results/RUN, or under TMPDIR. */
#pragma once

#include "tools/pgctl/save/out_dir.h"

/* `out` and `launch_log` may be NULL. Warns of each place that fails. On success the source has
 * its `folder`, and needs its daemon no more. */
int save_run(const struct out_dir *out, struct run_source *source, const char *launch_log,
             struct error *err);
