#include "daemon/analysis/calls.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    /* Members are never further apart than so many calls, so whatever is out of range is noise. */
    REACH = 4096
};

static const struct call *find_among(const struct call *calls, size_t count, int64_t number)
{
    for (size_t i = 0; i < count; i++)
        if (calls[i].number <= number && number <= calls[i].through)
            return &calls[i];
    return NULL;
}

static const struct call *find_call(const struct group_state *group, int64_t number)
{
    const struct call *call = find_among(group->pending, group->pending_count, number);
    if (!call)
        call = find_among(group->finished, group->finished_count, number);
    return call ? call : find_among(&group->enqueued, 1, number);
}

/* A send or a receive involves two members, so it says nothing about the others. */
static bool involves_everyone(const struct call *call)
{
    return call && call->op != OP_SEND && call->op != OP_RECV;
}

static bool is_further(const struct group_state *group, const struct group_state *other)
{
    if (!other || group->pending->number != other->pending->number)
        return !other || group->pending->number > other->pending->number;
    return group->enqueued.number > other->enqueued.number;
}

/* Maps each group in which somebody waits to the state of a member that waits furthest ahead. */
static void find_waiters(const struct rank_outcome *ranks, size_t size, struct map *waiters)
{
    for (size_t rank = 0; rank < size; rank++) {
        const struct rank_state *state = &ranks[rank].state;
        for (struct group_state *group = state->groups; group < state->groups + state->group_count;
             group++)
            if (involves_everyone(group->pending) &&
                is_further(group, map_get_text(waiters, group->name)))
                map_put_text(waiters, group->name, group);
    }
}

/* A rank with unfinished calls is usually waiting for them. Not so if another, with no more results
 * in hand, went on to make further calls, and this one is not stuck inside the library. */
static bool stopped_midway(const struct rank_state *state, const struct group_state *own,
                           const struct group_state *waiter)
{
    for (size_t i = 0; i < state->group_count; i++)
        if (&state->groups[i] != own && state->groups[i].pending_count > 0)
            return false;
    return !own->in_call && own->enqueued.number < waiter->enqueued.number &&
           waiter->completed <= own->completed;
}

static bool needs_no_peer(const struct rank_state *state)
{
    return state->activity == ACTIVITY_STARTING || state->activity == ACTIVITY_WORKING;
}

static bool is_behind(const struct rank_outcome *rank, size_t size,
                      const struct group_state *waiter)
{
    const struct group_state *own = rank_state_group(&rank->state, waiter->name);
    if (rank->state.activity == ACTIVITY_CONNECTING || rank->state.activity == ACTIVITY_WAITING)
        return false;
    if (rank_state_pending(&rank->state))
        return own && stopped_midway(&rank->state, own, waiter);
    if (own)
        return own->enqueued.number < waiter->pending->number;
    /* It never opened the group, and only a group of everyone is known to include it. */
    return rank->fate == FATE_UNFINISHED && needs_no_peer(&rank->state) &&
           (size_t)waiter->size == size && waiter->pending->number == 1;
}

static void describe_awaited(struct buf *out, const struct rank_state *state,
                             const struct group_state *waiter)
{
    const struct group_state *own = rank_state_group(state, waiter->name);
    int64_t number = own ? own->enqueued.number + 1 : 1;
    const struct call *call = find_call(waiter, number);
    buf_printf(out, "%s %" PRId64, call_name(call ? call : waiter->pending), number);
}

static bool is_stuck_before_calls(const struct rank_outcome *rank)
{
    for (size_t i = 0; i < rank->state.group_count; i++)
        if (rank->state.groups[i].enqueued.number > 0)
            return false;
    return rank->fate == FATE_UNFINISHED && needs_no_peer(&rank->state);
}

static bool find_stuck_before_calls(const struct rank_outcome *ranks, size_t size,
                                    struct ranks *behind)
{
    for (size_t i = 0; i < size; i++)
        if (is_stuck_before_calls(&ranks[i]))
            ranks_add(behind, (int)i);
    if (behind->count == size)
        ranks_free(behind);
    return behind->count > 0;
}

/* How far the members of a group have all come. */
struct group_reach {
    int members;
    int64_t made; /* calls that each has entered, and returned from */
};

