#pragma once

#include "daemon/analysis/gpu_log.h"

/* Appends the figures of a compared log: PROBE_summary, PROBE_gpus and peer_bandwidth. */
void gpu_figures_add(const struct gpu_log *log, const char *probe, cJSON *figures);
