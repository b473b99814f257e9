/* GPUs against an accepted run. */
#pragma once

#include "daemon/analysis/gpu_speeds.h"
#include "proto/model/baseline.h"

/* Once the log is compared: gives each entry what it is held against. `accepted` may be NULL. */
void gpu_baseline_attach(struct gpu_log *log, const struct baseline_step *accepted);
/* Again, after speeds have changed. */
void gpu_baseline_review(struct gpu_log *log);
/* Adds a `regression` if most of several hosts are slower. Call after gpu_speeds_report. */
void gpu_baseline_report(const struct gpu_log *log, const struct gpu_conditions *conditions,
                         struct findings *findings);
/* Adds the figures by which this run can be a baseline itself. */
void gpu_baseline_add_classes(const struct gpu_log *log, const char *probe, cJSON *figures);
