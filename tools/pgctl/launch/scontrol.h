/* What Slurm knows of the cluster's switches. */
#pragma once

#include "proto/plan/topology.h"
#include "tools/pgctl/launch/launch.h"

/* Whether the run's hosts are Slurm's: pgctl is in a job, or starts the workers with srun. */
bool scontrol_applies(const struct launch_options *options);
/* Asks `scontrol show topology`, for a few seconds at most. On failure `topology` is empty. */
int scontrol_topology(struct topology *topology, struct error *err);
