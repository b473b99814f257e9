#include "proto/plan/probes/specs.h"
#include "proto/plan/sweep.h"

#define TEBIBYTE 1099511627776.0

static const char *const types[] = {
    "int8",  "uint8",  "int32",    "uint32", "int64",  "uint64", "half",
    "float", "double", "bfloat16", "f8e4m3", "f8e5m2", "all",    NULL,
};
static const char *const reductions[] = {"sum", "prod", "max", "min", "avg", "all", NULL};

static const struct param_spec params[] = {
    {"op", PARAM_TEXT, "all_reduce", .choices = group_op_names, .help = "the collective"},
    {"min_bytes", PARAM_BYTES, "8", .max = TEBIBYTE, .help = "the first size",
     .role = ROLE_SELECTS},
    {"max_bytes", PARAM_BYTES, "128M", .max = TEBIBYTE,
     .help = "the last size, if memory and the budget allow", .role = ROLE_EFFORT},
    {"step_factor", PARAM_INTEGER, .min = 1, .max = 1 << 20,
     .help = "multiply the size by this; 2 unless step_bytes is given", .role = ROLE_INCIDENTAL},
    {"step_bytes", PARAM_BYTES, .min = 1, .max = TEBIBYTE,
     .help = "add this to the size, unless step_factor is above 1", .role = ROLE_INCIDENTAL},
    {"type", PARAM_TEXT, "float", .choices = types, .help = "the data type", .role = ROLE_SELECTS},
    {"reduction", PARAM_TEXT, "sum", .choices = reductions, .help = "how values are combined",
     .role = ROLE_SELECTS},
    {"root", PARAM_INTEGER, "0", .min = SWEEP_ALL, .max = 1 << 24,
     .help = "the root's rank in its group; -1 for each in turn", .role = ROLE_SELECTS},
    {"iters", PARAM_INTEGER, "20", .min = 1, .max = 1e9, .help = "timed iterations at each size",
     .role = ROLE_EFFORT},
    {"warmup_iters", PARAM_INTEGER, "1", .max = 1e9, .help = "untimed calls beforehand",
     .role = ROLE_INCIDENTAL},
    {"agg_iters", PARAM_INTEGER, "1", .min = 1, .max = 1e5,
     .help = "calls launched together in each iteration"},
    {"cycles", PARAM_INTEGER, "1", .max = 1e8, .help = "repeats of the sweep; 0 until cancelled",
     .role = ROLE_EFFORT},
    {"checks", PARAM_INTEGER, "1", .max = 1e9, .help = "verified calls at each size",
     .role = ROLE_EFFORT},
    {"samples", PARAM_INTEGER, .max = 1e7,
     .help = "single calls timed at each size; by default what fits in 10 ms, from 3 to 200",
     .role = ROLE_INCIDENTAL},
    {"in_place", PARAM_FLAG, "true", .help = "also measure with one buffer for input and output",
     .role = ROLE_EFFORT},
    {"average", PARAM_TEXT, "mean", .choices = average_names,
     .help = "how the ranks' times become one"},
    {"blocking", PARAM_TEXT, "none", .choices = blocking_names,
     .help = "what follows each iteration"},
    {"graph_launches", PARAM_INTEGER, "0", .max = 1e9,
     .help = "capture the iterations in a CUDA graph, and launch it this often"},
    {"register", PARAM_TEXT, "none", .choices = registration_names,
     .help = "register the buffers with NCCL"},
    {"kernel", PARAM_TEXT, "nccl", .choices = kernel_names,
     .help = "what runs an all_reduce; auto chooses by size"},
    {"split", PARAM_TEXT, "none",
     .help = "groups that run side by side: host, rail, or AND, OR, MOD or DIV and a number"},
    {"budget", PARAM_DURATION, .min = 0.001, .max = 86400,
     .help = "make fewer calls, and leave out the largest sizes, to take about this long",
     .role = ROLE_INCIDENTAL},
    {"min_busbw", PARAM_NUMBER,
     .help = "fail if a group's best bus bandwidth is below this many GB/s", .role = ROLE_EFFORT},
    {"min_avg_busbw", PARAM_NUMBER,
     .help = "fail if the mean bus bandwidth over all sizes is below this many GB/s",
     .role = ROLE_EFFORT},
    {NULL},
};

static const struct column_spec member_columns[] = {
    {"rank"},   {"host"}, {"group"}, {"group_rank"},   {"group_size"},     {"pid"},
    {"device"}, {"pci"},  {"model"}, {"nccl_version"}, {"max_bytes", "B"}, {NULL},
};

