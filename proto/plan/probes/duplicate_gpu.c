#include "proto/plan/probes/specs.h"

static const struct column_spec rank_columns[] = {
    {"rank", NULL, COLUMN_SHOWN},
    {"hostname", NULL, COLUMN_SHOWN},
    {"physical_uuid"},
    {"first_sharer"},
    {"sharers", NULL, COLUMN_SHOWN},
    {"outcome", NULL, COLUMN_SHOWN},
    {"message", NULL, COLUMN_SHOWN},
    {NULL},
};

static const struct column_spec summary_columns[] = {
    {"outcome", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"ranks", NULL, COLUMN_SHOWN},
    {NULL},
};

static const struct table_spec tables[] = {
    {"duplicate_gpu", TABLE_ROWS, rank_columns},
    {"duplicate_gpu_summary", TABLE_FIGURES, summary_columns, "what NCCL did"},
    {NULL},
};

static const struct param_spec params[] = {{NULL}};

const struct probe_spec duplicate_gpu_spec = {
    .name = "duplicate-gpu",
    .summary = "check that NCCL refuses two ranks of one group on one GPU, and says why",
    .params = params,
    .tables = tables,
    .own_processes = true,
    .true_host_id = true,
    .provokes_errors = true,
};
