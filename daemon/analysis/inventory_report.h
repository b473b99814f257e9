/* The findings from holding a run's inventory against a baseline's. */
#pragma once

#include "proto/model/result.h"

/* Adds them to the result's, and drops those of its own that they outweigh. `cluster` is the run's.
 * Returns whether any GPU or port was held against the baseline. */
bool inventory_report(const struct result *baseline, const struct cluster *cluster,
                      struct result *result);
