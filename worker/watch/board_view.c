/* A communicator is given to one of the process's ranks when it is first seen, and stays there. It
 * goes to the rank that has its GPU. Where no GPU is known it goes to the first rank that is not a
 * member of it yet, so only a second membership makes a second rank.
 *
 * A trace that grows too long for a report is thinned by the calls' numbers and not by time, so
 * that every host keeps the same calls. They are kept in blocks, since the gap between one call and
 * the next says as much as its duration. */
#include "worker/watch/board_view.h"

#include <stdlib.h>

#include "worker/agent/board_state.h"

#define CLOSED_SHOWN_FOR SECONDS(10)
/* Longer than members are apart in a call, and too short for clocks to drift. */
#define EARLY_CALLS_KEPT SECONDS(5)
#define LONGEST_TIME SECONDS(100000000)
#define MOST_BYTES INT64_C(1000000000000000000)

enum {
    TRACE_BLOCK = 64,
    NO_RANK = -1,
};

struct followed_trace {
    bool ordered, begun, recall;
    uint64_t place;
    int64_t stride; /* in blocks */
    struct timed_call *calls;
    size_t count;
};

struct viewed_communicator {
    uint64_t opened;
    char name[COMMUNICATOR_NAME_SIZE];
    int owner; /* NO_RANK if it is left out */
    bool closed;
    int64_t closed_at;
    uint64_t marked, timed_place; /* how far the last report went */
    struct followed_trace trace;
    bool has_early_calls, early_calls_dominate;
    struct hidden_wait hidden;
};

struct viewed_rank {
    struct board_device device;
    int size, rank; /* in its first communicator */
    int64_t moved_at;
};

struct board_view {
    const struct board *board;
    uint64_t progress[BOARD_GROUPS];
    struct viewed_communicator *slots[BOARD_GROUPS];
    struct viewed_rank ranks[MAX_PROCESS_RANKS];
    size_t rank_count;
};

/* Too large for the stack. Only one thread reads boards. */
static struct board_timed_call ring[BOARD_RECORDS];

struct board_view *board_view_create(const struct board *board, int64_t now)
{
    struct board_view *view = xcalloc(1, sizeof *view);
    view->board = board;
    view->ranks[0].moved_at = now;
    return view;
}

static void forget_slot(struct board_view *view, int slot)
{
    if (view->slots[slot])
        free(view->slots[slot]->trace.calls);
    free(view->slots[slot]);
    view->slots[slot] = NULL;
}

void board_view_destroy(struct board_view *view)
{
    if (!view)
        return;
    for (int slot = 0; slot < BOARD_GROUPS; slot++)
        forget_slot(view, slot);
    board_detach(view->board);
    free(view);
}

struct board_process board_view_process(const struct board_view *view)
{
    return board_read_process(view->board);
}

size_t board_view_rank_count(const struct board_view *view)
{
    return MAX_OF(view->rank_count, 1);
}

int64_t board_view_moved_at(const struct board_view *view, size_t index)
{
    return view->ranks[index].moved_at;
}

static bool is_known(const struct board_device *device)
{
    return *device->pci || *device->uuid;
}

static bool may_be_same(const struct board_device *a, const struct board_device *b)
{
    return !is_known(a) || !is_known(b) || (streq(a->pci, b->pci) && streq(a->uuid, b->uuid));
}

static bool is_member(const struct board_view *view, int index, const char *name)
{
    for (int slot = 0; slot < BOARD_GROUPS; slot++) {
        const struct viewed_communicator *other = view->slots[slot];
        if (other && other->owner == index && !other->closed && streq(other->name, name))
            return true;
    }
    return false;
}

static int choose_owner(struct board_view *view, const struct board_group_snapshot *group)
{
    int best = NO_RANK, best_score = -1;
    for (int index = 0; index < (int)view->rank_count; index++) {
        const struct viewed_rank *rank = &view->ranks[index];
        int score = 2 * (is_known(&rank->device) && is_known(&group->device)) +
                    (rank->size == group->size && rank->rank == group->rank);
        if (score > best_score && may_be_same(&rank->device, &group->device) &&
            !is_member(view, index, group->name)) {
            best = index;
            best_score = score;
        }
    }
    if (best == NO_RANK && view->rank_count < MAX_PROCESS_RANKS) {
        best = (int)view->rank_count++;
        view->ranks[best] = (struct viewed_rank){.size = group->size, .rank = group->rank};
    }
    if (best != NO_RANK && is_known(&group->device))
        view->ranks[best].device = group->device;
    return best;
}

