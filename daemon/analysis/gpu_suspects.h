/* Which entries of a compared log stand out, and what their retests make of that. */
#pragma once

#include "daemon/analysis/gpu_log.h"
#include "daemon/analysis/gpu_peaks.h"

/* How much slower it is than its like, as a share of their speed. 0 without any. */
double gpu_entry_peer_loss(const struct gpu_entry *entry);
/* The same, or for one that fell, against the baseline. */
double gpu_entry_loss(const struct gpu_entry *entry);
/* The least such loss that stands out, and the least that is a failure. */
double gpu_entry_tolerance(const struct gpu_log *log, const struct gpu_entry *entry);
double gpu_entry_failing_loss(const struct gpu_log *log, const struct gpu_entry *entry);
/* Whether a loss against the baseline, beyond the tolerance, is a failure. */
bool gpu_fall_is_grave(const struct gpu_log *log, double loss);
/* None on the cpu backend. */
struct gpu_peak gpu_entry_peak(const struct gpu_log *log, const struct gpu_entry *entry);

/* Behind its like, or the baseline. */
bool gpu_entry_lags(const struct gpu_log *log, const struct gpu_entry *entry);
bool gpu_entry_is_below_hardware(const struct gpu_log *log, const struct gpu_entry *entry);
bool gpu_entry_has_low_link(const struct gpu_log *log, const struct gpu_entry *entry);
/* Any of those three. */
bool gpu_entry_is_slow(const struct gpu_log *log, const struct gpu_entry *entry);
/* Whether it has been retested often enough for that to count. */
bool gpu_entry_is_confirmed(const struct gpu_log *log, const struct gpu_entry *entry);
/* The smallest loss that would have shown; 1 if none would. */
double gpu_entry_sensitivity(const struct gpu_log *log, const struct gpu_entry *entry);

/* Adds the ranks of the suspects, and of sound entries like them: to `alone` for the tests of one
 * GPU, and to `together` for those of a host's. */
void gpu_suspects_list(const struct gpu_log *log, struct ranks *alone, struct ranks *together);
/* A suspect's retest takes the place of its measurement, and is held against its like's retests. */
void gpu_suspects_review(struct gpu_log *log);
