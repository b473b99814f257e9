#include "proto/plan/probes/specs.h"
#include "proto/plan/sweep.h"

static const struct param_spec params[] = {
    {"sequence_lengths", PARAM_INTEGERS, "50,64,128,256,512,1024,2048,4096", .min = 1,
     .max = 1 << 24, .help = "tokens in the sequence", .role = ROLE_SELECTS},
    {"dim", PARAM_INTEGER, "6144", .min = 1, .max = 1 << 20, .help = "the model's width"},
    {"shapes", PARAM_INTEGERS, "1,2,3,4", .min = 1, .max = 4,
     .help = "1 is (seq, dim), 2 is (seq, 2, dim), 3 is (1, dim), 4 is (1, 2, dim)",
     .role = ROLE_SELECTS},
    {"runs", PARAM_INTEGER, "1000", .min = 1, .max = 1e7, .help = "timed calls for each shape",
     .role = ROLE_EFFORT},
    {"warmup_runs", PARAM_INTEGER, "5", .max = 1e7, .help = "untimed calls before them",
     .role = ROLE_INCIDENTAL},
    {"kernel", PARAM_TEXT, "auto", .choices = kernel_names,
     .help = "auto is one-shot to 256 KiB, two-shot to 10 MiB, then NCCL"},
    {"tracing", PARAM_FLAG, "false", .help = "no timers, only NVTX ranges for a profiler"},
    {NULL},
};

static const struct column_spec row_columns[] = {
    {"rank"},
    {"host"},
    {"line"},
    {"shape"},
    {"sequence_length"},
    {"bytes", "B"},
    {"kernel"},
    {"mean", "us"},
    {"median", "us"},
    {"max", "us"},
    {"min", "us"},
    {"std", "us"},
    {"device", "us"},
    {"spread"},
    {"nccl_mean", "us"},
    {"nccl_device", "us"},
    {"wrong"},
    {"fallback"},
    {NULL},
};

/* Existing scripts read the first nine, whose names carry their units. */
static const struct column_spec shape_columns[] = {
    {"algo", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"sequence_length", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"data_size (MB)"},
    {"algo type", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"mean (us)", NULL, COLUMN_SHOWN},
    {"median (us)"},
    {"max (us)"},
    {"min (us)"},
    {"std (us)"},
    {"device (us)", NULL, COLUMN_SHOWN | COLUMN_LOWER_BETTER},
    {"gain", NULL, COLUMN_SHOWN},
    {"nccl mean (us)"},
    {"nccl device (us)", NULL, COLUMN_SHOWN},
    {"slowest_rank"},
    {"bytes", "B", COLUMN_KEY},
    {"busbw", "GB/s"},
    {"spread", NULL, COLUMN_SPREAD},
    {"wrong"},
    {"fallback"},
    {NULL},
};

static const struct table_spec tables[] = {
    {"allreduce_shapes", TABLE_FIGURES, shape_columns, "latency by shape"},
    {"decode", TABLE_ROWS, row_columns},
    {NULL},
};

const struct probe_spec decode_spec = {
    .name = "decode",
    .summary =
        "time bfloat16 all-reduces in the shapes of LLM inference, with our kernels and with NCCL",
    .params = params,
    .tables = tables,
    .owed_table = "decode",
    .steady = true,
};
