/* What the tests of the GPUs themselves could not tell. */
#pragma once

#include "daemon/analysis/gpu_suspects.h"
#include "proto/model/findings.h"

/* Adds findings for GPUs that went untested, or whose speed there was nothing to hold against.
 * `work` is what people call the step's tests. Returns the sensitivity for the rest, or 0. */
double gpu_doubts_report(const struct gpu_log *log, const char *work, struct findings *findings);
