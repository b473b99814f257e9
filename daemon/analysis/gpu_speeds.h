/* Findings about GPUs that are slow by themselves, or on their way to the host. */
#pragma once

#include "daemon/analysis/gpu_suspects.h"
#include "proto/model/findings.h"

#define ADVICE_NEW_SETUP "Undo that change, or accept a run that was made after it."

/* What a log's speeds are worth. */
struct gpu_conditions {
    bool retested;      /* its suspects were to run again, in fresh processes */
    bool allow_busy;    /* other jobs may have been on the GPUs */
    const int *sharers; /* by rank, how many of the run's are on its GPU; NULL for one each */
};

void gpu_speeds_report(const struct gpu_log *log, const struct gpu_conditions *conditions,
                       struct findings *findings);

/* For other findings about a lagging entry: the first warns where a retest is missing, and the
 * second appends "540 TFLOP/s in bf16 products, 78% of its peers' speed (...)". */
enum severity gpu_speeds_severity(const struct gpu_log *log,
                                  const struct gpu_conditions *conditions,
                                  const struct gpu_entry *entry);
void gpu_speeds_describe(struct buf *out, const struct gpu_log *log, const struct gpu_entry *entry);
/* The caller deletes them. */
cJSON *gpu_speeds_details(const struct gpu_log *log, const struct gpu_entry *entry);
/* Appends "540 TFLOP/s in bf16 products". */
void gpu_speeds_state(struct buf *out, const struct gpu_measurement *measurement);
/* Appends a sentence if its driver, library or limits are not those of the baseline. */
void gpu_speeds_state_new_setup(struct buf *out, const struct gpu_entry *entry);
/* Whether other jobs may have slowed it. */
bool gpu_speeds_may_be_disturbed(const struct gpu_log *log, const struct gpu_conditions *conditions,
                                 const struct gpu_entry *entry);
