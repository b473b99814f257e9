/* A watched job's gauges. */
#pragma once

#include "proto/model/result.h"
#include "proto/report/gauges.h"

void job_metrics_add(struct map *families, const struct result *job);
