/* Turns what is known of the GPUs' errors into findings. */
#pragma once

#include "daemon/analysis/gpu_errors.h"

/* Replaces its earlier findings among the run's. Those that are new are of that step. Call
 * reconcile_findings afterwards. */
void gpu_report(struct gpu_errors *errors, const char *step, struct findings *findings);
