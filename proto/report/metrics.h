/* A status document in Prometheus's text format, version 0.0.4. */
#pragma once

#include "proto/model/result.h"

void metrics_render(struct buf *out, const struct result *status);
/* A daemon's latest check, and each of an array of watched jobs' results. */
void metrics_render_with_jobs(struct buf *out, const struct result *latest, const cJSON *jobs);
