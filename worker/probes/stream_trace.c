/* One held all-reduce between two barriers, seen by the backend's tracer: which streams the
 * kernels really ran on, and which runtime calls it took. */
#include "proto/plan/probes/stream_trace.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "worker/probes/held.h"
#include "worker/probes/probes.h"

enum {
    MAX_CALL_SPANS = 2000 /* on one rank's timeline; the counts and the kernels have no limit */
};

/* A kernel, a call, or an unbroken run of polling calls on one thread. */
struct span {
    bool is_kernel, polls;
    char *name;
    uint32_t lane;
    int64_t start, end, count;
};

struct kernels {
    int count;
    struct ranks streams;
};

struct tally {
    struct kernels library, spin;
    int64_t calls[TRACED_CALLS];
    struct span *spans;
    size_t span_count, call_spans;
};

static struct span *latest_call_on(struct tally *tally, uint32_t lane)
{
    for (size_t i = tally->span_count; i-- > 0;)
        if (!tally->spans[i].is_kernel && tally->spans[i].lane == lane)
            return &tally->spans[i];
    return NULL;
}

static void add_span(struct tally *tally, const struct trace_record *record)
{
    bool polls = !record->is_kernel && strstr(record->name, "Query");
    struct span *latest = polls ? latest_call_on(tally, record->lane) : NULL;
    int64_t end = record->start + record->elapsed;

    if (latest && latest->polls) {
        latest->end = MAX_OF(latest->end, end);
        latest->count++;
    } else if (record->is_kernel || tally->call_spans++ < MAX_CALL_SPANS) {
        *ARRAY_PUSH(tally->spans, tally->span_count) = (struct span){
            .is_kernel = record->is_kernel,
            .polls = polls,
            .name = xstrdup(record->name),
            .lane = record->lane,
            .start = record->start,
            .end = end,
            .count = 1,
        };
    }
}

static void count_record(void *arg, const struct trace_record *record)
{
    struct tally *tally = arg;

    add_span(tally, record);
    if (!record->is_kernel) {
        for (int i = 0; i < TRACED_CALLS; i++)
            tally->calls[i] += starts_with(record->name, traced_call_names[i]);
        return;
    }
    /* The library's kernel names differ between versions, and all of them start alike. */
    struct kernels *kind = strstr(record->name, "nccl")   ? &tally->library
                           : strstr(record->name, "spin") ? &tally->spin
                                                          : NULL;
    if (kind) {
        kind->count++;
        ranks_add(&kind->streams, (int)record->lane);
    }
}

static void free_tally(struct tally *tally)
{
    for (size_t i = 0; i < tally->span_count; i++)
        free(tally->spans[i].name);
    free(tally->spans);
    ranks_free(&tally->library.streams);
    ranks_free(&tally->spin.streams);
}

static void add_streams(cJSON *row, const char *column, const struct ranks *streams)
{
    struct buf text = {0};

    for (size_t i = 0; i < streams->count; i++)
        buf_printf(&text, "%s%d", i ? ";" : "", streams->at[i]);
    json_add_text(row, column, buf_text(&text));
    buf_free(&text);
}

static void report_streams(struct probe_context *context, const struct device_info *device,
                           const struct tally *tally, const struct held_faults *faults)
{
    cJSON *row = json_object();
    bool disjoint = true;

    for (size_t i = 0; i < tally->spin.streams.count; i++)
        disjoint &= ranks_find(&tally->library.streams, tally->spin.streams.at[i]) < 0;
    json_add_textf(row, "device", "%s (%d)", device->name, device->ordinal);
    json_add_integer(row, "nccl_kernel_count", tally->library.count);
    json_add_integer(row, "sleep_kernel_count", tally->spin.count);
    add_streams(row, "nccl_streams", &tally->library.streams);
    add_streams(row, "current_sleep_streams", &tally->spin.streams);
    json_add_integer(row, "streams_disjoint", disjoint);
    json_add_integer(row, "rank", context->world_rank);
    json_add_integer(row, "correct", !faults->wrong);
    context->emit(context, "stream_summary", row);
}

static void report_calls(struct probe_context *context, const struct tally *tally)
{
    for (int i = 0; i < TRACED_CALLS; i++) {
        cJSON *row = json_object();
        json_add_text(row, "api", traced_call_names[i]);
        json_add_integer(row, "calls", tally->calls[i]);
        json_add_integer(row, "rank", context->world_rank);
        context->emit(context, "cuda_api_calls", row);
    }
}

