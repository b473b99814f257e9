#include "daemon/judge/calls.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/map.h"

static const cJSON *first_of(const cJSON *array)
{
    return cJSON_IsArray(array) ? array->child : NULL;
}

static const cJSON *first_group(const cJSON *state)
{
    return first_of(json_get(state, "groups"));
}

static const cJSON *oldest_pending(const cJSON *group)
{
    return first_of(json_get(group, "pending"));
}

static int64_t number_of(const cJSON *call)
{
    return json_integer(call, "number", 0);
}

static const cJSON *find_group(const cJSON *state, const char *name)
{
    for (const cJSON *group = first_group(state); group; group = group->next)
        if (streq(json_text(group, "name", ""), name))
            return group;
    return NULL;
}

static const cJSON *find_call(const cJSON *group, int64_t number)
{
    static const char *const lists[] = {"pending", "finished"};
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        for (const cJSON *call = first_of(json_get(group, lists[i])); call; call = call->next)
            if (number_of(call) <= number &&
                number <= json_integer(call, "through", number_of(call)))
                return call;
    const cJSON *last = json_get(group, "enqueued");
    return last && number_of(last) == number ? last : NULL;
}

/* A send or a receive involves two members, so it says nothing about the others. */
static bool involves_everyone(const cJSON *call)
{
    const char *op = json_text(call, "op", "");
    return call && !streq(op, "send") && !streq(op, "recv");
}

static const cJSON *any_pending(const cJSON *state)
{
    for (const cJSON *group = first_group(state); group; group = group->next)
        if (oldest_pending(group))
            return oldest_pending(group);
    return NULL;
}

/* A meeting in the store is published as a call that carries no data. */
static const char *name_of(const cJSON *call)
{
    return json_integer(call, "count", 1) == 0 ? "barrier" : json_text(call, "op", "call");
}

bool calls_any_pending(const cJSON *state)
{
    return any_pending(state) != NULL;
}

bool calls_describe_pending(struct buf *out, const cJSON *state)
{
    const cJSON *call = any_pending(state);
    if (call)
        buf_printf(out, "%s %" PRId64, name_of(call), number_of(call));
    return call != NULL;
}

static int64_t last_entered(const cJSON *group)
{
    return number_of(json_get(group, "enqueued"));
}

static bool is_further(const cJSON *group, const cJSON *other)
{
    int64_t own = number_of(oldest_pending(group)), others = number_of(oldest_pending(other));
    return own != others ? own > others : last_entered(group) > last_entered(other);
}

/* Maps each group in which somebody waits to the state of a member that waits furthest ahead. */
static void find_waiters(const struct task_outcome *outcome, size_t size, struct map *waiters)
{
    for (size_t rank = 0; rank < size; rank++) {
        for (const cJSON *group = first_group(outcome->ranks[rank].state); group;
             group = group->next) {
            const char *name = json_text(group, "name", "");
            if (involves_everyone(oldest_pending(group)) &&
                is_further(group, map_get_text(waiters, name)))
                map_put_text(waiters, name, (void *)group);
        }
    }
}

/* A rank with unfinished calls is usually waiting for them. Not so if another, with no more results
 * in hand, went on to make further calls, and this one is not stuck inside the library. */
static bool stopped_midway(const cJSON *state, const cJSON *own, const cJSON *waiter)
{
    for (const cJSON *group = first_group(state); group; group = group->next)
        if (group != own && oldest_pending(group))
            return false;
    return !json_flag(own, "in_call") && last_entered(own) < last_entered(waiter) &&
           json_integer(waiter, "completed", 0) <= json_integer(own, "completed", 0);
}

static bool is_behind(const struct rank_outcome *rank, size_t size, const cJSON *waiter)
{
    const cJSON *own = find_group(rank->state, json_text(waiter, "name", ""));
    if (any_pending(rank->state))
        return own && stopped_midway(rank->state, own, waiter);
    if (own)
        return last_entered(own) < number_of(oldest_pending(waiter));
    /* It never opened the group, and only a group of everyone is known to include it. */
    return rank->fate == FATE_UNFINISHED && json_integer(waiter, "size", 0) == (int64_t)size &&
           number_of(oldest_pending(waiter)) == 1;
}

static void describe_awaited(struct buf *out, const cJSON *state, const cJSON *waiter)
{
    int64_t number = last_entered(find_group(state, json_text(waiter, "name", ""))) + 1;
    const cJSON *call = find_call(waiter, number);
    buf_printf(out, "%s %" PRId64, name_of(call ? call : oldest_pending(waiter)), number);
}

/* Before any collective, only the phase tells a rank that waits from one that is stuck. */
static bool is_straggler(const struct rank_outcome *rank)
{
    for (const cJSON *group = first_group(rank->state); group; group = group->next)
        if (last_entered(group) > 0)
            return false;
    return rank->fate == FATE_UNFINISHED &&
           !starts_with(json_text(rank->state, "phase", "waiting"), "waiting");
}

