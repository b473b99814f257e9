#include "proto/plan/probes/specs.h"

static const struct column_spec rank_columns[] = {
    {"pid"},
    {"rank", NULL, COLUMN_SHOWN},
    {"local_rank", NULL, COLUMN_SHOWN},
    {"world_size"},
    {"visible_device_ordinal"},
    {"physical_uuid", NULL, COLUMN_SHOWN},
    {"physical_pci_bus_id", NULL, COLUMN_SHOWN},
    {"cuda_visible_devices"},
    {"parity_members"},
    {"parity_group_rank"},
    {"parity_group_size"},
    {"parity_sum", NULL, COLUMN_SHOWN},
    {"pair_members"},
    {"pair_group_rank"},
    {"pair_group_size"},
    {"pair_sum", NULL, COLUMN_SHOWN},
    {"world_sum", NULL, COLUMN_SHOWN},
    {"correct", NULL, COLUMN_SHOWN},
    {"hostname", NULL, COLUMN_SHOWN},
    {"device_name"},
    {"creations_before_first_use"},
    {NULL},
};

static const struct column_spec summary_columns[] = {
    {"grouping", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"groups", NULL, COLUMN_SHOWN},
    {"sums", NULL, COLUMN_SHOWN},
    {"ranks", NULL, COLUMN_SHOWN},
    {"ranks_correct", NULL, COLUMN_SHOWN},
    {NULL},
};

static const struct table_spec tables[] = {
    {"mapping", TABLE_ROWS, rank_columns},
    {"mapping_summary", TABLE_FIGURES, summary_columns, "sums of rank + 1, by group"},
    {NULL},
};

static const struct param_spec params[] = {{NULL}};

const struct probe_spec mapping_spec = {
    .name = "mapping",
    .summary =
        "show which GPU each rank has, and check that overlapping groups reduce independently",
    .params = params,
    .tables = tables,
    .steady = true,
};
