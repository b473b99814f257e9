/* The layer's guarantees as run-time tests. Each rank reports the cases that it can observe. */
#include "worker/probes/probes.h"
#include "worker/probes/process_group/contract_test.h"

enum {
    CALL_BYTES = 4096
};

static enum probe_result contracts_run(struct probe_context *context, struct error *err)
{
    static const struct {
        const char *name;
        int (*run)(struct contract_test *test, struct error *err);
    } parts[] = {{"cache", contract_test_cache},
                 {"waits", contract_test_waits},
                 {"watchdog", contract_test_watchdog}};
    const struct backend *backend = context->backend;
    struct contract_test test = {.context = context};

    for (int blocking = 0; blocking < 2; blocking++) {
        struct group_options options = {.blocking_wait = blocking};
        test.groups[blocking] = group_of_everyone(context->pg, &options);
    }
    test.waiter = backend->stream_create(false, err);
    if (!test.waiter || held_stream_open(&test.held, context, CALL_BYTES, err) < 0)
        return PROBE_FAILED;

    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        board_progress(context->board, (int64_t)i, COUNT_OF(parts));
        backend->range_push(parts[i].name);
        int result = parts[i].run(&test, err);
        backend->range_pop();
        if (result < 0)
            return PROBE_FAILED;
    }
    held_stream_close(&test.held);
    backend->stream_destroy(test.waiter);
    return PROBE_DONE;
}

const struct probe contracts_probe = {.name = "contracts", .run = contracts_run};
