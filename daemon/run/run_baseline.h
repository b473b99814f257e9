/* A finished run against its baseline as a whole, for what its steps have not judged by part. */
#pragma once

#include "proto/model/baseline.h"

/* Adds and withdraws findings. Fails, saying why, if nothing could be held against the baseline, or
 * the run seems slower within its noise. `judged` says that the inventory was held against it. */
int run_baseline_compare(struct result *result, const struct baseline *baseline, bool judged,
                         struct error *err);
