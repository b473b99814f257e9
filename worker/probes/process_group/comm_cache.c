/* When communicators are created: three groups with the same members, each used a few times. */
#include "proto/plan/probes/comm_cache.h"

#include "proto/util/clock.h"
#include "worker/probes/probes.h"
#include "worker/probes/process_group/held_stream.h"

struct comm_cache_test {
    struct probe_context *context;
    struct held_stream held;
    struct group *groups[CACHE_GROUPS];
    unsigned earlier_creations; /* by earlier steps in this process */
};

static int run_cycle(struct comm_cache_test *test, enum cache_group which, int cycle,
                     struct error *err)
{
    struct probe_context *context = test->context;
    const struct backend *backend = context->backend;
    struct group *group = test->groups[which];
    struct held_stream *held = &test->held;
    struct held_stream_faults faults = {0};
    struct cache_entry entry;

    if (held_stream_refill(held, err) < 0 || group_drain(group, context->stream, err) < 0)
        return -1;

    unsigned before = backend->comm_creations();
    backend->range_push(cache_group_names[which]);
    int64_t start = clock_now();
    struct work *work = group_enqueue(group, &held->call, context->stream, err);
    int64_t enqueued = clock_now();
    int result = work ? work_wait(work, context->stream, err) : -1;
    int64_t waited = clock_now();
    if (result == 0)
        result = backend->synchronize(err); /* bounded by the watchdog */
    int64_t synchronized = clock_now();
    backend->range_pop();
    if (result < 0 || held_stream_finish(held, work, err) < 0 ||
        held_stream_judge(held, &faults, err) < 0)
        return -1;
    unsigned after = backend->comm_creations();

    int priority = 0;
    if (group_lookup(group, &held->call, &entry))
        priority = backend->stream_priority(entry.stream);

    cJSON *row = json_object();
    json_add_integer(row, "rank", context->world_rank);
    json_add_text(row, "pg", cache_group_names[which]);
    json_add_integer(row, "high_priority", priority < 0);
    json_add_integer(row, "cycle", cycle);
    json_add_integer(row, "first_use", after > before);
    json_add_number(row, "enqueue_us", to_microseconds(enqueued - start));
    json_add_number(row, "wait_us", to_microseconds(waited - enqueued));
    json_add_number(row, "device_sync_us", to_microseconds(synchronized - waited));
    json_add_integer(row, "correct", !faults.wrong);
    json_add_integer(row, "creations_before", before - test->earlier_creations);
    json_add_integer(row, "creations_after", after - test->earlier_creations);
    json_add_integer(row, "stream_priority", priority);
    json_add_integer(row, "includes_startup", before == 0 && after > 0);
    context->emit(context, "communicator_cache_runtime", row);
    return 0;
}

static void make_groups(struct pg *pg, struct group *groups[CACHE_GROUPS])
{
    static const struct group_options urgent = {.high_priority = true};

    groups[CACHE_WORLD] = pg_world(pg);
    groups[CACHE_STANDARD] = group_of_everyone(pg, NULL);
    groups[CACHE_HIGH_PRIORITY] = group_of_everyone(pg, &urgent);
}

static enum probe_result comm_cache_run(struct probe_context *context, struct error *err)
{
    struct comm_cache_test test = {
        .context = context,
        .earlier_creations = context->backend->comm_creations(),
    };
    int cycles = json_int(context->params, "cycles", 0);
    int first = name_index(cache_group_names, json_text(context->params, "first", "world"));
    size_t bytes = (size_t)json_integer(context->params, "bytes", 0);

    make_groups(context->pg, test.groups);
    if (held_stream_open(&test.held, context, bytes, err) < 0)
        return PROBE_FAILED;
    for (int done = 0; done < CACHE_GROUPS * cycles; done++) {
        board_progress(context->board, done, (int64_t)CACHE_GROUPS * cycles);
        if (run_cycle(&test, (first + done / cycles) % CACHE_GROUPS, done % cycles, err) < 0)
            return PROBE_FAILED;
    }
    held_stream_close(&test.held);
    return PROBE_DONE;
}

const struct probe comm_cache_probe = {.name = "comm-cache", .run = comm_cache_run};
