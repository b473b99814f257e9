/* How the units of pair tests are built. Those with one description should be equally fast. */
#pragma once

#include "proto/model/cluster.h"

/* The rank's NVLink domain if that has other hosts too, or NO_PART. */
int pair_build_shared_domain(const struct cluster *cluster, int rank);
/* Both append. A port's rate is no part of it, since a port that trained low is a fault. */
void pair_build_of_rank(struct buf *out, const struct cluster *cluster, int rank, bool with_nic);
void pair_build_of_host(struct buf *out, const struct cluster *cluster, const struct ranks *ranks);
