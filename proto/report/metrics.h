/* A status document in Prometheus's text format, version 0.0.4. */
#pragma once

#include "proto/model/fleet_status.h"
#include "proto/model/result.h"

void metrics_render(struct buf *out, const struct result *status);
/* A daemon's latest check, each of an array of watched jobs' results, and its fleet. */
void metrics_render_daemon(struct buf *out, const struct result *latest, const cJSON *jobs,
                           const struct fleet_status *fleet);
