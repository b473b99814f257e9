/* What Slurm knows that a run should. It is asked for a few seconds at most, and the run does
 * without what it does not say. */
#pragma once

#include "tools/pgctl/launch/launch.h"

/* Adds `slurm_topology` to a `submit` request, if pgctl is in a job or starts workers with srun. */
void slurm_add_topology(const struct launch_options *options, cJSON *request);
/* Adds `job_gpus`, if both are so. */
void slurm_add_job_gpus(const struct launch_options *options, cJSON *request);
