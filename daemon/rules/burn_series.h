/* A burn's speeds, clocks and temperatures over time. */
#pragma once

#include "daemon/analysis/gpu_log.h"

/* Zeroed is empty. */
struct burn_series {
    struct burn_point *points; /* by rank, and then by time */
};

void burn_series_add(struct burn_series *series, const struct cluster *cluster,
                     const struct gpu_measurement *measurement);
/* Appends the median of all GPUs, and the series of those that are slowest in `log` or hottest. */
void burn_series_figures(const struct burn_series *series, const struct gpu_log *log,
                         cJSON *figures);
void burn_series_free(struct burn_series *series);