static void look_at_slot(struct board_view *view, int slot, int64_t now)
{
    struct board_group_snapshot group;
    if (!board_read_communicator(view->board, slot, &group)) {
        forget_slot(view, slot);
        view->ranks[0].moved_at = now; /* in one that has no name yet */
        return;
    }
    if (view->slots[slot] && view->slots[slot]->opened != group.opened)
        forget_slot(view, slot);
    struct viewed_communicator *followed = view->slots[slot];
    if (!followed) {
        followed = xcalloc(1, sizeof *followed);
        followed->opened = group.opened;
        text_copy(followed->name, sizeof followed->name, group.name);
        followed->owner = group.size == 1 ? NO_RANK : choose_owner(view, &group);
        view->slots[slot] = followed;
    }
    if (group.closed && !followed->closed)
        followed->closed_at = now;
    followed->closed = group.closed;
    if (followed->owner != NO_RANK)
        view->ranks[followed->owner].moved_at = now;
}

static int64_t clamp(int64_t value, int64_t most)
{
    return CLAMP(value, 0, most);
}

static bool is_kept(const struct followed_trace *trace, const struct timed_call *call)
{
    return call->call.number / TRACE_BLOCK % trace->stride == 0;
}

/* It ends, because numbers only rise and so few are in block 0. */
static void thin(struct followed_trace *trace)
{
    while (trace->count > MAX_TRACE_IN_REPORT) {
        size_t kept = 0;
        trace->stride *= 2;
        for (size_t i = 0; i < trace->count; i++)
            if (is_kept(trace, &trace->calls[i]))
                trace->calls[kept++] = trace->calls[i];
        trace->count = kept;
    }
}

static void add_to_trace(struct followed_trace *trace, size_t count)
{
    for (const struct board_timed_call *at = ring; at < ring + count; at++) {
        struct timed_call call = {board_state_call(at->number, &at->call), at->start,
                                  at->ends_early ? 0 : clamp(at->duration, LONGEST_TIME),
                                  clamp(at->delay, LONGEST_TIME), at->replayed};
        int64_t last = trace->count ? trace->calls[trace->count - 1].call.number : 0;
        if (!call_is_transfer(&call.call) && call.call.number > last && is_kept(trace, &call))
            *ARRAY_PUSH(trace->calls, trace->count) = call;
    }
}

static void empty_trace(struct followed_trace *trace)
{
    free(trace->calls);
    trace->calls = NULL;
    trace->count = 0;
    trace->stride = 1;
}

static void gather_trace(const struct board_view *view, int slot)
{
    struct followed_trace *trace = &view->slots[slot]->trace;
    trace->begun &= trace->ordered;
    if (!trace->begun)
        return;
    add_to_trace(trace, board_read_calls(view->board, slot, &trace->place, false, ring));
    thin(trace);
}

void board_view_poll(struct board_view *view, int64_t now)
{
    for (int slot = 0; slot < BOARD_GROUPS; slot++) {
        uint64_t progress = board_communicator_progress(view->board, slot);
        if (progress != view->progress[slot])
            look_at_slot(view, slot, now);
        view->progress[slot] = progress;
        if (view->slots[slot])
            gather_trace(view, slot);
    }
}

void board_view_clear_order(struct board_view *view)
{
    for (int slot = 0; slot < BOARD_GROUPS; slot++)
        if (view->slots[slot])
            view->slots[slot]->trace.ordered = false;
}

void board_view_order(struct board_view *view, size_t index, const char *communicator, bool recall)
{
    for (int slot = 0; slot < BOARD_GROUPS; slot++) {
        struct viewed_communicator *followed = view->slots[slot];
        if (!followed || followed->owner != (int)index || !streq(followed->name, communicator))
            continue;
        followed->trace.recall |= recall;
        followed->trace.ordered |= !recall;
    }
}

static void read_latest(const struct board_view *view, int slot)
{
    struct followed_trace *trace = &view->slots[slot]->trace;
    uint64_t place = 0;
    empty_trace(trace);
    add_to_trace(trace, board_read_calls(view->board, slot, &place, trace->recall, ring));
    if (trace->recall)
        return;
    trace->place = place;
    trace->begun = true;
    if (trace->count > MAX_TRACE_IN_REPORT) {
        memmove(trace->calls, trace->calls + trace->count - MAX_TRACE_IN_REPORT,
                MAX_TRACE_IN_REPORT * sizeof *trace->calls);
        trace->count = MAX_TRACE_IN_REPORT;
    }
}

static void take_trace(const struct board_view *view, int slot, struct communicator_use *use)
{
    struct followed_trace *trace = &view->slots[slot]->trace;
    if (trace->recall || (trace->ordered && !trace->begun))
        read_latest(view, slot);
    if (trace->recall || trace->ordered) {
        use->trace = trace->calls;
        use->trace_count = trace->count;
        trace->calls = NULL;
    }
    trace->recall = false;
    empty_trace(trace);
}

