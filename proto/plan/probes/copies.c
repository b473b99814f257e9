#include "proto/plan/probes/gpu_tables.h"
#include "proto/plan/probes/specs.h"

static const struct param_spec params[] = {
    {"duration", PARAM_DURATION, "200ms", .min = 0.001, .max = 3600,
     .help = "how long each GPU's copies, and each host's all-reduce, are measured. Ranks that "
             "share a GPU divide it, and the cpu backend takes a hundredth",
     .role = ROLE_EFFORT},
    {"bytes", PARAM_BYTES, .min = 4096, .max = 4.0 * 1024 * 1024 * 1024,
     .help = "the size of each copy; by default 64M, or 1M on the cpu backend"},
    {"all_reduce", PARAM_FLAG,
     .help = "time each host's own all-reduce; by default unless its ranks share a GPU",
     .role = ROLE_SELECTS},
    GPU_AS_CUDA_PARAM,
    {NULL},
};

static const struct column_spec peer_columns[] = {
    {"host"},
    {"rank", NULL, COLUMN_KEY},
    {"peer", NULL, COLUMN_KEY},
    {"speed", "GB/s"},
    {"relative"},
    {"state"},
    {NULL},
};

static const struct table_spec tables[] = {
    {"copies", TABLE_ROWS, gpu_measurement_columns},
    {"copies_summary", TABLE_FIGURES, gpu_summary_columns, "speed by test"},
    {"copies_gpus", TABLE_FIGURES, gpu_figure_columns},
    {"copies_classes", TABLE_FIGURES, class_speed_columns},
    {"peer_bandwidth", TABLE_FIGURES, peer_columns},
    {NULL},
};

const struct probe_spec copies_spec = {
    .name = "copies",
    .summary = "time and check copies over each GPU's PCIe link and between a host's GPUs",
    .params = params,
    .tables = tables,
    .strategy = STRATEGY_EACH,
    .owed_table = "copies",
    .tests_gpus = true,
    .tests_links = true,
};
