/* Putting the job that pgctl runs in back into the queue, without some of its nodes. */
#pragma once

#include "tools/pgctl/slurm/job.h"

/* Fails, with the reason, if that is forbidden or the job could then never start. `limit` is how
 * often it may have been restarted. */
int requeue_check(const struct slurm_job *job, const struct strings *avoid, int limit,
                  struct error *err);
/* Fails if the job goes on. Otherwise it returns once Slurm has begun to end the job's processes.
 */
int requeue_without(const struct slurm_job *job, const struct strings *avoid, struct error *err);
