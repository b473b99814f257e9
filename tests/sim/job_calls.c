/* A simulated communicator has either collectives or transfers, so a collective's number is its
 * place plus 1. */
#include "tests/sim/job_calls.h"

#include "proto/board/reader.h"

enum {
    EARLIER_CALLS = 512, /* in a first trace */
};

struct placed_call {
    const struct job_op *op;
    struct job_record times;
};

static struct placed_call call_at(const struct job_calls *calls, int place)
{
    const struct job_timeline *timeline = calls->timeline;
    const struct job_rank *rank = &timeline->ranks[calls->rank];
    int each = timeline->programs[rank->stage].call_count[calls->slot], step = place / each;
    const struct job_program *program = job_timeline_program(timeline, calls->rank, step);
    int index = program->calls[calls->slot][place % each];
    struct placed_call call = {&program->ops[index], {JOB_NEVER, JOB_NEVER, JOB_NEVER}};
    if ((size_t)step < timeline->step_count)
        call.times = job_timeline_records(timeline, calls->rank, step)[index];
    /* An aborted kernel reports a normal end, and so do those behind it. */
    if (rank->aborted_at != JOB_NEVER && call.times.launched < rank->aborted_at) {
        call.times.start = MIN_OF(call.times.start, rank->aborted_at);
        call.times.end = MIN_OF(call.times.end, rank->aborted_at + 10);
    }
    return call;
}

static const struct job_group *group_of(const struct job_calls *calls)
{
    const struct job_timeline *timeline = calls->timeline;
    return &timeline->groups[timeline->ranks[calls->rank].streams[calls->slot].group];
}

static int own_index(const struct job_calls *calls)
{
    return (calls->rank - group_of(calls)->first) / group_of(calls)->stride;
}

static bool has_transfers(const struct job_calls *calls)
{
    return calls->slot >= SLOT_PIPELINE;
}

static struct call describe(const struct job_calls *calls, const struct job_op *op, int64_t number)
{
    int peer = has_transfers(calls) ? own_index(calls) + op->toward : 0;
    return (struct call){number, number, op->op, JOB_TYPE, op->count, peer};
}

/* The board keeps the latest odd multiple of each power of two. */
static void read_launches(struct job_calls *calls, job_time seen, struct communicator_use *use)
{
    struct call_mark marks[BOARD_MARKS];
    uint32_t levels = 0;
    for (struct placed_call call;
         (call = call_at(calls, calls->launched)).times.launched <= seen;) {
        uint32_t number = (uint32_t)++calls->launched;
        calls->bytes += call.op->count * JOB_TYPE_SIZE;
        calls->last_event = MAX_OF(calls->last_event, call.times.launched);
        if (has_transfers(calls)) {
            calls->peers |= call.op->toward > 0 ? 1 : 2;
            continue;
        }
        uint64_t signature = (uint64_t)call.op->count << 8 | call.op->op;
        calls->digest += (uint32_t)(job_random(number, signature) * 0x1p32);
        int level = __builtin_ctz(number | 1U << (BOARD_MARKS - 1));
        marks[level] = (struct call_mark){number, calls->digest};
        levels |= 1U << level;
    }
    while (levels && use->mark_count < MAX_REPORTED_MARKS) {
        int level = 31 - __builtin_clz(levels);
        use->marks[use->mark_count++] = marks[level];
        levels ^= 1U << level;
    }
}

static void read_ends(struct job_calls *calls, job_time seen, struct communicator_use *use)
{
    for (; calls->finished < calls->launched; calls->finished++) {
        struct placed_call call = call_at(calls, calls->finished);
        if (call.times.end > seen)
            break;
        calls->busy += MAX_OF(call.times.end - MAX_OF(call.times.start, calls->busy_until), 0);
        calls->busy_until = MAX_OF(calls->busy_until, call.times.end);
        struct quickest_call own = {call.op->op, call.op->count * JOB_TYPE_SIZE,
                                    MICROSECONDS(call.times.end - call.times.start)};
        if (own.op == OP_SEND)
            continue;
        if (own.bytes > use->quickest.bytes ||
            (own.bytes == use->quickest.bytes && own.time < use->quickest.time))
            use->quickest = own;
    }
    calls->last_event = MAX_OF(calls->last_event, calls->busy_until);
    for (calls->started = calls->finished; calls->started < calls->launched; calls->started++) {
        struct job_record times = call_at(calls, calls->started).times;
        if (times.start > seen)
            break;
        calls->last_event = MAX_OF(calls->last_event, times.end <= seen ? times.end : times.start);
    }
}

static void trace(const struct job_calls *calls, int from, int to, struct communicator_use *use)
{
    int64_t clock =
        (int64_t)(1e18 + 1e17 * job_random(calls->timeline->seed, (uint64_t)calls->rank));
    for (int place = MAX_OF(from, 0); place < to; place++) {
        struct placed_call call = call_at(calls, place);
        struct timed_call *timed = ARRAY_PUSH(use->trace, use->trace_count);
        timed->call = describe(calls, call.op, place + 1);
        if (place >= calls->finished)
            continue;
        timed->start = clock + MICROSECONDS(call.times.start);
        timed->duration = MICROSECONDS(call.times.end - call.times.start);
        timed->delay = MICROSECONDS(call.times.start - call.times.launched);
    }
}

