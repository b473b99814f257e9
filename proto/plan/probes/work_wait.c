#include "proto/plan/probes/work_wait.h"

#include "proto/plan/probes/specs.h"

const char *const wait_action_names[] = {"work_wait", "future_wait", "device_sync", NULL};

const struct wait_config wait_configs[WAIT_CONFIGS] = {
    {"work_wait_nonblocking", ACTION_WORK_WAIT, false},
    {"work_wait_blocking", ACTION_WORK_WAIT, true},
    {"future_wait_nonblocking", ACTION_FUTURE_WAIT, false},
    {"device_sync_no_wait", ACTION_DEVICE_SYNC, false},
};

static const struct param_spec params[] = {
    {"cycles", PARAM_INTEGER, "5", 1, 10000, NULL, "measurements of each configuration, each way",
     .role = ROLE_EFFORT},
    {"bytes", PARAM_BYTES, "16M", 1024, 0, NULL, "size of each all-reduce"},
    {"sleep_cycles", PARAM_INTEGER, "80000000", 1000, 1e10, NULL,
     "device clock cycles that the spin kernel holds each all-reduce back"},
    {NULL},
};

static const struct column_spec measurement_columns[] = {
    {"rank", NULL, COLUMN_SHOWN},
    {"cycle", NULL, COLUMN_SHOWN},
    {"action"},
    {"blocking_wait"},
    {"bytes", "B"},
    {"sleep_cycles"},
    {"sleep_gpu_us", "us", COLUMN_SHOWN},
    {"enqueue_host_us", "us", COLUMN_SHOWN},
    {"query_host_us", "us"},
    {"action_host_us", "us", COLUMN_SHOWN},
    {"device_sync_host_us", "us"},
    {"completed_after_enqueue"},
    {"completed_after_action", NULL, COLUMN_SHOWN},
    {"future_done_after_enqueue"},
    {"future_done_after_action"},
    {"future_done_after_sync"},
    {"free_stream_before_dependent"},
    {"correct", NULL, COLUMN_SHOWN},
    {"config", NULL, COLUMN_SHOWN},
    {"replicate"},
    {"input_fenced"},
    {"output_ordered"},
    {"attempts"},
    {NULL},
};

static const struct column_spec summary_columns[] = {
    {"config", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"samples"},
    {"median_sleep_gpu_us", "us", COLUMN_SHOWN},
    {"median_enqueue_host_us", "us"},
    {"median_action_host_us", "us", COLUMN_SHOWN},
    {"p95_action_host_us", "us"},
    {"median_device_sync_host_us", "us", COLUMN_SHOWN},
    {"completed_enqueue_fraction"},
    {"completed_action_fraction", NULL, COLUMN_SHOWN},
    {"future_done_enqueue_fraction"},
    {"future_done_action_fraction"},
    {"free_before_dependent_fraction"},
    {"correct_fraction"},
    {"input_fenced_fraction"},
    {"output_ordered_fraction"},
    {"collectives"},
    {NULL},
};

static const struct table_spec tables[] = {
    {"work_semantics_measurements", TABLE_ROWS, measurement_columns},
    {"work_semantics_summary", TABLE_FIGURES, summary_columns, "what each wait blocks"},
    {NULL},
};

const struct probe_spec work_wait_spec = {
    .name = "work-wait",
    .summary = "check which waits block the host and which only order streams",
    .params = params,
    .tables = tables,
};
