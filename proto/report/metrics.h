/* A status document in Prometheus's text format, version 0.0.4. */
#pragma once

#include "proto/model/result.h"

void metrics_render(struct buf *out, const struct result *status);
