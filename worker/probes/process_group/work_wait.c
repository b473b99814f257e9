/* What an enqueue and each kind of wait cost the host while a spin kernel holds the call back. */
#include "proto/plan/probes/work_wait.h"

#include "proto/util/clock.h"
#include "worker/probes/probes.h"
#include "worker/probes/process_group/held_stream.h"

struct work_wait_test {
    struct probe_context *context;
    struct held_stream held;
    struct group *blocking_group;
    struct stream *free_stream; /* has nothing to do with the call */
    struct event *free_event, *dependent_event;
};

struct wait_sample {
    int64_t sleep_cycles;
    int64_t sleep, enqueue, query, action, device_sync;
    bool completed_after_enqueue, completed_after_action;
    bool done_after_enqueue, done_after_action, done_after_sync;
    bool free_first;
    bool overtaken;
    int attempts;
    struct held_stream_faults faults; /* of every attempt */
};

static int act(enum wait_action action, struct work *work, struct stream *stream, struct error *err)
{
    if (action == ACTION_WORK_WAIT)
        return work_wait(work, stream, err);
    if (action == ACTION_FUTURE_WAIT)
        return future_wait(work_future(work), stream, err);
    return 0;
}

/* Whether an unrelated stream gets anywhere while the caller's is still held up. Once the Work has
 * completed nothing holds either, and which event then fires first is chance. */
static int race_streams(struct work_wait_test *test, struct work *work, bool *free_first,
                        struct error *err)
{
    struct probe_context *context = test->context;
    const struct backend *backend = context->backend;

    if (backend->event_record(test->dependent_event, context->stream, err) < 0 ||
        backend->event_record(test->free_event, test->free_stream, err) < 0 ||
        group_drain(pg_world(context->pg), test->free_stream, err) < 0)
        return -1;
    enum readiness dependent = backend->event_query(test->dependent_event, err);
    *free_first = dependent == READY_NOT_YET && !work_is_completed(work);
    return dependent == READY_FAILED ? -1 : 0;
}

/* The host's part, from the hold to the device synchronisation. Returns the Work. */
static struct work *observe(struct work_wait_test *test, const struct wait_config *config,
                            int64_t hold, struct wait_sample *sample, struct error *err)
{
    struct probe_context *context = test->context;
    struct group *group = config->blocking ? test->blocking_group : pg_world(context->pg);
    struct held_stream *held = &test->held;

    int64_t holding = clock_now();
    if (held_stream_spin(held, hold, context->stream, err) < 0 || held_stream_refill(held, err) < 0)
        return NULL;

    int64_t start = clock_now();
    struct work *work = group_enqueue(group, &held->call, context->stream, err);
    int64_t enqueued = clock_now();
    if (!work)
        return NULL;
    sample->completed_after_enqueue = work_is_completed(work);
    sample->done_after_enqueue = future_is_done(work_future(work));
    int64_t queried = clock_now();
    if (act(config->action, work, context->stream, err) < 0)
        return NULL;
    int64_t acted = clock_now();
    sample->completed_after_action = work_is_completed(work);
    sample->done_after_action = future_is_done(work_future(work));
    if (race_streams(test, work, &sample->free_first, err) < 0)
        return NULL;

    /* The rules compare the action with half the hold, so the host may use up only a quarter. */
    sample->overtaken = config->blocking
                            ? queried - holding > hold / 4
                            : acted - holding > hold / 4 || !held_stream_is_spinning(held);
    sample->enqueue = enqueued - start;
    sample->query = queried - enqueued;
    sample->action = acted - queried;
    return work;
}

static int attempt(struct work_wait_test *test, const struct wait_config *config, int64_t hold,
                   struct wait_sample *sample, struct error *err)
{
    struct probe_context *context = test->context;
    const struct backend *backend = context->backend;
    struct held_stream *held = &test->held;

    struct work *work = observe(test, config, hold, sample, err);
    /* Read before the device is synchronised, or a wait that does nothing would pass. */
    if (!work ||
        (config->action != ACTION_DEVICE_SYNC && held_stream_read(held, context->stream, err) < 0))
        return -1;

    int64_t start = clock_now();
    if (backend->synchronize(err) < 0) /* bounded by the watchdog */
        return -1;
    sample->device_sync = clock_now() - start;
    sample->done_after_sync = future_is_done(work_future(work));
    if (held_stream_finish(held, work, err) < 0 ||
        backend->event_elapsed(held->start, held->end, &sample->sleep, err) < 0)
        return -1;
    return held_stream_judge(held, &sample->faults, err);
}

/* The vote after each attempt also lines the ranks up for the next. */
static int measure(struct work_wait_test *test, const struct wait_config *config,
                   struct wait_sample *sample, struct error *err)
{
    const struct backend *backend = test->context->backend;

