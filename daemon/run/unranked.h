/* GPUs that were there to be tested and got no rank: those of the Slurm job, and those that the
 * workers can see, unless the user chose the number of ranks. That is no host's fault. */
#pragma once

#include "daemon/run/members.h"

void unranked_report(const struct members *members, const struct submission *submission,
                     struct findings *findings);