static void take_marks(struct viewed_communicator *followed,
                       const struct board_group_snapshot *group, bool with_latest,
                       struct communicator_use *use)
{
    const struct board_mark *latest = NULL, *chosen[MAX_REPORTED_MARKS], *at;
    size_t count = 0;
    for (at = group->marks; at < group->marks + group->mark_count; at++)
        if (!latest || at->number > latest->number)
            latest = at;
    if (!latest)
        return;
    if (with_latest)
        chosen[count++] = latest;
    for (at = group->marks; at < group->marks + group->mark_count; at++)
        if (count < MAX_REPORTED_MARKS && at->number > followed->marked &&
            !(with_latest && at == latest))
            chosen[count++] = at;
    for (size_t i = 0; i < count; i++)
        use->marks[use->mark_count++] =
            (struct call_mark){clamp((int64_t)chosen[i]->number, UNNUMBERED), chosen[i]->digest};
    followed->marked = latest->number;
}

/* A send may end before its receive begins, so only a receive times a transfer. */
static void take_quickest(const struct board_view *view, int slot, struct communicator_use *use)
{
    size_t count =
        board_read_calls(view->board, slot, &view->slots[slot]->timed_place, false, ring);
    struct quickest_call *best = &use->quickest;
    double bytes[2] = {0};
    for (const struct board_timed_call *at = ring; at < ring + count; at++) {
        struct call call = board_state_call(at->number, &at->call);
        bool counts = use->collectives ? !call_is_transfer(&call) : call.op == OP_RECV;
        if (!counts || call.op == UNKNOWN_INDEX || at->duration <= 0)
            continue;
        bytes[at->ends_early] += call_bytes(&call);
        if (at->ends_early)
            continue;
        int64_t size = call.type == UNKNOWN_INDEX ? 1 : (int64_t)data_type_size(call.type);
        struct quickest_call next = {call.op, call.count * size, clamp(at->duration, LONGEST_TIME)};
        if (!best->time || next.bytes > best->bytes ||
            (next.bytes == best->bytes && next.time < best->time))
            *best = next;
    }
    view->slots[slot]->has_early_calls |= bytes[true] > 0;
    if (bytes[true] + bytes[false] > 0)
        view->slots[slot]->early_calls_dominate = bytes[true] > bytes[false];
}

static void list_early_calls(struct board_view *view, int slot, struct communicator_use *use,
                             struct early_call_lists *lists, int64_t now)
{
    struct viewed_communicator *followed = view->slots[slot];
    struct early_calls *early = ARRAY_PUSH(lists->at, lists->count);
    *early =
        (struct early_calls){use, &followed->hidden, .dominate = followed->early_calls_dominate};
    uint64_t place = 0, last = 0;
    size_t count = board_read_calls(view->board, slot, &place, false, ring);
    for (const struct board_timed_call *at = ring; at < ring + count; at++) {

        if (at->ends_early && at->duration > 0 && at->number > last &&
            at->noticed_at > now - EARLY_CALLS_KEPT) {
            *ARRAY_PUSH(early->calls, early->count) = *at;
            last = at->number;
        }
    }
}

static void fill_use(struct board_view *view, int slot, const struct board_group_snapshot *group,
                     struct watched_rank *rank)
{
    struct communicator_use *use = ARRAY_PUSH(rank->communicators, rank->communicator_count);
    *use = (struct communicator_use){
        .size = group->size,
        .rank = group->rank,
        .closed = group->closed,
        .uncounted = group->uncounted,
        .collectives = clamp((int64_t)group->enqueued.last, UNNUMBERED),
        .transfers = clamp((int64_t)group->transfers, UNNUMBERED),
        .peers = (int)group->peer_count + group->more_peers,
        .bytes = clamp((int64_t)group->bytes, MOST_BYTES),
        .busy = clamp(group->busy_time, LONGEST_TIME),
    };
    use->started = clamp((int64_t)group->started, use->collectives);
    text_copy(use->name, sizeof use->name, group->name);
    take_marks(view->slots[slot], group, rank->state != NULL, use);
    take_quickest(view, slot, use);
    take_trace(view, slot, use);
    if (rank->state)
        *ARRAY_PUSH(rank->state->groups, rank->state->group_count) = board_state_group(group);
}

void board_view_fill(struct board_view *view, size_t index, struct watched_rank *rank,
                     struct early_call_lists *early, int64_t now)
{
    int slots[BOARD_GROUPS] = {0};
    const struct board_device *device = &view->ranks[index].device;
    if (!gpu_address_parse(device->pci, rank->pci))
        *rank->pci = '\0';
    text_copy(rank->uuid, sizeof rank->uuid, device->uuid);
    for (int slot = 0; slot < BOARD_GROUPS; slot++) {
        const struct viewed_communicator *followed = view->slots[slot];
        struct board_group_snapshot group;
        if (!followed || followed->owner != (int)index ||
            (followed->closed &&
             view->ranks[index].moved_at - followed->closed_at > CLOSED_SHOWN_FOR))
            continue;
        if (board_read_communicator(view->board, slot, &group) &&
            group.opened == followed->opened) {
            slots[rank->communicator_count] = slot;
            fill_use(view, slot, &group, rank);
        }
    }
    for (size_t i = 0; i < rank->communicator_count; i++)
        if (view->slots[slots[i]]->has_early_calls)
            list_early_calls(view, slots[i], &rank->communicators[i], early, now);
}
