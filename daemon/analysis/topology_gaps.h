/* What a topology shows without any traffic. */
#pragma once

#include "proto/model/findings.h"

/* Names the hosts that the cluster's topology lacks, and its leaves with fewer uplinks than most.
 * `given` says that a person chose it. Nobody is accused. */
void topology_gaps_report(const struct cluster *cluster, bool given, struct findings *findings);
