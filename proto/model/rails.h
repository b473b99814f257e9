/* Which rail each rank is on. */
#pragma once

#include "proto/model/cluster.h"

/* For cluster_wire. Sets each rank's position and rail, and the count of rails. */
void rails_assign(struct cluster *cluster);