static const struct column_spec timing_columns[] = {
    {"rank"},
    {"host"},
    {"group"},
    {"line"},
    {"cycle"},
    {"op"},
    {"type"},
    {"redop"},
    {"root"},
    {"bytes", "B"},
    {"count"},
    {"kernel"},
    {"iters"},
    {"time", "us"},
    {"algbw", "GB/s"},
    {"busbw", "GB/s"},
    {"wrong"},
    {"in_place_time", "us"},
    {"in_place_algbw", "GB/s"},
    {"in_place_busbw", "GB/s"},
    {"in_place_wrong"},
    {"samples"},
    {"p50", "us"},
    {"p99", "us"},
    {"max", "us"},
    {"spread"},
    {"fallback"},
    {NULL},
};

static const struct column_spec setup_columns[] = {
    {"rank"},      {"host"},      {"group"},   {"create", "ms"}, {"first_use", "ms"},
    {"transport"}, {"interface"}, {"rdma_up"}, {NULL},
};

static const struct column_spec summary_columns[] = {
    {"op", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"type", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"redop", NULL, COLUMN_KEY},
    {"root", NULL, COLUMN_KEY},
    {"bytes", "B", COLUMN_SHOWN | COLUMN_KEY},
    {"count"},
    {"kernel", NULL, COLUMN_KEY},
    {"cycle", NULL, COLUMN_KEY},
    {"line"},
    {"iters"},
    {"time", "us", COLUMN_SHOWN},
    {"algbw", "GB/s", COLUMN_SHOWN},
    {"busbw", "GB/s", COLUMN_SHOWN | COLUMN_HIGHER_BETTER | COLUMN_HEADLINE},
    {"wrong", NULL, COLUMN_SHOWN},
    {"in_place_time", "us"},
    {"in_place_algbw", "GB/s"},
    {"in_place_busbw", "GB/s"},
    {"in_place_wrong"},
    {"samples"},
    {"p50", "us", COLUMN_SHOWN},
    {"p99", "us", COLUMN_SHOWN},
    {"max", "us"},
    {"spread", NULL, COLUMN_SPREAD},
    {"slowest_rank"},
    {"slowest_time", "us"},
    {"fallback"},
    {"predicted_busbw", "GB/s"},
    {NULL},
};

static const struct column_spec group_columns[] = {
    {"group", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"ranks", NULL, COLUMN_SHOWN},
    {"size"},
    {"best_busbw", "GB/s", COLUMN_SHOWN},
    {"best_bytes", "B"},
    {"create", "ms", COLUMN_SHOWN},
    {"first_use", "ms", COLUMN_SHOWN},
    {"transport", NULL, COLUMN_SHOWN | COLUMN_CONDITION},
    {"interface", NULL, COLUMN_SHOWN},
    {"predicted_busbw", "GB/s", COLUMN_SHOWN},
    {NULL},
};

static const struct column_spec group_size_columns[] = {
    {"group"},
    {"line"},
    {"bytes", "B"},
    {"kernel"},
    {"time", "us"},
    {"algbw", "GB/s"},
    {"busbw", "GB/s"},
    {"in_place_time", "us"},
    {"in_place_algbw", "GB/s"},
    {"in_place_busbw", "GB/s"},
    {"wrong"},
    {NULL},
};

static const struct column_spec rank_columns[] = {
    {"rank"},
    {"host"},
    {"group"},
    {"pid"},
    {"device"},
    {"pci"},
    {"model"},
    {"nccl_version"},
    {"max_bytes", "B"},
    {"best_busbw", "GB/s"},
    {"best_p50", "us"},
    {"create", "ms"},
    {"first_use", "ms"},
    {"transport"},
    {"interface"},
    {NULL},
};

static const struct table_spec tables[] = {
    {"collective", TABLE_ROWS, timing_columns},
    {"collective_members", TABLE_ROWS, member_columns},
    {"collective_setup", TABLE_ROWS, setup_columns},
    {"collective_summary", TABLE_FIGURES, summary_columns, "speed by size"},
    {"collective_groups", TABLE_FIGURES, group_columns, "groups of ranks"},
    {"collective_group_sizes", TABLE_FIGURES, group_size_columns},
    {"collective_ranks", TABLE_FIGURES, rank_columns},
    {NULL},
};

static int check(const cJSON *given, struct error *err)
{
    struct sweep sweep;
    return sweep_read(given, &sweep, err);
}

const struct probe_spec collective_spec = {
    .name = "collective",
    .summary = "time and verify one collective over a range of sizes",
    .params = params,
    .tables = tables,
    .owed_table = "collective",
    .steady = true,
    .check = check,
};