    sample->sleep_cycles = json_integer(test->context->params, "sleep_cycles", 0);
    for (;;) {
        int64_t hold = backend->cycles_to_time(sample->sleep_cycles);

        sample->attempts++;
        backend->range_push(config->name);
        int result = attempt(test, config, hold, sample, err);
        backend->range_pop();
        if (result == 0)
            result = held_stream_repeat(&test->held, sample->overtaken, hold, err);
        if (result <= 0)
            return result;
        sample->sleep_cycles *= HELD_GROWTH;
    }
}

static void report(struct work_wait_test *test, const struct wait_config *config, int replicate,
                   int cycle, const struct wait_sample *sample)
{
    struct probe_context *context = test->context;
    cJSON *row = json_object();

    json_add_integer(row, "rank", context->world_rank);
    json_add_integer(row, "cycle", cycle);
    json_add_text(row, "action", wait_action_names[config->action]);
    json_add_integer(row, "blocking_wait", config->blocking);
    json_add_integer(row, "bytes", (int64_t)(test->held.call.count * sizeof(float)));
    json_add_integer(row, "sleep_cycles", sample->sleep_cycles);
    json_add_number(row, "sleep_gpu_us", to_microseconds(sample->sleep));
    json_add_number(row, "enqueue_host_us", to_microseconds(sample->enqueue));
    json_add_number(row, "query_host_us", to_microseconds(sample->query));
    json_add_number(row, "action_host_us", to_microseconds(sample->action));
    json_add_number(row, "device_sync_host_us", to_microseconds(sample->device_sync));
    json_add_integer(row, "completed_after_enqueue", sample->completed_after_enqueue);
    json_add_integer(row, "completed_after_action", sample->completed_after_action);
    json_add_integer(row, "future_done_after_enqueue", sample->done_after_enqueue);
    json_add_integer(row, "future_done_after_action", sample->done_after_action);
    json_add_integer(row, "future_done_after_sync", sample->done_after_sync);
    json_add_integer(row, "free_stream_before_dependent", sample->free_first);
    json_add_integer(row, "correct", !sample->faults.wrong);
    json_add_text(row, "config", config->name);
    json_add_integer(row, "replicate", replicate + 1);
    json_add_integer(row, "input_fenced", !sample->faults.unfenced);
    if (config->action != ACTION_DEVICE_SYNC)
        json_add_integer(row, "output_ordered", !sample->faults.unordered);
    json_add_integer(row, "attempts", sample->attempts);
    context->emit(context, "work_semantics_measurements", row);
}

static int set_up(struct work_wait_test *test, struct error *err)
{
    static const struct group_options blocking = {.blocking_wait = true};
    struct probe_context *context = test->context;
    const struct backend *backend = context->backend;
    struct group *world = pg_world(context->pg);
    size_t bytes = (size_t)json_integer(context->params, "bytes", 0);

    test->blocking_group = group_of_everyone(context->pg, &blocking);
    test->free_stream = backend->stream_create(false, err);
    test->free_event = backend->event_create(false, err);
    test->dependent_event = backend->event_create(false, err);
    if (!test->free_stream || !test->free_event || !test->dependent_event ||
        held_stream_open(&test->held, context, bytes, err) < 0 ||
        held_stream_warm_up(&test->held, world, err) < 0 ||
        held_stream_warm_up(&test->held, test->blocking_group, err) < 0)
        return -1;
    return group_host_barrier(world, err);
}

static enum probe_result work_wait_run(struct probe_context *context, struct error *err)
{
    struct work_wait_test test = {.context = context};
    int cycles = json_int(context->params, "cycles", 0);
    int total = WAIT_REPLICATES * WAIT_CONFIGS * cycles;

    if (set_up(&test, err) < 0)
        return PROBE_FAILED;
    for (int done = 0; done < total; done++) {
        int replicate = done / cycles / WAIT_CONFIGS;
        int turn = done / cycles % WAIT_CONFIGS;
        const struct wait_config *config =
            &wait_configs[replicate ? WAIT_CONFIGS - 1 - turn : turn];
        struct wait_sample sample = {0};

        board_phase(context->board, "%s", config->name);
        board_progress(context->board, done, total);
        if (measure(&test, config, &sample, err) < 0)
            return PROBE_FAILED;
        report(&test, config, replicate, done % cycles, &sample);
    }
    held_stream_close(&test.held);
    context->backend->event_destroy(test.free_event);
    context->backend->event_destroy(test.dependent_event);
    context->backend->stream_destroy(test.free_stream);
    return PROBE_DONE;
}

const struct probe work_wait_probe = {.name = "work-wait", .run = work_wait_run};
