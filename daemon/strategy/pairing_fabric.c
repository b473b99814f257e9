/* Pairs that keep off the uplinks, and pairs that fill them. */
#include <stdlib.h>

#include "daemon/strategy/pairing_patterns.h"

enum {
    LOOK_AHEAD = 16, /* for a partner that has not been met */
    MIXING_PASSES = 4,
};

/* SplitMix64. Pairings need to be unrelated to the wiring, not unpredictable. */
static size_t random_below(uint64_t *state, size_t limit)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return (size_t)((bits ^ (bits >> 31)) % limit);
}

static uint64_t seed_of(const struct pairing *pairing)
{
    return (uint64_t)pairing->record->round << 32 | (uint64_t)pairing->record->seed;
}

struct unit_list pairing_shuffle_free(const struct pairing *pairing)
{
    struct unit_list list = {0};
    uint64_t random = seed_of(pairing);
    for (int unit = 0; unit < pairing->record->unit_count; unit++) {
        if (!pairing_is_free(pairing, unit))
            continue;
        ARRAY_PUSH(list.at, list.count);
        size_t place = random_below(&random, list.count);
        list.at[list.count - 1] = list.at[place];
        list.at[place] = unit;
    }
    return list;
}

/* A path that is only in doubt may well be slow for the fabric's sake, which is to be found out. */
static bool may_meet(const struct pairing *pairing, int a, int b)
{
    const struct path *path = pair_log_path(pairing->record, a, b);
    return pairing_is_usable(pairing, a, b) ||
           (path->failures == 0 && path->health == HEALTH_SUSPECT);
}

static bool join_usable(struct pairing *pairing, int a, int b)
{
    return may_meet(pairing, a, b) && pairing_join(pairing, a, b);
}

void pairing_join_in_order(struct pairing *pairing, const struct unit_list *list, size_t most)
{
    const struct pair_log *record = pairing->record;
    for (size_t i = 0; i < list->count && pairing->count < most; i++) {
        int unit = list->at[i], best = -1, seen = 0;
        for (size_t j = i + 1;
             pairing_is_free(pairing, unit) && j < list->count && seen < LOOK_AHEAD; j++) {
            int other = list->at[j];
            if (!pairing_is_free(pairing, other) ||
                record->units[other].likeness != record->units[unit].likeness)
                continue;
            seen++;
            if (!pair_log_path(record, unit, other)) {
                best = other;
                break;
            }
            best = best < 0 && pairing_is_usable(pairing, unit, other) ? other : best;
        }
        pairing_join(pairing, unit, best);
    }
}

/* A unit, and what it is sorted by. */
struct sorted_unit {
    int keys[3];
    int order, unit;
};

struct sorted_units {
    struct sorted_unit *at;
    size_t count;
};

static int by_keys(const void *left, const void *right)
{
    const struct sorted_unit *a = left, *b = right;
    for (size_t i = 0; i < COUNT_OF(a->keys); i++)
        if (a->keys[i] != b->keys[i])
            return a->keys[i] < b->keys[i] ? -1 : 1;
    return a->order - b->order;
}

static void sort_places(struct sorted_units *places)
{
    if (places->count > 1)
        qsort(places->at, places->count, sizeof *places->at, by_keys);
}

/* How many from `first` on have its first two keys. */
static size_t run_length(const struct sorted_units *places, size_t first)
{
    const struct sorted_unit *at = places->at;
    size_t end = first;
    while (end < places->count && at[end].keys[0] == at[first].keys[0] &&
           at[end].keys[1] == at[first].keys[1])
        end++;
    return end - first;
}

/* Like with like if that can be had, since only such timings are judged. */
static void join_the_rest(struct pairing *pairing)
{
    struct unit_list rest = pairing_shuffle_free(pairing);
    pairing_join_in_order(pairing, &rest, SIZE_MAX);
    for (size_t i = 0, waiting = 0; i < rest.count; i++)
        if (pairing_is_free(pairing, rest.at[i]) &&
            !join_usable(pairing, rest.at[waiting], rest.at[i]))
            waiting = i;
    free(rest.at);
}

void pairing_inside(struct pairing *pairing, int turn, bool spill)
{
    const struct pair_log *record = pairing->record;
    struct sorted_units places = {0};
    for (int i = 0; i < record->unit_count; i++) {
        const struct unit *unit = &record->units[i];
        if (pairing_is_free(pairing, i) && !(record->wired && unit->leaf == NO_PART))
            *ARRAY_PUSH(places.at, places.count) =
                (struct sorted_unit){{record->wired ? unit->leaf : 0, unit->likeness}, i, i};
    }
    sort_places(&places);
    for (size_t first = 0, length; first < places.count; first += length) {
        const struct sorted_unit *run = places.at + first;
        length = run_length(&places, first);
        for (size_t i = (size_t)turn; i + 1 < length + (size_t)turn; i += 2)
            join_usable(pairing, run[i % length].unit, run[(i + 1) % length].unit);
    }
    free(places.at);
    if (spill)
        join_the_rest(pairing);
}

