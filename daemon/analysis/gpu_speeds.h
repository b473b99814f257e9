/* Findings about GPUs that are slow by themselves, or on their way to the host. */
#pragma once

#include "daemon/analysis/gpu_suspects.h"
#include "proto/model/findings.h"

/* What a log's speeds are worth. */
struct gpu_occasion {
    bool retested;      /* its suspects were to run again, in fresh processes */
    bool allow_busy;    /* other jobs may have been on the GPUs */
    const int *sharers; /* by rank, how many of the run's are on its GPU; NULL for one each */
};

void gpu_speeds_report(const struct gpu_log *log, const struct gpu_occasion *occasion,
                       struct findings *findings);

/* For other findings about a lagging entry: the first warns where a retest is missing, and the
 * second appends "540 TFLOP/s in bf16 products, 78% of its peers' speed (...)". */
enum severity gpu_speeds_severity(const struct gpu_log *log, const struct gpu_occasion *occasion,
                                  const struct gpu_entry *entry);
void gpu_speeds_describe(struct buf *out, const struct gpu_log *log, const struct gpu_entry *entry);
/* The caller deletes them. */
cJSON *gpu_speeds_details(const struct gpu_entry *entry);
