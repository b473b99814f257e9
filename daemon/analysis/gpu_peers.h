/* Findings about the links between a host's GPUs: its peer matrix, and its own all-reduce. */
#pragma once

#include "daemon/analysis/gpu_speeds.h"

/* `env` is what the step set, or NULL. A host that `findings` already fails is not named for its
 * all-reduce. */
void gpu_peers_report(const struct gpu_log *log, const struct gpu_conditions *conditions,
                      const cJSON *env, struct findings *findings);
