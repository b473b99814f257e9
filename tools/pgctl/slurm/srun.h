/* Steps of our own in the user's job, whatever shape the job asked its own steps to have. */
#pragma once

#include "tools/pgctl/slurm/job.h"

/* Adds the words that run a command without the variables from which srun takes that shape. */
void srun_add_clean_start(struct strings *words);
/* A --launcher for one task on each node that has GPUs of the job, with all its GPUs and CPUs
 * there. `srun` is the user's command, which may have flags. `nodes`, empty so far, gets them. */
char *srun_for_whole_job(const struct slurm_job *job, const char *srun, struct strings *nodes);
