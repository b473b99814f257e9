/* The gauges by host and part. */
#pragma once

#include "proto/model/fleet_status.h"
#include "proto/model/result.h"
#include "proto/util/map.h"

void host_metrics_of_fleet(struct map *families, const struct fleet_status *fleet);
/* Those of them that one run has. A drill has none. */
void host_metrics_of_run(struct map *families, const struct result *result);
