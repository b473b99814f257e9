/* Facts from Slurm for a run: the topology, and the job's GPUs. Slurm gets a few seconds to answer,
 * and the run goes on without whatever is missing. */
#pragma once

#include "tools/pgctl/launch/launch.h"

/* Adds `slurm_topology` to a `submit` request, if pgctl is in a job or starts workers with srun. */
void slurm_add_topology(const struct launch_options *options, cJSON *request);
/* Adds `job_gpus`, if pgctl is in a job and starts workers with srun. */
void slurm_add_job_gpus(const struct launch_options *options, cJSON *request);
