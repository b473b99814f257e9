#include "proto/plan/probes/stream_trace.h"

#include "proto/plan/probes/specs.h"

const char *const traced_call_names[TRACED_CALLS + 1] = {
    "cudaEventRecord",       "cudaStreamWaitEvent",   "cudaEventQuery",
    "cudaStreamSynchronize", "cudaDeviceSynchronize", NULL,
};

static const struct param_spec params[] = {
    {"bytes", PARAM_BYTES, "16M", 1024, 0, NULL, "size of the traced all-reduce"},
    {"sleep_cycles", PARAM_INTEGER, "20000000", 1000, 1e10, NULL,
     "device clock cycles that the spin kernel holds it back"},
    {NULL},
};

static const struct column_spec stream_columns[] = {
    {"device"},
    {"nccl_kernel_count", NULL, COLUMN_SHOWN},
    {"sleep_kernel_count", NULL, COLUMN_SHOWN},
    {"nccl_streams", NULL, COLUMN_SHOWN},
    {"current_sleep_streams", NULL, COLUMN_SHOWN},
    {"streams_disjoint", NULL, COLUMN_SHOWN},
    {"rank", NULL, COLUMN_SHOWN},
    {"correct"},
    {NULL},
};

static const struct column_spec call_columns[] = {
    {"api", NULL, COLUMN_SHOWN},
    {"calls", NULL, COLUMN_SHOWN},
    {"rank", NULL, COLUMN_SHOWN},
    {NULL},
};

static const struct column_spec trace_columns[] = {
    {"rank", NULL, COLUMN_SHOWN},
    {"kind", NULL, COLUMN_SHOWN},
    {"name", NULL, COLUMN_SHOWN},
    {"lane", NULL, COLUMN_SHOWN},
    {"start_us", "us", COLUMN_SHOWN},
    {"duration_us", "us", COLUMN_SHOWN},
    {NULL},
};

static const struct column_spec separation_columns[] = {
    {"ranks", NULL, COLUMN_SHOWN},
    {"ranks_disjoint", NULL, COLUMN_SHOWN},
    {"nccl_kernels", NULL, COLUMN_SHOWN},
    {"sleep_kernels", NULL, COLUMN_SHOWN},
    {NULL},
};

static const struct column_spec api_columns[] = {
    {"api", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"calls", NULL, COLUMN_SHOWN},
    {NULL},
};

static const struct table_spec tables[] = {
    {"stream_summary", TABLE_ROWS, stream_columns},
    {"cuda_api_calls", TABLE_ROWS, call_columns},
    {"trace", TABLE_ROWS, trace_columns},
    {"stream_separation", TABLE_FIGURES, separation_columns, "kernels by stream"},
    {"cuda_api_summary", TABLE_FIGURES, api_columns, "CUDA calls"},
    {NULL},
};

const struct probe_spec stream_trace_spec = {
    .name = "stream-trace",
    .summary =
        "record a CUPTI timeline, and check that NCCL's kernels keep off the caller's stream",
    .params = params,
    .tables = tables,
};
