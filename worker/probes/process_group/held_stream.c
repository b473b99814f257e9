#include "worker/probes/process_group/held_stream.h"

#include "proto/util/clock.h"

/* A host that is still late after a hold this long is blocked, not busy. */
static const int64_t long_enough = SECONDS(1);

static int drain(const struct held_stream *held, struct error *err)
{
    return group_drain(pg_world(held->context->pg), held->context->stream, err);
}

static struct pattern pattern_of(const struct held_stream *held, int rank, uint64_t round)
{
    return (struct pattern){
        .type = held->call.type,
        .reduction = held->call.reduction,
        .size = held->context->size,
        .rank = rank,
        .iteration = round,
    };
}

int held_stream_open(struct held_stream *held, struct probe_context *context, size_t bytes,
                     struct error *err)
{
    const struct backend *backend = context->backend;

    *held = (struct held_stream){
        .context = context,
        .call = {.op = OP_ALL_REDUCE,
                 .count = bytes / sizeof(float),
                 .type = TYPE_FLOAT,
                 .reduction = REDUCE_SUM},
    };
    held->call.send = held->input = backend->allocate(bytes, false, err);
    held->call.recv = held->input ? backend->allocate(bytes, false, err) : NULL;
    held->found = held->call.recv ? backend->allocate(sizeof *held->found, false, err) : NULL;
    held->start = held->found ? backend->event_create(true, err) : NULL;
    held->end = held->start ? backend->event_create(true, err) : NULL;
    if (!held->end || backend->set(held->call.recv, 0, bytes, context->stream, err) < 0 ||
        backend->set(held->found, 0, sizeof *held->found, context->stream, err) < 0 ||
        held_stream_refill(held, err) < 0)
        return -1;
    return drain(held, err);
}

void held_stream_close(struct held_stream *held)
{
    const struct backend *backend = held->context->backend;

    backend->event_destroy(held->start);
    backend->event_destroy(held->end);
    backend->release(held->found);
    backend->release(held->call.recv);
    backend->release(held->input);
}

int held_stream_spin(struct held_stream *held, int64_t duration, struct stream *stream,
                     struct error *err)
{
    const struct backend *backend = held->context->backend;

    if (backend->event_record(held->start, stream, err) < 0 ||
        backend->spin(duration, stream, err) < 0)
        return -1;
    return backend->event_record(held->end, stream, err);
}

bool held_stream_is_spinning(const struct held_stream *held)
{
    struct error sticky;
    return held->context->backend->event_query(held->end, &sticky) == READY_NOT_YET;
}

int held_stream_refill(struct held_stream *held, struct error *err)
{
    const struct probe_context *context = held->context;
    struct pattern pattern = pattern_of(held, context->rank, ++held->round);

    return context->backend->fill(held->input, held->call.count, &pattern, context->stream, err);
}

static int compare(struct held_stream *held, int rank, uint64_t round, struct stream *stream,
                   struct error *err)
{
    struct pattern expected = pattern_of(held, rank, round);

    return held->context->backend->verify(held->call.recv, held->call.count, &expected, held->found,
                                          stream, err);
}

int held_stream_read(struct held_stream *held, struct stream *stream, struct error *err)
{
    held->read_early = true;
    return compare(held, PATTERN_REDUCED, held->round, stream, err);
}

int held_stream_finish(struct held_stream *held, struct work *work, struct error *err)
{
    int64_t deadline = clock_now() + held->context->timeout;

    while (!work_is_completed(work)) {
        if (clock_now() > deadline)
            return error_coded(err, ERROR_TIMEOUT, "timed out waiting for a Work to end");
        held->context->backend->pause();
    }
    int result = work_check(work, err);
    work_release(work);
    return result < 0 ? -1 : drain(held, err);
}

/* Takes what the comparisons so far have found, and clears it. */
static int collect(struct held_stream *held, struct mismatches *found, struct error *err)
{
    const struct backend *backend = held->context->backend;
    struct stream *stream = held->context->stream;

    if (drain(held, err) < 0 || backend->copy(found, held->found, sizeof *found, stream, err) < 0 ||
        backend->set(held->found, 0, sizeof *found, stream, err) < 0)
        return -1;
    return backend->stream_synchronize(stream, err);
}

int held_stream_compare(struct held_stream *held, int rank, uint64_t round,
                        struct mismatches *found, struct error *err)
{
    if (compare(held, rank, round, held->context->stream, err) < 0)
        return -1;
    return collect(held, found, err);
}

int held_stream_judge(struct held_stream *held, struct held_stream_faults *faults,
                      struct error *err)
{
    bool read_early = held->read_early;
    struct mismatches fresh;
    struct mismatches stale;

    held->read_early = false;
    if (read_early && collect(held, &fresh, err) < 0)
        return -1;
    if (read_early && fresh.count == 0)
        return 0;

    if (held_stream_compare(held, PATTERN_REDUCED, held->round, &fresh, err) < 0)
        return -1;
    if (fresh.count == 0) {
        faults->unordered |= read_early;
        return 0;
    }

    faults->wrong = true;
    if (held_stream_compare(held, PATTERN_REDUCED, held->round - 1, &stale, err) < 0)
        return -1;
    if (stale.count < fresh.count)
        faults->unfenced = true;
    else
        probe_report_wrong(held->context, &held->call, &fresh, NULL);
    return 0;
}

int held_stream_warm_up(struct held_stream *held, struct group *group, struct error *err)
{
    struct mismatches found;

    if (held_stream_refill(held, err) < 0 || drain(held, err) < 0)
        return -1;
    struct work *work = group_enqueue(group, &held->call, held->context->stream, err);
    if (!work || held_stream_finish(held, work, err) < 0 ||
        held_stream_compare(held, PATTERN_REDUCED, held->round, &found, err) < 0)
        return -1;
    if (found.count)
        probe_report_wrong(held->context, &held->call, &found, NULL);
    return 0;
}

int held_stream_repeat(struct held_stream *held, bool overtaken, int64_t duration,
                       struct error *err)
{
    /* The longer hold must leave room within the time that the task may go without progress. */
    int64_t longest = MIN_OF(long_enough, held->context->task_timeout / HELD_GROWTH / 2);

    held->always_overtaken |= overtaken && duration >= longest;
    int agreed = group_host_agree(pg_world(held->context->pg),
                                  overtaken && !held->always_overtaken ? "overtaken" : NULL, err);
    return agreed < 0 ? -1 : !agreed;
}
