#include "worker/agent/board_state.h"

#include <stdlib.h>

#include "proto/util/clock.h"

#define BEATING_WITHIN MILLISECONDS(300)

static const enum activity activities[] = {
    [BOARD_STARTING] = ACTIVITY_STARTING,
    [BOARD_CONNECTING] = ACTIVITY_CONNECTING,
    [BOARD_WAITING] = ACTIVITY_WAITING,
    [BOARD_WORKING] = ACTIVITY_WORKING,
};

static int64_t to_count(uint64_t count)
{
    return (int64_t)MIN_OF(count, (uint64_t)UNNUMBERED);
}

struct call board_state_call(uint64_t number, const struct board_call *call)
{
    return (struct call){
        .number = to_count(number),
        .through = to_count(number),
        .op = call->op <= OP_RECV ? (int)call->op : UNKNOWN_INDEX,
        .type = call->type <= TYPE_F8E5M2 ? (int)call->type : UNKNOWN_INDEX,
        .count = to_count(call->count),
        .peer = call->peer,
    };
}

static struct call to_call(const struct board_series *series)
{
    struct call call = board_state_call(series->first, &series->call);
    call.through = to_count(series->last);
    call.queued = series->queued;
    if (call_is_transfer(&call) && !call.number)
        call.number = call.through = UNNUMBERED;
    return call;
}

struct group_state board_state_group(const struct board_group_snapshot *from)
{
    bool in_transfer = from->calling == BOARD_CALLING_TRANSFER;
    struct group_state group = {
        .name = xstrdup(from->name),
        .size = from->size,
        .completed = to_count(from->completed),
        .enqueued = to_call(&from->enqueued),
        .in_call = from->in_call && !in_transfer,
        .rank = from->rank,
        .queued = to_count(from->enqueued.last - MIN_OF(from->started, from->enqueued.last)),
        .in_transfer = in_transfer,
        .more_peers = from->more_peers,
    };
    for (size_t i = 0; i < from->pending_count; i++)
        *ARRAY_PUSH(group.pending, group.pending_count) = to_call(&from->pending[i]);
    for (size_t i = 0; i < from->finished_count; i++)
        *ARRAY_PUSH(group.finished, group.finished_count) = to_call(&from->finished[i]);
    for (const struct board_peer *at = from->peers; at < from->peers + from->peer_count; at++)
        *ARRAY_PUSH(group.peers, group.peer_count) =
            (struct peer_calls){at->peer, to_count(at->sends), to_count(at->receives)};
    return group;
}

void board_state_fill(const struct board *board, struct rank_state *state)
{
    struct board_snapshot *snapshot = xcalloc(1, sizeof *snapshot);
    board_read(board, snapshot);
    state->beating = snapshot->since_beat <= BEATING_WITHIN;
    state->activity = activities[snapshot->activity];
    state->phase = xstrdup(snapshot->phase);
    state->progress = (int64_t)snapshot->progress;
    state->done = snapshot->done;
    state->total = snapshot->total;
    state->traffic = (int64_t)snapshot->traffic;
    state->retransmitted = snapshot->retransmitted;
    state->connected = snapshot->connected;
    state->setup_time = snapshot->setup_time;
    state->call_time = snapshot->call_time;
    state->call_bytes = (int64_t)snapshot->call_bytes;
    for (size_t i = 0; i < snapshot->group_count; i++)
        *ARRAY_PUSH(state->groups, state->group_count) = board_state_group(&snapshot->groups[i]);
    free(snapshot);
}
