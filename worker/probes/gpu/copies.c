/* A rank that is alone in its task tests its link to the host. Several test those between them. */
#include "worker/probes/gpu/all_reduce.h"
#include "worker/probes/gpu/peer_copies.h"
#include "worker/probes/gpu/timed_copy.h"
#include "worker/probes/probes.h"

enum {
    GPU_BYTES = 64 << 20,
    CPU_BYTES = 1 << 20,
    ALL_REDUCE_BATCHES = 4,
};

struct round_trips {
    struct meter *meter;
    struct tally to_host, to_device;
    size_t bytes;
    void *sent, *pinned, *returned;
    uint64_t done;
};

/* New data each time, so that a copy which never happened shows. */
static int round_trip(void *arg, struct error *err)
{
    struct round_trips *trips = arg;
    struct meter *meter = trips->meter;
    const struct memory_test_ops *tests = meter->backend->memory_tests;
    const struct word_pattern pattern = {++trips->done};
    size_t words = trips->bytes / sizeof(uint64_t);
    double traffic = (double)trips->bytes;
    if (tests->fill(trips->sent, words, pattern, meter->stream, err) < 0 ||
        timed_copy(meter, &trips->to_host, trips->pinned, trips->sent, traffic, err) < 0 ||
        timed_copy(meter, &trips->to_device, trips->returned, trips->pinned, traffic, err) < 0)
        return -1;
    return tests->verify(trips->returned, words, pattern, meter->found, meter->stream, err);
}

static int test_link_to_host(struct meter *meter, size_t bytes, struct error *err)
{
    const struct backend *backend = meter->backend;
    struct round_trips trips = {meter, meter_tally(meter, GPU_TEST_TO_HOST, bytes),
                                meter_tally(meter, GPU_TEST_TO_DEVICE, bytes), bytes};
    board_phase(meter->context->board, "copying to and from the host");
    trips.pinned = backend->memory_tests->allocate_pinned(bytes, err);
    if (!trips.pinned && err->code != ERROR_DEVICE) {
        meter_report_untested(meter, GPU_TEST_TO_DEVICE, "copies", err->text);
        return 0;
    }
    if (!trips.pinned || !(trips.sent = backend->allocate(bytes, false, err)) ||
        !(trips.returned = backend->allocate(bytes, false, err)) ||
        meter_repeat(meter, meter_duration(meter), round_trip, &trips, err) < 0 ||
        meter_collect_wrong(meter, &trips.to_device, GPU_CHECK_PATTERN, err) < 0)
        return -1;
    meter_report(meter, &trips.to_device, "copies");
    meter_report(meter, &trips.to_host, "copies");
    backend->release(trips.returned);
    backend->release(trips.sent);
    backend->memory_tests->release_pinned(trips.pinned);
    return 0;
}

static int test_all_reduce(struct meter *meter, struct error *err)
{
    struct all_reduce reduce;
    if (all_reduce_open(&reduce, meter, 0, err) < 0)
        return -1;
    for (int i = 0; i < ALL_REDUCE_BATCHES; i++)
        if (all_reduce_batch(&reduce, meter_duration(meter) / ALL_REDUCE_BATCHES, err) < 0)
            return -1;
    if (meter->context->rank == 0)
        meter_report(meter, &reduce.tally, "copies");
    all_reduce_close(&reduce);
    return 0;
}

static int test_links_between(struct meter *meter, size_t bytes, struct error *err)
{
    const struct probe_context *context = meter->context;
    if (context->host_count == 1 && peer_copies_run(meter, bytes, err) < 0)
        return -1;
    /* A collective cannot take turns, so on a shared GPU its speed means nothing. */
    const cJSON *wanted = json_get(context->params, "all_reduce");
    int reduces = wanted ? cJSON_IsTrue(wanted)
                         : group_host_agree(pg_world(context->pg),
                                            context->shares_gpu ? "a GPU is shared" : NULL, err);
    return reduces > 0 ? test_all_reduce(meter, err) : reduces;
}

static enum probe_result copies_run(struct probe_context *context, struct error *err)
{
    struct meter meter;
    if (meter_open(&meter, context, err) < 0)
        return PROBE_FAILED;
    size_t bytes =
        (size_t)json_integer(context->params, "bytes", meter.on_gpu ? GPU_BYTES : CPU_BYTES);
    bytes -= bytes % sizeof(uint64_t);
    if ((context->size == 1 ? test_link_to_host : test_links_between)(&meter, bytes, err) < 0)
        return PROBE_FAILED;
    meter_close(&meter);
    return PROBE_DONE;
}

const struct probe copies_probe = {.name = "copies", .run = copies_run};
