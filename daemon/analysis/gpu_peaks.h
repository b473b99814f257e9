/* What a GPU should reach, from its hardware's figures. */
#pragma once

#include "proto/model/gpu_measurement.h"

/* In the test's unit. Both are 0 where there is no such figure. */
struct gpu_peak {
    double peak;  /* which no program reaches */
    double least; /* that a healthy GPU does */
};

struct gpu_peak gpu_peak_of(const struct gpu_measurement *measurement);
/* Whether a model of that name is a MIG instance, or a virtual GPU such as "A10-24Q". */
bool gpu_is_partitioned(const char *name);
