/* A status document in Prometheus's text format, version 0.0.4. */
#pragma once

#include "proto/util/json.h"

void metrics_render(struct buf *out, const cJSON *status);
