/* The layer's guarantees as run-time tests. Each rank reports the cases that it can observe. */
#include <stdio.h>

#include "worker/probes/contracts/trial.h"
#include "worker/probes/probes.h"

enum {
    TRIAL_BYTES = 4096
};

void trial_report_text(struct trial *trial, enum contract contract, const char *expected,
                       const char *observed)
{
    struct probe_context *context = trial->context;
    cJSON *row = json_object();

    json_add_text(row, "topic", contract_cases[contract].topic);
    json_add_text(row, "case", contract_cases[contract].name);
    json_add_text(row, "expected", expected);
    json_add_text(row, "observed", observed);
    json_add_integer(row, "rank", context->world_rank);
    context->emit(context, "contract_observations", row);
}

void trial_report(struct trial *trial, enum contract contract, int expected, int observed)
{
    char expected_text[16];
    char observed_text[16];

    snprintf(expected_text, sizeof expected_text, "%d", expected);
    snprintf(observed_text, sizeof observed_text, "%d", observed);
    trial_report_text(trial, contract, expected_text, observed_text);
}

static enum probe_result run(struct probe_context *context, struct error *err)
{
    static const struct {
        const char *name;
        int (*run)(struct trial *trial, struct error *err);
    } parts[] = {{"cache", try_cache}, {"waits", try_waits}, {"watchdog", try_watchdog}};
    const struct backend *backend = context->backend;
    struct trial trial = {.context = context};

    for (int blocking = 0; blocking < 2; blocking++) {
        struct group_options options = {.blocking_wait = blocking};
        trial.groups[blocking] =
            group_create(context->pg, group_members(pg_world(context->pg)), &options, err);
    }
    trial.waiter = backend->stream_create(false, err);
    if (!trial.groups[0] || !trial.groups[1] || !trial.waiter ||
        held_open(&trial.held, context, TRIAL_BYTES, err) < 0)
        return PROBE_FAILED;

    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        board_progress(context->board, (int64_t)i, COUNT_OF(parts));
        backend->range_push(parts[i].name);
        int result = parts[i].run(&trial, err);
        backend->range_pop();
        if (result < 0)
            return PROBE_FAILED;
    }
    held_close(&trial.held);
    backend->stream_destroy(trial.waiter);
    return PROBE_DONE;
}

const struct probe contracts_probe = {.name = "contracts", .run = run};
