/* Whether a job could ever start again without some of its nodes. */
#pragma once

#include "tools/pgctl/slurm/job.h"

#define SPARE_NODES_FORMAT "--format=%N %G %f"

/* `listing` is sinfo's of the partition, a line for each node in that format. `reserved` has the
 * nodes to which the job is confined, or none. If sinfo does not say, there may be enough. */
bool spare_nodes_suffice(const struct slurm_component *component, const struct strings *avoid,
                         const char *listing, const struct strings *reserved);