void job_calls_read(struct job_calls *calls, job_time seen, struct communicator_use *use)
{
    int reported = calls->finished;
    read_launches(calls, seen, use);
    read_ends(calls, seen, use);
    use->size = group_of(calls)->size;
    use->rank = own_index(calls);
    use->closed = calls->timeline->ranks[calls->rank].aborted_at < seen;
    use->bytes = calls->bytes;
    use->busy = MICROSECONDS(calls->busy);
    if (has_transfers(calls)) {
        use->transfers = calls->launched;
        use->peers = __builtin_popcount((unsigned)calls->peers);
        return;
    }
    use->collectives = calls->launched;
    use->started = calls->started;
    if (calls->recalls)
        trace(calls, calls->launched - MAX_TRACED_CALLS, calls->launched, use);
    else if (calls->traces)
        trace(calls, reported - (calls->has_traced ? 0 : EARLIER_CALLS), calls->finished, use);
    calls->has_traced = calls->traces;
    calls->recalls = false;
}

job_time job_calls_next_event(const struct job_calls *calls)
{
    job_time launch = call_at(calls, calls->launched).times.launched;
    job_time start = call_at(calls, calls->started).times.start;
    job_time end = call_at(calls, calls->finished).times.end;
    return MIN_OF(launch, MIN_OF(start, end));
}

static bool continues(const struct call *series, const struct call *next)
{
    return series->through + 1 == next->number && series->queued == next->queued &&
           series->op == next->op && series->count == next->count && series->peer == next->peer;
}

static void list_pending(struct group_state *group, struct call call)
{
    if (group->pending_count >= BOARD_OLDEST_LISTED &&
        continues(&group->pending[group->pending_count - 1], &call))
        group->pending[group->pending_count - 1].through = call.number;
    else if (group->pending_count < BOARD_PENDING_LISTED)
        *ARRAY_PUSH(group->pending, group->pending_count) = call;
}

static int64_t number_transfer(struct group_state *group, const struct call *call)
{
    struct peer_calls *peer = group->peers;
    while (peer < group->peers + group->peer_count && peer->peer != call->peer)
        peer++;
    if (peer == group->peers + group->peer_count)
        peer = ARRAY_PUSH(group->peers, group->peer_count);
    peer->peer = call->peer;
    return call->op == OP_SEND ? ++peer->sends : ++peer->receives;
}

/* Every step has the same transfers, so the first stands for all that are over. */
static void list_transfers(const struct job_calls *calls, job_time seen, struct group_state *group)
{
    const struct job_timeline *timeline = calls->timeline;
    int each = timeline->programs[timeline->ranks[calls->rank].stage].call_count[calls->slot];
    int steps = calls->finished / each;
    for (int place = 0; steps && place < each; place++) {
        struct call call = describe(calls, call_at(calls, place).op, 0);
        number_transfer(group, &call);
    }
    for (size_t i = 0; i < group->peer_count; i++) {
        group->peers[i].sends *= steps;
        group->peers[i].receives *= steps;
    }
    for (int place = steps * each; place < calls->launched; place++) {
        struct placed_call placed = call_at(calls, place);
        struct call call = describe(calls, placed.op, 0);
        call.number = call.through = number_transfer(group, &call);
        call.queued = placed.times.start > seen;
        if (placed.times.end > seen)
            list_pending(group, call);
    }
}

static void list_collectives(const struct job_calls *calls, struct group_state *group)
{
    group->completed = calls->finished;
    group->queued = calls->launched - calls->started;
    if (calls->launched)
        group->enqueued = describe(calls, call_at(calls, calls->launched - 1).op, calls->launched);
    for (int place = calls->finished; place < calls->launched; place++) {
        struct call call = describe(calls, call_at(calls, place).op, place + 1);
        call.queued = place >= calls->started;
        list_pending(group, call);
    }
    for (int place = calls->finished - 1; place >= 0; place--) {
        struct call call = describe(calls, call_at(calls, place).op, place + 1);
        if (group->finished_count && continues(&call, &group->finished[group->finished_count - 1]))
            group->finished[group->finished_count - 1].number = call.number;
        else if (group->finished_count < BOARD_NEWEST_LISTED)
            *ARRAY_PUSH(group->finished, group->finished_count) = call;
        else
            break;
    }
}

static void mark_latest(const struct job_calls *calls, struct communicator_use *use)
{
    for (size_t i = 0; i < use->mark_count; i++)
        if (use->marks[i].number == calls->launched)
            return;
    use->mark_count += use->mark_count < MAX_REPORTED_MARKS;
    use->marks[use->mark_count - 1] = (struct call_mark){calls->launched, calls->digest};
}

void job_calls_list(const struct job_calls *calls, job_time seen, struct communicator_use *use,
                    struct group_state *group)
{
    group->size = use->size;
    group->rank = use->rank;
    if (has_transfers(calls)) {
        list_transfers(calls, seen, group);
        return;
    }
    list_collectives(calls, group);
    if (calls->launched)
        mark_latest(calls, use);
}
