/* Every member of a group numbers its collectives alike. So a rank is behind if others wait in a
 * call whose number it has not reached, and members mismatch if they describe one number
 * differently. A rank that is behind in one group may only be waiting in another, so the states go
 * through waits.c, which follows such chains to their ends. */
#include "daemon/analysis/calls.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/analysis/waits.h"

enum {
    /* Members are never further apart than so many calls, so whatever is out of range is noise. */
    REACH = 4096
};

static bool involves_everyone(const struct call *call)
{
    return call && !call_is_transfer(call);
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

/* Only a group of everyone is known to include a rank that never opened it. */
static bool owes_first_call(const struct rank_outcome *rank, size_t size,
                            const struct group_state *waiter)
{
    return rank->fate == FATE_UNFINISHED && (size_t)waiter->size == size &&
           waiter->pending->number == 1 && !rank_state_group(&rank->state, waiter->name);
}

/* Our own rank as waits.h wants it. The caller frees the groups of `state`, which borrow from it.
 */
static struct waiting_rank as_waiting(const struct rank_outcome *rank, size_t size,
                                      const struct map *waiters, struct rank_state *state)
{
    enum activity activity = rank->state.activity;
    bool waits_unseen =
        rank->fate == FATE_ERROR || activity == ACTIVITY_CONNECTING || activity == ACTIVITY_WAITING;
    for (size_t i = 0; i < rank->state.group_count; i++) {
        const struct group_state *own = &rank->state.groups[i],
                                 *waiter = map_get_text(waiters, own->name);
        struct group_state *group = ARRAY_PUSH(state->groups, state->group_count);
        *group =
            (struct group_state){own->name, own->size, .enqueued.number = own->enqueued.number};
        if (own->pending && waiter && !waits_unseen && stopped_midway(&rank->state, own, waiter)) {
            group->enqueued.number = waiter->pending->number - 1;
        } else if (involves_everyone(own->pending)) {
            group->pending = own->pending;
            group->pending_count = 1;
        } else {
            waits_unseen |= own->pending != NULL;
        }
    }
    MAP_FOREACH(entry, waiters) {
        const struct group_state *waiter = map_value(entry);
        if (needs_no_peer(&rank->state) && owes_first_call(rank, size, waiter))
            *ARRAY_PUSH(state->groups, state->group_count) =
                (struct group_state){waiter->name, waiter->size};
    }
    return (struct waiting_rank){STANDING_STILL, state, .waits_unseen = waits_unseen};
}

static void describe_awaited(struct buf *out, const struct rank_state *state,
                             const struct group_state *waiter)
{
    const struct group_state *own = rank_state_group(state, waiter->name);
    int64_t number = own ? own->enqueued.number + 1 : 1;
    const struct call *call = group_state_find(waiter, number);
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
            struct group_reach *reach = map_ensure_text(&reaches, group->name, sizeof *reach);
            int64_t made = group->enqueued.number - group->in_call;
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

static void follow_waits(const struct rank_outcome *ranks, size_t size, const struct map *waiters,
                         struct ranks *behind, struct buf *awaited)
{
    struct rank_state *states = xcalloc(size, sizeof *states);
    struct waiting_rank *waiting = xcalloc(size, sizeof *waiting);
    for (size_t i = 0; i < size; i++)
        waiting[i] = as_waiting(&ranks[i], size, waiters, &states[i]);
    struct waits waits = waits_follow(waiting, size);
    for (const struct wait_end *end = waits.ends; end < waits.ends + waits.end_count; end++) {
        if (end->kind != END_BEHIND)
            continue;
        if (behind->count == 0)
            describe_awaited(awaited, &ranks[*end->ranks.at].state,
                             map_get_text(waiters, end->in.group->name));
        ranks_add_all(behind, &end->ranks);
    }
    waits_free(&waits);
    for (size_t i = 0; i < size; i++)
        free(states[i].groups);
    free(states);
    free(waiting);
}

bool calls_find_behind(const struct rank_outcome *ranks, size_t size, struct ranks *behind,
                       struct buf *awaited)
{
    struct map waiters = {0};
    find_waiters(ranks, size, &waiters);
    if (map_count(&waiters) == 0 && find_stuck_before_calls(ranks, size, behind))
        buf_puts(awaited, "the next phase");
    if (map_count(&waiters) > 0)
        follow_waits(ranks, size, &waiters, behind, awaited);
    map_clear(&waiters, NULL);
    return behind->count > 0;
}

/* Sorts the members that are known to have entered call `number` by what they took it to be. */
static bool members_disagree(const struct rank_outcome *ranks, size_t size, const char *name,
                             int64_t number, struct vote *vote)
{
    for (size_t rank = 0; rank < size; rank++) {
        const struct group_state *group = rank_state_group(&ranks[rank].state, name);
        const struct call *call = group ? group_state_find(group, number) : NULL;
        struct buf text = {0};
        if (call)
            call_describe(&text, call);
        vote_add(vote, (int)rank, text.data);
        buf_free(&text);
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