static void report_timeline(struct probe_context *context, const struct tally *tally,
                            int64_t origin)
{
    for (size_t i = 0; i < tally->span_count; i++) {
        const struct span *span = &tally->spans[i];
        cJSON *row = json_object();

        json_add_integer(row, "rank", context->world_rank);
        json_add_text(row, "kind", span->is_kernel ? "kernel" : "call");
        if (span->count > 1)
            json_add_textf(row, "name", "polling (%" PRId64 " queries)", span->count);
        else
            json_add_text(row, "name", span->name);
        json_add_integer(row, "lane", span->lane);
        json_add_number(row, "start_us", to_microseconds(span->start - origin));
        json_add_number(row, "duration_us", to_microseconds(span->end - span->start));
        context->emit(context, "trace", row);
    }
}

/* Times since the epoch lose their microseconds in a double, so the timeline starts with the UTC
 * day. The first rank to ask chooses it for all, in case midnight falls between them. */
static int agree_on_origin(struct probe_context *context, int64_t *origin, struct error *err)
{
    const int64_t day = SECONDS(86400);
    struct buf chosen = {0};
    char today[24];

    snprintf(today, sizeof today, "%" PRId64, clock_wall() / day);
    int result = store_client_compare_set(context->store, "trace/day", "", today, &chosen,
                                          clock_now() + context->timeout, err);
    *origin = strtoll(buf_text(&chosen), NULL, 10) * day;
    buf_free(&chosen);
    return result;
}

static int run_traced_cycle(struct held *held, struct held_faults *faults, struct error *err)
{
    struct probe_context *context = held->context;
    const struct backend *backend = context->backend;
    struct group *world = pg_world(context->pg);
    int64_t hold = backend->cycles_to_time(json_integer(context->params, "sleep_cycles", 0));

    if (group_barrier(world, context->stream, err) < 0 ||
        held_spin(held, hold, context->stream, err) < 0 || held_refill(held, err) < 0)
        return -1;
    struct work *work = group_enqueue(world, &held->call, context->stream, err);
    if (!work || work_wait(work, context->stream, err) < 0 ||
        backend->synchronize(err) < 0 || /* bounded by the watchdog */
        held_finish(held, work, err) < 0 || held_judge(held, faults, err) < 0 ||
        group_barrier(world, context->stream, err) < 0)
        return -1;
    return backend->synchronize(err);
}

/* 1 if every rank is tracing; 0, with the reason, if none is because one cannot. */
static int start_tracing(struct probe_context *context, struct error *err)
{
    const struct trace_ops *tracer = context->backend->tracer;
    struct tally unwanted = {0};
    struct error ignored;

    bool started = tracer->start(err) == 0;
    int agreed = group_host_agree(pg_world(context->pg), started ? NULL : err->text, err);
    if (started && agreed != 1) {
        tracer->stop(count_record, &unwanted, &ignored);
        free_tally(&unwanted);
    }
    return agreed;
}

static int trace(struct probe_context *context, struct held *held, struct error *err)
{
    const struct backend *backend = context->backend;
    struct device_info device;
    struct tally tally = {0};
    struct held_faults faults = {0};
    int64_t origin = 0;

    backend->range_push("traced cycle");
    int result = run_traced_cycle(held, &faults, err);
    backend->range_pop();
    if (result < 0 || backend->tracer->stop(count_record, &tally, err) < 0 ||
        backend->describe_device(context->device, &device, err) < 0 ||
        agree_on_origin(context, &origin, err) < 0) {
        result = -1;
    } else {
        report_streams(context, &device, &tally, &faults);
        report_calls(context, &tally);
        report_timeline(context, &tally, origin);
    }
    free_tally(&tally);
    return result;
}

static enum probe_result run(struct probe_context *context, struct error *err)
{
    struct group *world = pg_world(context->pg);
    struct held held;

    if (!context->backend->tracer) {
        error_set(err, "the %s backend has no CUPTI tracing", context->backend->name);
        return PROBE_SKIPPED;
    }
    /* The warm-up keeps the communicator's set-up out of the trace. */
    if (held_open(&held, context, (size_t)json_integer(context->params, "bytes", 0), err) < 0 ||
        held_warm_up(&held, world, err) < 0 || group_barrier(world, context->stream, err) < 0)
        return PROBE_FAILED;

    int tracing = start_tracing(context, err);
    if (tracing < 0 || (tracing && trace(context, &held, err) < 0))
        return PROBE_FAILED;
    held_close(&held);
    return tracing ? PROBE_DONE : PROBE_SKIPPED;
}

const struct probe stream_trace_probe = {.name = "stream-trace", .run = run};