static bool can_cross(const struct pairing *pairing, const struct sorted_unit *a,
                      const struct sorted_unit *b)
{
    return a->keys[2] != b->keys[2] && may_meet(pairing, a->unit, b->unit);
}

/* Sorted by switch, each unit of the first half can meet its opposite in the second. Swapping
 * partners then gives each switch many others to cross to, so that one round tells them apart. */
static void join_opposites(struct pairing *pairing, struct sorted_unit *run, size_t length,
                           uint64_t *random)
{
    size_t half = length / 2;
    struct sorted_unit *opposite = run + length - half;
    for (size_t i = 0; i < MIXING_PASSES * half; i++) {
        size_t own = i % half, other = random_below(random, half);
        struct sorted_unit *swapped = random_below(random, 2) ? &run[other] : &opposite[other];
        struct sorted_unit *kept = swapped == &run[other] ? &opposite[other] : &run[other];
        if (own == other || !can_cross(pairing, &run[own], swapped) ||
            !can_cross(pairing, kept, &opposite[own]))
            continue;
        const struct sorted_unit before = opposite[own];
        opposite[own] = *swapped;
        *swapped = before;
    }
    for (size_t i = 0; i < half; i++)
        if (can_cross(pairing, &run[i], &opposite[i]))
            pairing_join(pairing, run[i].unit, opposite[i].unit);
}

static void cross_tier(struct pairing *pairing, const struct switch_tree *tree, int tier,
                       bool alike)
{
    const struct pair_log *record = pairing->record;
    struct unit_list list = pairing_shuffle_free(pairing);
    struct sorted_units places = {0};
    for (size_t i = 0; i < list.count; i++) {
        const struct unit *unit = &record->units[list.at[i]];
        int group = unit->leaf == NO_PART ? NO_PART : switch_tree_below(tree, unit->leaf, tier);
        if (group != NO_PART && switch_tree_tier_above(tree, group) == tier)
            *ARRAY_PUSH(places.at, places.count) = (struct sorted_unit){
                {tree->cluster->parts[group].parent, alike ? unit->likeness : 0, group},
                (int)i,
                list.at[i]};
    }
    sort_places(&places);
    uint64_t random = ~seed_of(pairing);
    for (size_t first = 0, length; first < places.count; first += length) {
        length = run_length(&places, first);
        join_opposites(pairing, places.at + first, length, &random);
    }
    free(places.at);
    free(list.at);
}

/* Hosts that the topology lacks may have uplinks of their own. Their load cannot be allowed for, so
 * only one crosses at a time. */
static void cross_from_unplaced(struct pairing *pairing)
{
    const struct unit *units = pairing->record->units;
    struct unit_list list = pairing_shuffle_free(pairing);
    int unplaced = -1;
    for (size_t i = 0; i < list.count; i++)
        unplaced = units[list.at[i]].leaf == NO_PART ? list.at[i] : unplaced;
    for (size_t i = 0; i < list.count && pairing_is_free(pairing, unplaced); i++)
        if (units[list.at[i]].leaf != NO_PART &&
            units[list.at[i]].likeness == units[unplaced].likeness)
            join_usable(pairing, unplaced, list.at[i]);
    free(list.at);
}

void pairing_leave_out(struct pairing *pairing, const struct switch_tree *tree, int tier, int part)
{
    for (int i = 0; i < pairing->record->unit_count; i++) {
        int leaf = pairing->record->units[i].leaf;
        pairing->taken[i] |= leaf != NO_PART && switch_tree_below(tree, leaf, tier) == part;
    }
}

void pairing_across(struct pairing *pairing, const struct switch_tree *tree, int tier)
{
    if (!pairing->record->wired) {
        join_the_rest(pairing);
        return;
    }
    cross_from_unplaced(pairing);
    cross_tier(pairing, tree, tier, true);
    cross_tier(pairing, tree, tier, false);
}

static bool is_sound(const struct pairing *pairing, int unit)
{
    return pairing_is_free(pairing, unit) && pairing->record->units[unit].health == HEALTH_CLEAR;
}

/* Whether the unit can cross the tier over uplinks that are free; `take` takes them. */
static bool has_free_uplinks(const struct switch_tree *tree, const struct unit *unit, int tier,
                             bool *busy, bool take)
{
    for (int below = 1; unit->leaf != NO_PART && below <= tier; below++) {
        int group = switch_tree_below(tree, unit->leaf, below);
        if (!take && busy[group])
            return false;
        busy[group] |= take;
    }
    return unit->leaf != NO_PART;
}

