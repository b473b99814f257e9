/* Hosts on which Slurm runs somebody's job. Their standing workers are left out of a run, from its
 * start or from when the job comes, and the host is `busy`. */
#pragma once

#include "daemon/run/members.h"

/* Whether the run is to do without the worker. */
bool allocated_keeps_out(const struct submission *submission, const struct worker *worker);
/* Adds the finding for those of the members that have a `slurm_job`. `midway` is whether the run
 * had begun when their jobs came. */
void allocated_report(const struct members *members, bool midway, struct findings *findings);
