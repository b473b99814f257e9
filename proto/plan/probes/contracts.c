#include "proto/plan/probes/contracts.h"

#include "proto/plan/probes/specs.h"

static const char orders_stream[] = "a call follows its input, and a wait orders the stream given";
static const char polls_if_blocking[] = "a wait polls on the host only in a blocking_wait group";
static const char barrier_drains[] = "only a barrier's wait blocks until the stream has drained";

const struct contract_case contract_cases[CONTRACTS] = {
    {"comm_cache", "same_device_key", "repeated calls share one communicator"},
    {"comm_cache", "new_device_key", "another key in the group gets another communicator"},
    {"comm_cache", "same_key_other_pg", "groups with the same members share nothing"},
    {"comm_cache", "collective_key", "a collective's key is the device's ordinal"},
    {"comm_cache", "p2p_pair_key", "a send's key is its two ends, low:high"},
    {"comm_cache", "p2p_pair_symmetric", "both directions use the pair's one communicator"},
    {"wait_stream", "blocking_0_barrier_0", orders_stream},
    {"wait_stream", "blocking_0_barrier_1", orders_stream},
    {"wait_stream", "blocking_1_barrier_0", orders_stream},
    {"wait_stream", "blocking_1_barrier_1", orders_stream},
    {"wait_host_poll", "blocking_0_barrier_0", polls_if_blocking},
    {"wait_host_poll", "blocking_0_barrier_1", polls_if_blocking},
    {"wait_host_poll", "blocking_1_barrier_0", polls_if_blocking},
    {"wait_host_poll", "blocking_1_barrier_1", polls_if_blocking},
    {"barrier_host_sync", "blocking_0_barrier_0", barrier_drains},
    {"barrier_host_sync", "blocking_0_barrier_1", barrier_drains},
    {"barrier_host_sync", "blocking_1_barrier_0", barrier_drains},
    {"barrier_host_sync", "blocking_1_barrier_1", barrier_drains},
    {"future", "marked_after_enqueue", "a future is done when the enqueue returns"},
    {"future", "cuda_aware_device_list",
     "a future knows its device, and orders its waiter after the communicator's own stream"},
    {"future", "not_gpu_completion_proof", "a future is done before its Work has completed"},
    {"watchdog", "blocking_disables_async_handler",
     "in a blocking_wait group the waiter aborts, and nobody before it"},
    {"watchdog", "nonblocking_has_watchdog",
     "a Work that nobody waits for times out, and its communicator stays failed"},
    {"watchdog", "timeout_uses_work_start", "a wait that comes after the timeout fails at once"},
};

static const struct param_spec params[] = {
    {"hold", PARAM_DURATION, "50ms", 0.001, 5, NULL,
     "how long a spin kernel holds a call back; lengthened where the host is too slow for it",
     .role = ROLE_INCIDENTAL},
    {NULL},
};

static const struct column_spec observation_columns[] = {
    {"topic", NULL, COLUMN_SHOWN},    {"case", NULL, COLUMN_SHOWN},
    {"expected", NULL, COLUMN_SHOWN}, {"observed", NULL, COLUMN_SHOWN},
    {"rank", NULL, COLUMN_SHOWN},     {NULL},
};

static const struct column_spec contract_columns[] = {
    {"topic", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"case", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"expected", NULL, COLUMN_SHOWN},
    {"observed", NULL, COLUMN_SHOWN},
    {"pass", NULL, COLUMN_SHOWN},
    {NULL},
};

static const struct table_spec tables[] = {
    {"contract_observations", TABLE_ROWS, observation_columns},
    {"contracts", TABLE_FIGURES, contract_columns, "each contract"},
    {NULL},
};

const struct probe_spec contracts_spec = {
    .name = "contracts",
    .summary = "run 24 tests of the communicator cache, waits, futures and the watchdog",
    .params = params,
    .tables = tables,
    .provokes_errors = true,
};
