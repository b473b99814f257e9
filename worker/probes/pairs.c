/* A timed, verified all-reduce on the few ranks that the daemon has paired.
 *
 * Pairs range from NVLink to a throttled link or a time-sliced GPU, so the work follows the clock:
 * calls grow until they are long or as large as allowed, and then run in batches until enough time
 * has been measured. Rank 0 decides each batch and tells the others through the store. */
#include <stdio.h>

#include "proto/util/clock.h"
#include "worker/probes/probes.h"

enum {
    FIRST_BYTES = 64 << 10,
    DEFAULT_BYTES = 256 << 20,
    GROWTH = 4,
    MAX_CALLS = 256, /* in a batch: well within the library's queue */
};

static const int64_t LONG_CALL = MILLISECONDS(100);
static const int64_t LONGEST_BATCH = MILLISECONDS(250);

struct pair_batch {
    int64_t bytes;
    int64_t calls; /* 0 ends the test */
};

struct pair_test {
    struct probe_context *context;
    const struct backend *backend;
    struct group *group;
    int64_t max_bytes, duration;
    void *send, *recv;
    struct mismatches *found; /* on the device */
    struct event *start, *end;
    uint64_t batch_number;

    /* The measurement so far. */
    int64_t bytes, calls, elapsed;
};

static int acquire(struct pair_test *test, struct error *err)
{
    const struct backend *backend = test->backend;
    if (!(test->send = backend->allocate((size_t)test->max_bytes, false, err)) ||
        !(test->recv = backend->allocate((size_t)test->max_bytes, false, err)) ||
        !(test->found = backend->allocate(sizeof *test->found, false, err)) ||
        !(test->start = backend->event_create(true, err)) ||
        !(test->end = backend->event_create(true, err)))
        return -1;
    return 0;
}

static void release(struct pair_test *test)
{
    test->backend->event_destroy(test->start);
    test->backend->event_destroy(test->end);
    test->backend->release(test->found);
    test->backend->release(test->recv);
    test->backend->release(test->send);
}

static int report_mismatches(struct pair_test *test, const struct collective *call,
                             struct error *err)
{
    struct stream *stream = test->context->stream;
    struct mismatches found;
    if (test->backend->copy(&found, test->found, sizeof found, stream, err) < 0 ||
        test->backend->stream_synchronize(stream, err) < 0)
        return -1;
    if (found.count > 0)
        probe_report_wrong(test->context, call, &found, NULL);
    return 0;
}

/* The first call is not timed: it lines the ranks up, and connects what is connected lazily. */
static int launch_timed(struct pair_test *test, const struct collective *call, int64_t calls,
                        struct error *err)
{
    struct stream *stream = test->context->stream;
    if (group_launch(test->group, call, stream, err) < 0 ||
        test->backend->event_record(test->start, stream, err) < 0)
        return -1;
    for (int64_t i = 0; i < calls; i++)
        if (group_launch(test->group, call, stream, err) < 0)
            return -1;
    return test->backend->event_record(test->end, stream, err);
}

static int run_batch(struct pair_test *test, const struct pair_batch *batch, int64_t *elapsed,
                     struct error *err)
{
    const struct backend *backend = test->backend;
    struct probe_context *context = test->context;
    const struct collective call = {
        .op = OP_ALL_REDUCE,
        .send = test->send,
        .recv = test->recv,
        .count = (size_t)batch->bytes / sizeof(float),
        .type = TYPE_FLOAT,
        .reduction = REDUCE_SUM,
    };
    const struct pattern input = {call.type, call.reduction, context->size, context->rank,
                                  test->batch_number++};
    struct pattern sum = input;
    sum.rank = PATTERN_REDUCED;

    if (backend->set(test->found, 0, sizeof *test->found, context->stream, err) < 0 ||
        backend->fill(test->send, call.count, &input, context->stream, err) < 0 ||
        launch_timed(test, &call, batch->calls, err) < 0 ||
        backend->verify(test->recv, call.count, &sum, test->found, context->stream, err) < 0 ||
        group_drain(test->group, context->stream, err) < 0 ||
        backend->event_elapsed(test->start, test->end, elapsed, err) < 0)
        return -1;
    return report_mismatches(test, &call, err);
}

/* Counts the batch that took `elapsed`, unless it only showed that calls can grow. */
static struct pair_batch plan_next(struct pair_test *test, const struct pair_batch *last,
                                   int64_t elapsed)
{
    int64_t per_call = MAX_OF(elapsed / last->calls, 1);
    if (test->calls == 0 && last->bytes < test->max_bytes && per_call < LONG_CALL)
        return (struct pair_batch){MIN_OF(last->bytes * GROWTH, test->max_bytes), 1};

    test->bytes = last->bytes;
    test->calls += last->calls;
    test->elapsed += MAX_OF(elapsed, 1);
    int64_t missing = MIN_OF(test->duration - test->elapsed, LONGEST_BATCH);
    return (struct pair_batch){last->bytes,
                               missing > 0 ? MIN_OF(missing / per_call + 1, MAX_CALLS) : 0};
}

/* Replaces every rank's plan with rank 0's. */
static int agree(struct pair_test *test, struct pair_batch *batch, struct error *err)
{
    struct probe_context *context = test->context;
    int64_t deadline = clock_now() + context->timeout;
    char key[48];
    snprintf(key, sizeof key, "pairs/batch/%llu", (unsigned long long)test->batch_number);
    if (context->rank == 0)
        return store_client_set(context->store, key, batch, sizeof *batch, deadline, err);

    if (store_client_get_exactly(context->store, key, batch, sizeof *batch, deadline, err) < 0)
        return -1;
    if (batch->bytes <= 0 || batch->bytes > test->max_bytes)
        return error_set(err, "the store's key %s does not hold a batch", key);
    return 0;
}

static void report_speed(const struct pair_test *test)
{
    struct probe_context *context = test->context;
    double per_call = (double)test->elapsed / (double)test->calls;
    double factor = collective_bus_factor(OP_ALL_REDUCE, context->size);
    cJSON *row = json_object();
    json_add_integer(row, "ranks", context->size);
    json_add_integer(row, "bytes", test->bytes);
    json_add_integer(row, "iterations", test->calls);
    json_add_number(row, "time", per_call / 1e3);
    json_add_number(row, "busbw", (double)test->bytes / per_call * factor);
    context->emit(context, "pair", row);
}

static enum probe_result pairs_run(struct probe_context *context, struct error *err)
{
    struct pair_test test = {
        .context = context,
        .backend = context->backend,
        .group = pg_world(context->pg),
        .max_bytes = json_integer(context->params, "bytes", DEFAULT_BYTES),
        .duration = from_seconds(json_number(context->params, "duration", 0)),
    };
    board_phase(context->board, "pair test");
    if (acquire(&test, err) < 0)
        return PROBE_FAILED;
    for (struct pair_batch batch = {MIN_OF(FIRST_BYTES, test.max_bytes), 1}; batch.calls > 0;) {
        int64_t elapsed;
        if (run_batch(&test, &batch, &elapsed, err) < 0)
            return PROBE_FAILED;
        batch = plan_next(&test, &batch, elapsed);
        if (agree(&test, &batch, err) < 0)
            return PROBE_FAILED;
        board_progress(context->board, MIN_OF(test.elapsed, test.duration), test.duration);
    }
    if (context->rank == 0)
        report_speed(&test);
    release(&test);
    return PROBE_DONE;
}

const struct probe pairs_probe = {.name = "pairs", .run = pairs_run};
