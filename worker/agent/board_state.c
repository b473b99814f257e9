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

static struct call to_call(const struct board_series *series)
{
    return (struct call){
        .number = (int64_t)series->first,
        .through = (int64_t)series->last,
        .op = (int)series->call.op,
        .type = (int)series->call.type,
        .count = (int64_t)series->call.count,
    };
}

static struct group_state to_group(const struct board_group_snapshot *from)
{
    struct group_state group = {
        .name = xstrdup(from->name),
        .size = from->size,
        .completed = (int64_t)from->completed,
        .enqueued = to_call(&from->enqueued),
        .in_call = from->in_call,
    };
    for (size_t i = 0; i < from->pending_count; i++)
        *ARRAY_PUSH(group.pending, group.pending_count) = to_call(&from->pending[i]);
    for (size_t i = 0; i < from->finished_count; i++)
        *ARRAY_PUSH(group.finished, group.finished_count) = to_call(&from->finished[i]);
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
        *ARRAY_PUSH(state->groups, state->group_count) = to_group(&snapshot->groups[i]);
    free(snapshot);
}
