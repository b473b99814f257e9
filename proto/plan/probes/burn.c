#include "proto/plan/probes/gpu_tables.h"
#include "proto/plan/probes/specs.h"

static const struct param_spec params[] = {
    {"duration", PARAM_DURATION, "10min", .min = 0.1, .max = 30 * 86400,
     .help = "how long to hold the load", .role = ROLE_LOAD_TIME},
    {"fraction", PARAM_NUMBER, "0.8", .min = 0.001, .max = 0.98,
     .help = "how much of the free memory gets patterns; at most 8M on the cpu backend",
     .role = ROLE_EFFORT},
    {"bytes", PARAM_BYTES, .min = 1024, .max = 4.0 * 1024 * 1024 * 1024,
     .help = "the size of each all-reduce; by default 256M, or 1M where ranks have no GPU to "
             "themselves"},
    GPU_AS_CUDA_PARAM,
    {NULL},
};

/* A figure without a rank is the median of all. */
static const struct column_spec series_columns[] = {
    {"rank", NULL, COLUMN_KEY},
    {"elapsed", "s", COLUMN_KEY},
    {"host"},
    {"compute", "TFLOP/s"},
    {"memory", "GB/s"},
    {"busbw", "GB/s"},
    {"sm_clock", "MHz"},
    {"temperature", "C"},
    {"power", "W"},
    {NULL},
};

static const struct table_spec tables[] = {
    {"burn", TABLE_ROWS, gpu_measurement_columns},
    {"burn_summary", TABLE_FIGURES, gpu_summary_columns, "speed by test"},
    {"burn_gpus", TABLE_FIGURES, gpu_figure_columns},
    {"burn_classes", TABLE_FIGURES, class_speed_columns},
    {"burn_series", TABLE_FIGURES, series_columns},
    {NULL},
};

const struct probe_spec burn_spec = {
    .name = "burn",
    .summary = "run matrix products, memory tests and all-reduces together for a long time, and "
               "check them all",
    .params = params,
    .tables = tables,
    .owed_table = "burn",
    .tests_gpus = true,
};
