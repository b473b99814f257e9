/* What the tests of a GPU itself have in common. */
#pragma once

#include "proto/plan/catalog.h"

#define GPU_AS_CUDA_PARAM                                                                   \
    {                                                                                       \
        "as_cuda", PARAM_FLAG, "false",                                                     \
            .help = "on the cpu backend, sample the GPUs as if the ranks were loading them" \
    }

/* Rows: a `struct gpu_measurement`. */
extern const struct column_spec gpu_measurement_columns[];
/* Figures: one for each test and model, and one for each test and GPU. */
extern const struct column_spec gpu_summary_columns[];
extern const struct column_spec gpu_figure_columns[];
/* And a `struct class_speed`, which pairs have too. */
extern const struct column_spec class_speed_columns[];
