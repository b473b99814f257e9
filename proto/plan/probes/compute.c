#include "proto/plan/probes/gpu_tables.h"
#include "proto/plan/probes/specs.h"

static const char *const type_choices[] = {"bf16", "all", NULL};

static const struct param_spec params[] = {
    {"duration", PARAM_DURATION, "2s", .min = 0.01, .max = 86400,
     .help = "how long each GPU multiplies in bf16; fp32 and fp8 get a quarter of that each. Ranks "
             "that share a GPU divide it, and the cpu backend takes a hundredth",
     .role = ROLE_LOAD_TIME},
    {"types", PARAM_TEXT, "all", .choices = type_choices,
     .help = "all is bf16, fp32, and fp8 where the GPU has it", .role = ROLE_EFFORT},
    {"size", PARAM_INTEGER, .min = 64, .max = 32768,
     .help = "the side of the matrices, a multiple of 64, and half of that for fp32; by default "
             "8192, or 64 on the cpu backend"},
    {"checksum", PARAM_FLAG, "true", .help = "also check a product of small integers",
     .role = ROLE_EFFORT},
    GPU_AS_CUDA_PARAM,
    {NULL},
};

static const struct table_spec tables[] = {
    {"compute", TABLE_ROWS, gpu_measurement_columns},
    {"compute_summary", TABLE_FIGURES, gpu_summary_columns, "speed by test"},
    {"compute_gpus", TABLE_FIGURES, gpu_figure_columns},
    {"compute_classes", TABLE_FIGURES, class_speed_columns},
    {NULL},
};

static int check(const cJSON *given, struct error *err)
{
    int size = json_int(given, "size", 0);
    return size % 64 ? error_set(err, "size %d is not a multiple of 64", size) : 0;
}

const struct probe_spec compute_spec = {
    .name = "compute",
    .summary = "time and check each GPU's matrix products, and name the slow or wrong GPU",
    .params = params,
    .tables = tables,
    .strategy = STRATEGY_EACH,
    .check = check,
    .owed_table = "compute",
    .tests_gpus = true,
    .loads_library = true,
};
