#include "proto/plan/probes/specs.h"
#include "proto/plan/sweep.h"

static const struct param_spec params[] = {
    {"duration", PARAM_DURATION, "60s", .min = 0.001, .max = 366 * 86400,
     .help = "how long to go on", .role = ROLE_EFFORT},
    {"iterations", PARAM_INTEGER, "0", .max = 1e12,
     .help = "exactly this many, however long they take; 0 goes on for the duration",
     .role = ROLE_EFFORT},
    {"min_iterations", PARAM_INTEGER, "0", .max = 1e12,
     .help = "go on past the duration until this many are done", .role = ROLE_INCIDENTAL},
    {"shared_gpu_limit", PARAM_DURATION, .min = 0.001, .max = 366 * 86400,
     .help = "where ranks share a GPU, min_iterations holds only for this long",
     .role = ROLE_INCIDENTAL},
    {"bytes", PARAM_BYTES, "16M", .min = 1, .max = 1e12, .help = "the size of each call"},
    {"op", PARAM_TEXT, "all_reduce", .choices = group_op_names,
     .help = "the collective; its root, if it has one, moves on with each iteration"},
    {"type", PARAM_TEXT, "float", .choices = data_type_names, .help = "the data type"},
    {"reduction", PARAM_TEXT, "sum", .choices = reduction_names, .help = "how values are combined"},
    {"kernel", PARAM_TEXT, "nccl", .choices = kernel_names,
     .help = "what runs an all_reduce; auto chooses by size"},
    {NULL},
};

static const struct column_spec row_columns[] = {
    {"rank"},
    {"host"},
    {"op"},
    {"type"},
    {"bytes", "B"},
    {"kernel"},
    {"iterations"},
    {"duration", "s"},
    {"time", "us"},
    {"max", "us"},
    {"algbw", "GB/s"},
    {"busbw", "GB/s"},
    {"spread"},
    {"wrong"},
    {"wrong_iterations"},
    {"fallback"},
    {NULL},
};

static const struct column_spec summary_columns[] = {
    {"op", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"type", NULL, COLUMN_KEY},
    {"bytes", "B", COLUMN_SHOWN | COLUMN_KEY},
    {"kernel", NULL, COLUMN_KEY},
    {"iterations", NULL, COLUMN_SHOWN | COLUMN_SAMPLES},
    {"duration", "s", COLUMN_SHOWN},
    {"time", "us", COLUMN_SHOWN},
    {"max", "us", COLUMN_SHOWN},
    {"algbw", "GB/s"},
    {"busbw", "GB/s", COLUMN_SHOWN | COLUMN_HIGHER_BETTER},
    {"spread", NULL, COLUMN_SPREAD},
    {"wrong", NULL, COLUMN_SHOWN},
    {"wrong_iterations"},
    {"fallback"},
    {NULL},
};

static const struct table_spec tables[] = {
    {"soak", TABLE_ROWS, row_columns},
    {"soak_summary", TABLE_FIGURES, summary_columns, "calls verified"},
    {NULL},
};

const struct probe_spec soak_spec = {
    .name = "soak",
    .summary = "repeat a collective on changing data, and verify every iteration",
    .params = params,
    .tables = tables,
    .owed_table = "soak",
    .steady = true,
};