static bool find_stragglers(const struct task_outcome *outcome, size_t size, struct ranks *behind)
{
    for (size_t i = 0; i < size; i++)
        if (is_straggler(&outcome->ranks[i]))
            ranks_add(behind, (int)i);
    if (behind->count == size)
        ranks_free(behind);
    return behind->count > 0;
}

bool calls_find_behind(const struct task_outcome *outcome, size_t size, struct ranks *behind,
                       struct buf *awaited)
{
    struct map waiters = {0};
    find_waiters(outcome, size, &waiters);
    if (map_count(&waiters) == 0 && find_stragglers(outcome, size, behind))
        buf_puts(awaited, "the next phase");
    for (size_t i = 0; i < size; i++) {
        const struct rank_outcome *rank = &outcome->ranks[i];
        if (!rank->state || rank->fate == FATE_ERROR)
            continue;
        MAP_FOREACH(entry, &waiters) {
            if (!is_behind(rank, size, map_value(entry)))
                continue;
            if (behind->count == 0)
                describe_awaited(awaited, rank->state, map_value(entry));
            ranks_add(behind, (int)i);
            break;
        }
    }
    map_clear(&waiters, NULL);
    return behind->count > 0;
}

static void free_party(void *party)
{
    ranks_free(party);
    free(party);
}

/* Sorts the members that are known to have entered call `number` by what they took it to be. */
static void form_parties(const struct task_outcome *outcome, size_t size, const char *group,
                         int64_t number, struct map *parties)
{
    for (size_t rank = 0; rank < size; rank++) {
        const cJSON *call = find_call(find_group(outcome->ranks[rank].state, group), number);
        if (!involves_everyone(call))
            continue;
        char text[sizeof((struct disagreement *)NULL)->odd_call];
        snprintf(text, sizeof text, "%s of %" PRId64 " %s", json_text(call, "op", "?"),
                 json_integer(call, "count", 0), json_text(call, "type", "?"));
        if (!map_get_text(parties, text))
            map_put_text(parties, text, xcalloc(1, sizeof(struct ranks)));
        ranks_add(map_get_text(parties, text), (int)rank);
    }
}

static void weigh_parties(const struct map *parties, struct disagreement *disagreement)
{
    const struct ranks *largest = &(struct ranks){0};
    MAP_FOREACH(entry, parties) {
        const struct ranks *party = map_value(entry);
        if (party->count > largest->count)
            largest = party;
    }
    MAP_FOREACH(entry, parties) {
        bool usual = map_value(entry) == largest;
        ranks_add_all(usual ? &disagreement->usual : &disagreement->odd, map_value(entry));
        snprintf(usual ? disagreement->usual_call : disagreement->odd_call,
                 sizeof disagreement->odd_call, "%s", map_key(entry, NULL));
    }
    disagreement->decided = disagreement->usual.count > disagreement->odd.count;
}

static bool members_disagree(const struct task_outcome *outcome, size_t size, const char *group,
                             int64_t number, struct disagreement *disagreement)
{
    struct map parties = {0};
    form_parties(outcome, size, group, number, &parties);
    bool disagree = map_count(&parties) > 1;
    if (disagree) {
        disagreement->number = number;
        weigh_parties(&parties, disagreement);
    }
    map_clear(&parties, free_party);
    return disagree;
}

/* The numbers of the group's unfinished calls, as offsets from `base`. Members are never far
 * apart, so whatever is out of range is noise. */
static void collect_pending(const struct task_outcome *outcome, size_t size, const char *group,
                            int64_t base, struct ranks *offsets)
{
    const int64_t reach = 4096;
    for (size_t rank = 0; rank < size; rank++)
        for (const cJSON *call = oldest_pending(find_group(outcome->ranks[rank].state, group));
             call; call = call->next)
            if (number_of(call) > base - reach && number_of(call) < base + reach)
                ranks_add(offsets, (int)(number_of(call) - base));
}

bool calls_find_mismatch(const struct task_outcome *outcome, size_t size,
                         struct disagreement *disagreement)
{
    struct map waiters = {0};
    find_waiters(outcome, size, &waiters);
    bool found = false;
    MAP_FOREACH(entry, &waiters) {
        const char *group = map_key(entry, NULL);
        int64_t base = number_of(oldest_pending(map_value(entry)));
        struct ranks offsets = {0};
        collect_pending(outcome, size, group, base, &offsets);
        for (size_t i = 0; i < offsets.count && !found; i++)
            found = members_disagree(outcome, size, group, base + offsets.at[i], disagreement);
        ranks_free(&offsets);
    }
    map_clear(&waiters, NULL);
    return found;
}
