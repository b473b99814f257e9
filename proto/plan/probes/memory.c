#include "proto/plan/probes/gpu_tables.h"
#include "proto/plan/probes/specs.h"

static const struct param_spec params[] = {
    {"duration", PARAM_DURATION, "200ms", .min = 0.001, .max = 86400,
     .help = "how long each GPU's bandwidth is measured. Ranks that share a GPU divide it, and the "
             "cpu backend takes a hundredth",
     .role = ROLE_EFFORT},
    {"fraction", PARAM_NUMBER, "0.9", .min = 0.001, .max = 0.98,
     .help = "how much of the free memory gets the patterns; at most 8M on the cpu backend",
     .role = ROLE_EFFORT},
    {"passes", PARAM_INTEGER, "2", .min = 1, .max = 1e6,
     .help = "how many patterns; each is also written inverted", .role = ROLE_EFFORT},
    GPU_AS_CUDA_PARAM,
    {NULL},
};

static const struct table_spec tables[] = {
    {"memory", TABLE_ROWS, gpu_measurement_columns},
    {"memory_summary", TABLE_FIGURES, gpu_summary_columns, "speed by test"},
    {"memory_gpus", TABLE_FIGURES, gpu_figure_columns},
    {"memory_classes", TABLE_FIGURES, class_speed_columns},
    {NULL},
};

const struct probe_spec memory_spec = {
    .name = "memory",
    .summary = "time each GPU's memory, and check most of it with patterns",
    .params = params,
    .tables = tables,
    .strategy = STRATEGY_EACH,
    .owed_table = "memory",
    .tests_gpus = true,
};
