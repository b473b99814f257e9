/* Findings about GPUs that computed, kept or copied data wrongly. */
#pragma once

#include "daemon/analysis/gpu_log.h"
#include "proto/model/findings.h"

/* Reports each class whose products are all wrong. */
void gpu_results_check_library(struct gpu_log *log, const char *step, struct findings *findings);
/* Holds the digests of like products against each other. One that stands alone against a majority
 * becomes its entry's wrong word. Other differences name no GPU, and are reported. It checks the
 * library too. */
void gpu_results_compare(struct gpu_log *log, const char *step, struct findings *findings);

/* Adds the finding for a GPU's wrong words, unless `findings` has it. `recurred` confirms it, and
 * says how; it may be NULL. */
void gpu_results_report(const struct gpu_measurement *measurement, const char *recurred,
                        const char *step, struct findings *findings);
/* Appends "1 read was wrong: ...". */
void gpu_results_describe(struct buf *out, const struct gpu_measurement *measurement);
