/* A suspect is a unit that has failed, and has passed with nobody since the trouble began. It may
 * be broken, or cut off together with others, so it needs partners of two sorts: good ones, which
 * work, and doubtful ones, which are suspects too or on a side that fails with another. */
#include <stdlib.h>

#include "daemon/analysis/failure_fit.h"
#include "daemon/strategy/pairing_sides.h"
#include "daemon/strategy/partner_pool.h"

enum {
    ROUNDS_BEFORE_CONTROLS = 3
};

struct suspect_retests {
    struct pairing *pairing;
    const struct pair_log *record;
    const struct sides *sides;
    struct ranks suspects;
    /* One for each leaf, and a last one for all. */
    struct partner_pool *good, *doubtful, *unproven;
    struct ranks failed_on_leaf; /* sides, for the suspect whose turn it is */
};

static struct partner_pool *on_leaf(const struct suspect_retests *retests,
                                    struct partner_pool *pools, int unit)
{
    return &pools[retests->sides->leaf_of[unit]];
}

static struct partner_pool *anywhere(const struct suspect_retests *retests,
                                     struct partner_pool *pools)
{
    return &pools[retests->sides->leaf_count];
}

static void offer(const struct suspect_retests *retests, struct partner_pool *pools, int unit,
                  int order)
{
    partner_pool_add(on_leaf(retests, pools, unit), unit, order);
    partner_pool_add(anywhere(retests, pools), unit, order);
}

static void sort_units(struct suspect_retests *retests)
{
    const struct sides *sides = retests->sides;
    int *offered = xcalloc((size_t)sides->count, sizeof *offered);
    for (int i = 0; i < retests->record->unit_count; i++) {
        const struct unit *unit = &retests->record->units[i];
        int side = sides->side_of[i];
        if (side == NO_SIDE)
            continue;
        bool failing = failure_fit_streak(retests->record, i) > 0;
        bool suspect = failing && sides->at[side].size == 1;
        if (suspect)
            ranks_add(&retests->suspects, i);
        /* A unit of every side comes before a second of any. */
        if (suspect || sides->at[side].apart)
            offer(retests, retests->doubtful, i, 2 * offered[side]++ + suspect);
        if (unit->last_pass == 0)
            offer(retests, retests->unproven, i, 0);
        else if (!failing)
            offer(retests, retests->good, i,
                  2 * (unit->health != HEALTH_CLEAR) + (side != sides->largest));
    }
    free(offered);
}

static bool has_not_failed_with(const void *context, int unit, int candidate)
{
    const struct pair_log *record = ((const struct suspect_retests *)context)->record;
    const struct path *path = pair_log_path(record, unit, candidate);
    return !path ||
           (path->last_failure <= record->units[unit].last_pass && path->health != HEALTH_BROKEN);
}

static bool is_of_untried_side(const void *context, int unit, int candidate)
{
    const struct suspect_retests *retests = context;
    return !ranks_contain(&retests->failed_on_leaf, retests->sides->side_of[candidate]) &&
           has_not_failed_with(context, unit, candidate);
}

static bool join_from(struct suspect_retests *retests, struct partner_pool *pool, int unit,
                      partner_fits *fits)
{
    return partner_pool_join(pool, retests->pairing, unit, fits, retests);
}

static void join_doubtful(struct suspect_retests *retests, int unit)
{
    join_from(retests, on_leaf(retests, retests->doubtful, unit), unit, is_of_untried_side);
}

/* The ways to find a suspect a partner, best first. */

/* Whoever is behind a dead uplink still works with its own leaf. */
static void try_own_leaf(struct suspect_retests *retests, int unit)
{
    const struct ranks *failed = &retests->failed_on_leaf;
    if (retests->sides->leaf_count == 1)
        return;
    for (size_t i = 0; i < failed->count; i++)
        if (retests->sides->at[failed->at[i]].size > 1)
            return;
    if (!join_from(retests, on_leaf(retests, retests->good, unit), unit, has_not_failed_with) &&
        failed->count == 0)
        join_doubtful(retests, unit);
}

static void try_lost_leaves(struct suspect_retests *retests, int unit)
{
    const struct sides *sides = retests->sides;
    if (failure_fit_partners(retests->record, unit) < PARTNERS_NEEDED ||
        !sides_may_be_misplaced(sides, retests->record, unit))
        return;
    for (int other = 0; other < retests->record->unit_count; other++)
        if (pairing_is_free(retests->pairing, other) &&
            sides_is_lost_elsewhere(sides, unit, other) &&
            pairing_join(retests->pairing, unit, other))
            return;
}

static void try_doubtful(struct suspect_retests *retests, int unit)
{
    if (failure_fit_partners(retests->record, unit) >= PARTNERS_NEEDED)
        join_doubtful(retests, unit);
}

static void try_neighbours(struct suspect_retests *retests, int unit)
{
    const struct pair_log *record = retests->record;
    if (record->wired && failure_fit_partners(record, unit) >= PARTNERS_WANTED)
        return;
    for (int next = unit + 1; next >= unit - 1; next -= 2)
        if (next >= 0 && next < record->unit_count && record->units[next].last_pass > 0 &&
            record->units[next].health == HEALTH_CLEAR && failure_fit_streak(record, next) == 0 &&
            has_not_failed_with(retests, unit, next))
            pairing_join(retests->pairing, unit, next);
}

