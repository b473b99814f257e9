/* One held all-reduce between two barriers, seen by the backend's tracer: which streams the
 * kernels really ran on, and which runtime calls it took. */
#include "proto/plan/probes/stream_trace.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "worker/probes/probes.h"
#include "worker/probes/process_group/held_stream.h"

enum {
    MAX_CALL_SPANS = 2000 /* on one rank's timeline; the counts and the kernels have no limit */
};

/* A kernel, a call, or an unbroken run of polling calls on one thread. */
struct trace_span {
    bool is_kernel, polls;
    char *name;
    uint32_t lane;
    int64_t start, end, count;
};

struct kernel_counts {
    int count;
    struct ranks streams;
};

struct trace_summary {
    struct kernel_counts library, spin;
    int64_t calls[TRACED_CALLS];
    struct trace_span *spans;
    size_t span_count, call_spans;
    size_t overflow; /* the index of the span that stands for the calls beyond the limit */
};

static struct trace_span *latest_call_on(struct trace_summary *summary, uint32_t lane)
{
    for (size_t i = summary->span_count; i-- > 0;)
        if (!summary->spans[i].is_kernel && summary->spans[i].lane == lane)
            return &summary->spans[i];
    return NULL;
}

static void push_span(struct trace_summary *summary, const struct trace_record *record,
                      const char *name, bool polls)
{
    *ARRAY_PUSH(summary->spans, summary->span_count) = (struct trace_span){
        .is_kernel = record->is_kernel,
        .polls = polls,
        .name = xstrdup(name),
        .lane = record->lane,
        .start = record->start,
        .end = record->start + record->elapsed,
        .count = 1,
    };
}

static void extend_span(struct trace_span *span, const struct trace_record *record)
{
    span->end = MAX_OF(span->end, record->start + record->elapsed);
    span->count++;
}

static void add_span(struct trace_summary *summary, const struct trace_record *record)
{
    bool polls = !record->is_kernel && strstr(record->name, "Query");
    struct trace_span *latest = polls ? latest_call_on(summary, record->lane) : NULL;

    if (!record->is_kernel && summary->overflow > 0) {
        extend_span(&summary->spans[summary->overflow], record);
    } else if (latest && latest->polls) {
        extend_span(latest, record);
    } else if (record->is_kernel || summary->call_spans++ < MAX_CALL_SPANS) {
        push_span(summary, record, record->name, polls);
    } else {
        summary->overflow = summary->span_count;
        push_span(summary, record, record->name, false);
    }
}

static void count_record(void *arg, const struct trace_record *record)
{
    struct trace_summary *summary = arg;

    add_span(summary, record);
    if (!record->is_kernel) {
        for (int i = 0; i < TRACED_CALLS; i++)
            summary->calls[i] += starts_with(record->name, traced_call_names[i]);
        return;
    }
    /* The library's kernel names differ between versions, and all of them start alike. */
    struct kernel_counts *kind = strstr(record->name, "nccl")   ? &summary->library
                                 : strstr(record->name, "spin") ? &summary->spin
                                                                : NULL;
    if (kind) {
        kind->count++;
        ranks_add(&kind->streams, (int)record->lane);
    }
}

static void free_summary(struct trace_summary *summary)
{
    for (size_t i = 0; i < summary->span_count; i++)
        free(summary->spans[i].name);
    free(summary->spans);
    ranks_free(&summary->library.streams);
    ranks_free(&summary->spin.streams);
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
                           const struct trace_summary *summary,
                           const struct held_stream_faults *faults)
{
    cJSON *row = json_object();
    bool disjoint = true;

    for (size_t i = 0; i < summary->spin.streams.count; i++)
        disjoint &= ranks_find(&summary->library.streams, summary->spin.streams.at[i]) < 0;
    json_add_textf(row, "device", "%s (%d)", device->name, device->ordinal);
    json_add_integer(row, "nccl_kernel_count", summary->library.count);
    json_add_integer(row, "sleep_kernel_count", summary->spin.count);
    add_streams(row, "nccl_streams", &summary->library.streams);
    add_streams(row, "current_sleep_streams", &summary->spin.streams);
    json_add_integer(row, "streams_disjoint", disjoint);
    json_add_integer(row, "rank", context->world_rank);
    json_add_integer(row, "correct", !faults->wrong);
    context->emit(context, "stream_summary", row);
}