void calls_find_all_entered(const struct rank_outcome *ranks, size_t size, struct ranks *waiting)
{
    struct map reaches = {0};
    for (const struct rank_outcome *rank = ranks; rank < ranks + size; rank++) {
        for (size_t i = 0; i < rank->state.group_count; i++) {
            const struct group_state *group = &rank->state.groups[i];
            struct group_reach *reach = map_get_text(&reaches, group->name);
            int64_t made = group->enqueued.number - group->in_call;
            if (!reach) {
                reach = xcalloc(1, sizeof *reach);
                map_put_text(&reaches, group->name, reach);
            }
            reach->made = reach->members++ ? MIN_OF(reach->made, made) : made;
        }
    }
    for (size_t rank = 0; rank < size; rank++) {
        const struct rank_state *state = &ranks[rank].state;
        size_t busy = 0, entered = 0;
        for (size_t i = 0; i < state->group_count; i++) {
            const struct group_state *group = &state->groups[i];
            const struct group_reach *reach = map_get_text(&reaches, group->name);
            busy += group->pending_count > 0;
            entered += involves_everyone(group->pending) && reach->members == group->size &&
                       reach->made >= group->pending->number;
        }
        if (ranks[rank].fate == FATE_UNFINISHED && busy > 0 && entered == busy)
            ranks_add(waiting, (int)rank);
    }
    map_clear(&reaches, free);
}

bool calls_find_behind(const struct rank_outcome *ranks, size_t size, struct ranks *behind,
                       struct buf *awaited)
{
    struct map waiters = {0};
    find_waiters(ranks, size, &waiters);
    if (map_count(&waiters) == 0 && find_stuck_before_calls(ranks, size, behind))
        buf_puts(awaited, "the next phase");
    for (size_t i = 0; i < size; i++) {
        if (ranks[i].fate == FATE_ERROR)
            continue;
        MAP_FOREACH(entry, &waiters) {
            if (!is_behind(&ranks[i], size, map_value(entry)))
                continue;
            if (behind->count == 0)
                describe_awaited(awaited, &ranks[i].state, map_value(entry));
            ranks_add(behind, (int)i);
            break;
        }
    }
    map_clear(&waiters, NULL);
    return behind->count > 0;
}

/* Sorts the members that are known to have entered call `number` by what they took it to be. */
static bool members_disagree(const struct rank_outcome *ranks, size_t size, const char *name,
                             int64_t number, struct vote *vote)
{
    for (size_t rank = 0; rank < size; rank++) {
        const struct group_state *group = rank_state_group(&ranks[rank].state, name);
        const struct call *call = group ? find_call(group, number) : NULL;
        if (!involves_everyone(call))
            continue;
        char text[96];
        snprintf(text, sizeof text, "%s of %" PRId64 " %s", call_name(call), call->count,
                 call->type == UNKNOWN_INDEX ? "unknown" : data_type_names[call->type]);
        vote_add(vote, (int)rank, text);
    }
    if (map_count(&vote->answers) < 2)
        vote_free(vote);
    return map_count(&vote->answers) > 0;
}

/* The numbers of the group's unfinished calls, as offsets from `base`. */
static void collect_pending(const struct rank_outcome *ranks, size_t size, const char *name,
                            int64_t base, struct ranks *offsets)
{
    for (size_t rank = 0; rank < size; rank++) {
        const struct group_state *group = rank_state_group(&ranks[rank].state, name);
        for (size_t i = 0; group && i < group->pending_count; i++)
            if (imaxabs(group->pending[i].number - base) < REACH)
                ranks_add(offsets, (int)(group->pending[i].number - base));
    }
}

bool calls_find_mismatch(const struct rank_outcome *ranks, size_t size,
                         struct disagreement *disagreement)
{
    struct map waiters = {0};
    find_waiters(ranks, size, &waiters);
    bool found = false;
    MAP_FOREACH(entry, &waiters) {
        const struct group_state *waiter = map_value(entry);
        struct ranks offsets = {0};
        collect_pending(ranks, size, waiter->name, waiter->pending->number, &offsets);
        for (size_t i = 0; i < offsets.count && !found; i++) {
            disagreement->number = waiter->pending->number + offsets.at[i];
            found = members_disagree(ranks, size, waiter->name, disagreement->number,
                                     &disagreement->calls);
        }
        ranks_free(&offsets);
    }
    map_clear(&waiters, NULL);
    return found;
}