static void try_good(struct suspect_retests *retests, int unit)
{
    if (failure_fit_partners(retests->record, unit) < PARTNERS_WANTED)
        join_from(retests, anywhere(retests, retests->good), unit, has_not_failed_with);
}

/* With its latest partner: its earliest failure must stay as it is, to show for how long they have
 * gone on. */
static void try_again(struct suspect_retests *retests, int unit)
{
    const struct pair_log *record = retests->record;
    const struct unit *own = &record->units[unit];
    int best = -1, latest = 0;
    if (!failure_fit_awaits_control(record, unit))
        return;
    for (const struct partner *met = own->met; met < own->met + own->met_count; met++) {
        const struct path *path = &record->paths[met->path];
        if (path->last_failure > latest && failure_fit_unexplained(record, path) &&
            !retests->pairing->taken[met->unit] && failure_fit_streak(record, met->unit) == 0) {
            best = met->unit;
            latest = path->last_failure;
        }
    }
    pairing_join(retests->pairing, unit, best);
}

/* With no good partner free, the best hope of a pass is a partner that it has passed with before,
 * and failing that, one that it has not tried. */
static void try_anyone(struct suspect_retests *retests, int unit)
{
    const struct pair_log *record = retests->record;
    const struct unit *own = &record->units[unit];
    if (failure_fit_partners(record, unit) >= PARTNERS_WANTED)
        return;
    for (const struct partner *met = own->met; met < own->met + own->met_count; met++)
        if (record->paths[met->path].last_pass > record->paths[met->path].last_failure)
            pairing_join(retests->pairing, unit, met->unit);
    if (retests->sides->at[retests->sides->largest].size > 1)
        join_doubtful(retests, unit);
    if (!join_from(retests, on_leaf(retests, retests->unproven, unit), unit, has_not_failed_with))
        join_from(retests, anywhere(retests, retests->unproven), unit, has_not_failed_with);
}

static void retest_suspects(struct pairing *pairing, const struct sides *sides)
{
    static void (*const ways[])(struct suspect_retests *,
                                int) = {try_own_leaf, try_lost_leaves, try_doubtful, try_neighbours,
                                        try_good,     try_again,       try_anyone};
    size_t pools = sides->leaf_count + 1;
    struct suspect_retests retests = {pairing,
                                      pairing->record,
                                      sides,
                                      .good = xcalloc(pools, sizeof *retests.good),
                                      .doubtful = xcalloc(pools, sizeof *retests.doubtful),
                                      .unproven = xcalloc(pools, sizeof *retests.unproven)};
    sort_units(&retests);
    for (size_t way = 0; way < COUNT_OF(ways); way++) {
        for (size_t i = 0; i < retests.suspects.count; i++) {
            int unit = retests.suspects.at[i];
            if (pairing->taken[unit])
                continue;
            sides_failed_on_leaf(sides, retests.record, unit, &retests.failed_on_leaf);
            ways[way](&retests, unit);
            ranks_free(&retests.failed_on_leaf);
        }
    }
    ranks_free(&retests.suspects);
    partner_pools_free(retests.good, pools);
    partner_pools_free(retests.doubtful, pools);
    partner_pools_free(retests.unproven, pools);
}

static void retest_paths(struct pairing *pairing, const struct sides *sides)
{
    const struct pair_log *record = pairing->record;
    for (size_t i = 0; i < record->failed_count; i++) {
        const struct path *path = &record->paths[record->failed[i]];
        if (failure_fit_awaits_retest(record, path) &&
            sides->side_of[path->a] == sides->side_of[path->b])
            pairing_join(pairing, path->a, path->b);
    }
}

/* Failures mean little while nothing passes. */
static bool wants_control(const struct pair_log *record, const struct sides *sides)
{
    if (sides->count > FEW_SIDES)
        return record->round >= record->trouble_since + ROUNDS_BEFORE_CONTROLS;
    return sides->at[sides->largest].apart &&
           !pair_log_any_passed(record, record->round - 1, record->round);
}

void pairing_retest_failures(struct pairing *pairing)
{
    const struct pair_log *record = pairing->record;
    if (!failure_fit_any_open(record))
        return;
    struct sides sides = sides_find(record);
    if (wants_control(record, &sides))
        pairing_add_control(pairing, &sides);
    if (sides.count > FEW_SIDES && sides.leaf_count == 1)
        pairing_link_to_large_sides(pairing, &sides);
    retest_suspects(pairing, &sides);
    retest_paths(pairing, &sides);
    /* The first round is left to the coverage, whose pairs join most sides by themselves. */
    if (sides.at[sides.largest].size > 1 &&
        (record->round > record->trouble_since || pairing->count == 0))
        pairing_link_sides(pairing, &sides);
    pairing_retest_within_sides(pairing, &sides);
    sides_free(&sides);
}
