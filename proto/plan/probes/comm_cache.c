#include "proto/plan/probes/comm_cache.h"

#include "proto/plan/probes/specs.h"

const char *const cache_group_names[] = {"world", "standard", "high_priority", NULL};

static const struct param_spec params[] = {
    {"cycles", PARAM_INTEGER, "3", 2, 10000, NULL, "all-reduces in each group",
     .role = ROLE_EFFORT},
    {"bytes", PARAM_BYTES, "1M", 1024, 0, NULL, "size of each all-reduce"},
    {"first", PARAM_TEXT, "world", 0, 0, cache_group_names,
     "the group to use first, which may also pay for the library's start-up"},
    {NULL},
};

static const struct column_spec runtime_columns[] = {
    {"rank", NULL, COLUMN_SHOWN},
    {"pg", NULL, COLUMN_SHOWN},
    {"high_priority", NULL, COLUMN_SHOWN},
    {"cycle", NULL, COLUMN_SHOWN},
    {"first_use", NULL, COLUMN_SHOWN},
    {"enqueue_us", "us", COLUMN_SHOWN},
    {"wait_us", "us"},
    {"device_sync_us", "us"},
    {"correct", NULL, COLUMN_SHOWN},
    {"creations_before"},
    {"creations_after"},
    {"stream_priority"},
    {"includes_startup"},
    {NULL},
};

static const struct column_spec summary_columns[] = {
    {"pg", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"high_priority", NULL, COLUMN_SHOWN},
    {"rank_operations"},
    {"expected_comm_creations"},
    {"observed_comm_creations", NULL, COLUMN_SHOWN},
    {"cache_reuse_after_first", NULL, COLUMN_SHOWN},
    {"correct", NULL, COLUMN_SHOWN},
    {"creations_before_first_use"},
    {"median_first_enqueue_us", "us"},
    {"median_later_enqueue_us", "us"},
    {"includes_startup"},
    {NULL},
};

static const struct table_spec tables[] = {
    {"communicator_cache_runtime", TABLE_ROWS, runtime_columns},
    {"communicator_cache_summary", TABLE_FIGURES, summary_columns, "communicators made"},
    {NULL},
};

const struct probe_spec comm_cache_spec = {
    .name = "comm-cache",
    .summary =
        "check that each group makes one communicator, on first use, with the priority asked for",
    .params = params,
    .tables = tables,
};