static bool is_behind(const struct switch_tree *tree, const struct unit *unit,
                      const struct fabric_suspect *suspect)
{
    int group = switch_tree_below(tree, unit->leaf, suspect->tier);
    return suspect->part == NO_PART ||
           suspect->part == (suspect->turn ? tree->cluster->parts[group].parent : group);
}

/* The free units, those first whose switches have had the fewest turns. */
static struct unit_list list_by_turns(const struct pairing *pairing, const struct switch_tree *tree,
                                      int tier, const int *turns)
{
    struct unit_list list = pairing_shuffle_free(pairing);
    struct sorted_units places = {0};
    for (size_t i = 0; i < list.count; i++) {
        int leaf = pairing->record->units[list.at[i]].leaf;
        *ARRAY_PUSH(places.at, places.count) = (struct sorted_unit){
            {leaf == NO_PART ? 0 : turns[switch_tree_below(tree, leaf, tier)]}, (int)i, list.at[i]};
    }
    sort_places(&places);
    for (size_t i = 0; i < places.count; i++)
        list.at[i] = places.at[i].unit;
    free(places.at);
    return list;
}

bool pairing_alone(struct pairing *pairing, const struct switch_tree *tree,
                   const struct fabric_suspect *suspect, bool *busy, int *turns)
{
    const struct unit *units = pairing->record->units;
    struct unit_list list = list_by_turns(pairing, tree, suspect->tier, turns);
    size_t usable = 0, tries = 0;
    for (size_t i = 0; i < list.count; i++)
        if (is_sound(pairing, list.at[i]) &&
            has_free_uplinks(tree, &units[list.at[i]], suspect->tier, busy, false))
            list.at[usable++] = list.at[i];
    bool joined = false;
    for (size_t i = 0; i < usable && tries < LOOK_AHEAD && !joined; i++) {
        const struct unit *a = &units[list.at[i]];
        if (!is_behind(tree, a, suspect))
            continue;
        tries++;
        for (size_t j = 0; j < usable && !joined; j++) {
            const struct unit *b = &units[list.at[j]];
            joined = switch_tree_route(tree, a->leaf, b->leaf).tier == suspect->tier &&
                     join_usable(pairing, list.at[i], list.at[j]);
            if (joined) {
                has_free_uplinks(tree, a, suspect->tier, busy, true);
                has_free_uplinks(tree, b, suspect->tier, busy, true);
                turns[switch_tree_below(tree, a->leaf, suspect->tier)]++;
                turns[switch_tree_below(tree, b->leaf, suspect->tier)]++;
            }
        }
    }
    free(list.at);
    return joined;
}

/* A table's free units, by what is known of their hosts' sides. */
struct cut_sides {
    struct unit_list sure, unsure, outside;
};

/* Each of `some` with the first of `others` that it has not met, or failing that, has. */
static void join_lists(struct pairing *pairing, const struct unit_list *some,
                       const struct unit_list *others, size_t most)
{
    const struct pair_log *record = pairing->record;
    for (int met = 0; met <= 1; met++)
        for (size_t i = 0; i < some->count && pairing->count < most; i++)
            for (size_t j = 0; j < others->count && pairing_is_free(pairing, some->at[i]); j++)
                if (pairing_is_free(pairing, others->at[j]) &&
                    record->units[some->at[i]].likeness == record->units[others->at[j]].likeness &&
                    (met || !pair_log_path(record, some->at[i], others->at[j])))
                    join_usable(pairing, some->at[i], others->at[j]);
}

void pairing_for_cut(struct pairing *pairing, const struct cluster *cluster,
                     const struct pair_table *table, const struct cut *cut)
{
    struct unit_list all = pairing_shuffle_free(pairing);
    struct cut_sides sides = {0};
    for (size_t i = 0; i < all.count; i++) {
        int host = pair_table_host(cluster, table, all.at[i]);
        char label = cut->sides.labels[host];
        struct unit_list *list = cut->sure[host]        ? &sides.sure
                                 : label == CUT_OUTSIDE ? &sides.outside
                                                        : &sides.unsure;
        if (label != CUT_SLOW || cut->next == PATTERN_AMONG)
            *ARRAY_PUSH(list->at, list->count) = all.at[i];
    }
    if (cut->next == PATTERN_AMONG) {
        join_lists(pairing, &sides.unsure, &sides.sure, SIZE_MAX);
        pairing_join_in_order(pairing, &sides.unsure, SIZE_MAX);
    } else if (cut->next == PATTERN_WITH_OUTSIDERS) {
        join_lists(pairing, &sides.sure, &sides.outside, SIZE_MAX);
        join_lists(pairing, &sides.unsure, &sides.outside, SIZE_MAX);
    } else {
        join_lists(pairing, &sides.sure, &sides.outside, pairing->count + 1);
    }
    free(all.at);
    free(sides.sure.at);
    free(sides.unsure.at);
    free(sides.outside.at);
}