static void report_calls(struct probe_context *context, const struct trace_summary *summary)
{
    for (int i = 0; i < TRACED_CALLS; i++) {
        cJSON *row = json_object();
        json_add_text(row, "api", traced_call_names[i]);
        json_add_integer(row, "calls", summary->calls[i]);
        json_add_integer(row, "rank", context->world_rank);
        context->emit(context, "cuda_api_calls", row);
    }
}

static void report_timeline(struct probe_context *context, const struct trace_summary *summary,
                            int64_t origin)
{
    for (size_t i = 0; i < summary->span_count; i++) {
        const struct trace_span *span = &summary->spans[i];
        cJSON *row = json_object();

        json_add_integer(row, "rank", context->world_rank);
        json_add_text(row, "kind", span->is_kernel ? "kernel" : "call");
        if (summary->overflow > 0 && span == &summary->spans[summary->overflow])
            json_add_textf(row, "name", "%" PRId64 " more calls, not drawn", span->count);
        else if (span->count > 1)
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

static int run_traced_cycle(struct held_stream *held, struct held_stream_faults *faults,
                            struct error *err)
{
    struct probe_context *context = held->context;
    const struct backend *backend = context->backend;
    struct group *world = pg_world(context->pg);
    int64_t hold = backend->cycles_to_time(json_integer(context->params, "sleep_cycles", 0));

    if (group_barrier(world, context->stream, err) < 0 ||
        held_stream_spin(held, hold, context->stream, err) < 0 || held_stream_refill(held, err) < 0)
        return -1;
    struct work *work = group_enqueue(world, &held->call, context->stream, err);
    if (!work || work_wait(work, context->stream, err) < 0 ||
        backend->synchronize(err) < 0 || /* bounded by the watchdog */
        held_stream_finish(held, work, err) < 0 || held_stream_judge(held, faults, err) < 0 ||
        group_barrier(world, context->stream, err) < 0)
        return -1;
    return backend->synchronize(err);
}

/* 1 if every rank is tracing; 0, with the reason, if none is because one cannot. */
static int start_tracing(struct probe_context *context, struct error *err)
{
    const struct trace_ops *tracer = context->backend->tracer;
    struct trace_summary unwanted = {0};
    struct error ignored;

    enum board_activity before = board_set_activity(context->board, BOARD_STARTING);
    bool started = tracer->start(err) == 0;
    board_set_activity(context->board, before);
    int agreed = group_host_agree(pg_world(context->pg), started ? NULL : err->text, err);
    if (started && agreed != 1) {
        tracer->stop(count_record, &unwanted, &ignored);
        free_summary(&unwanted);
    }
    return agreed;
}

static int trace(struct probe_context *context, struct held_stream *held, struct error *err)
{
    const struct backend *backend = context->backend;
    struct device_info device;
    struct trace_summary summary = {0};
    struct held_stream_faults faults = {0};
    int64_t origin = 0;

    backend->range_push("traced cycle");
    int result = run_traced_cycle(held, &faults, err);
    backend->range_pop();
    if (result < 0 || backend->tracer->stop(count_record, &summary, err) < 0 ||
        backend->describe_device(context->device, &device, err) < 0 ||
        agree_on_origin(context, &origin, err) < 0) {
        result = -1;
    } else {
        report_streams(context, &device, &summary, &faults);
        report_calls(context, &summary);
        report_timeline(context, &summary, origin);
    }
    free_summary(&summary);
    return result;
}

static enum probe_result stream_trace_run(struct probe_context *context, struct error *err)
{
    struct group *world = pg_world(context->pg);
    struct held_stream held;

    if (!context->backend->tracer) {
        error_set(err, "the %s backend has no CUPTI tracing", context->backend->name);
        return PROBE_SKIPPED;
    }
    /* The warm-up keeps the communicator's set-up out of the trace. */
    if (held_stream_open(&held, context, (size_t)json_integer(context->params, "bytes", 0), err) <
            0 ||
        held_stream_warm_up(&held, world, err) < 0 ||
        group_barrier(world, context->stream, err) < 0)
        return PROBE_FAILED;

    int tracing = start_tracing(context, err);
    if (tracing < 0 || (tracing && trace(context, &held, err) < 0))
        return PROBE_FAILED;
    held_stream_close(&held);
    return tracing ? PROBE_DONE : PROBE_SKIPPED;
}

const struct probe stream_trace_probe = {.name = "stream-trace", .run = stream_trace_run};
