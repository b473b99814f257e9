/* Each side is linked to the next, and in a whole fabric that one round makes them one. Once such a
 * link has failed, every side is also tried with the largest, and with as many others as it has
 * units for. The larger that sides grow the more they try at once, so a few rounds sort any number
 * of units. */
#include "daemon/strategy/pairing_sides.h"

#include <stdlib.h>

#include "daemon/analysis/failure_fit.h"
#include "daemon/strategy/partner_pool.h"

enum {
    LINKS_TO_LARGEST = 3,
    LINKS_TO_OTHERS = FEW_SIDES,
    SIDES_LOOKED_AT = 2 * FEW_SIDES,
    STRIDE = 7919, /* a prime, to spread the links over the sides */
};

struct linking {
    struct pairing *pairing;
    const struct sides *sides;
    struct partner_pool *units; /* by side */
    struct ranks *linked;       /* by side: with which others, in this round */
};

/* Units take turns, so that one unit's own trouble is not taken for its side's. */
static struct partner_pool *pool_by_side(const struct pair_log *record, const struct sides *sides)
{
    struct partner_pool *pools = xcalloc((size_t)sides->count, sizeof *pools);
    for (int unit = 0; unit < record->unit_count; unit++)
        if (sides->side_of[unit] != NO_SIDE)
            partner_pool_add(&pools[sides->side_of[unit]], unit, record->units[unit].last_failure);
    return pools;
}

static bool may_pass(const void *record, int unit, int candidate)
{
    const struct path *path = pair_log_path(record, unit, candidate);
    return !path || (path->health != HEALTH_BROKEN && path->last_failure <= path->last_pass);
}

static bool may_be_tested(const void *record, int unit, int candidate)
{
    const struct path *path = pair_log_path(record, unit, candidate);
    return !path || path->health != HEALTH_BROKEN;
}

static bool link_two(struct linking *linking, int from, int to, partner_fits *fits)
{
    struct pairing *pairing = linking->pairing;
    int unit = partner_pool_first(&linking->units[from], pairing);
    if (!partner_pool_join(&linking->units[to], pairing, unit, fits, pairing->record))
        return false;
    ranks_add(&linking->linked[from], to);
    ranks_add(&linking->linked[to], from);
    return true;
}

static bool is_untried(const struct linking *linking, int from, int to)
{
    return from != to && !ranks_contain(&linking->sides->at[from].failed_with, to) &&
           !ranks_contain(&linking->linked[from], to);
}

/* Links each side with one that it has not tried, at least `distance` further on. */
static void link_onwards(struct linking *linking, int distance)
{
    const struct sides *sides = linking->sides;
    for (int from = 0; from < sides->count; from++) {
        for (int step = 0; step < MIN_OF(sides->count, SIDES_LOOKED_AT); step++) {
            int to = (from + distance + step) % sides->count;
            if (is_untried(linking, from, to) && link_two(linking, from, to, may_pass))
                break;
        }
    }
}

static void link_to_largest(struct linking *linking)
{
    const struct sides *sides = linking->sides;
    for (int from = 0; from < sides->count; from++) {
        const struct side *side = &sides->at[from];
        if (from != sides->largest && side->size > 1 &&
            !sides_is_cut_off(linking->pairing->record, side) &&
            !link_two(linking, from, sides->largest, may_pass))
            link_two(linking, from, sides->largest, may_be_tested);
    }
}

static struct linking begin_linking(struct pairing *pairing, const struct sides *sides)
{
    return (struct linking){pairing, sides, pool_by_side(pairing->record, sides),
                            xcalloc((size_t)sides->count, sizeof(struct ranks))};
}

static void end_linking(struct linking *linking)
{
    for (int side = 0; side < linking->sides->count; side++)
        ranks_free(&linking->linked[side]);
    free(linking->linked);
    partner_pools_free(linking->units, (size_t)linking->sides->count);
}

/* The largest side that fails with another, and is not among those `done`; or NO_SIDE. */
static int next_largest(const struct sides *sides, const struct ranks *done)
{
    int best = NO_SIDE;
    for (int side = 0; side < sides->count; side++)
        if (sides->at[side].apart && !ranks_contain(done, side) &&
            (best == NO_SIDE || sides->at[side].size > sides->at[best].size))
            best = side;
    return best;
}

void pairing_link_to_large_sides(struct pairing *pairing, const struct sides *sides)
{
    struct linking linking = begin_linking(pairing, sides);
    struct ranks done = {0};
    for (int large; done.count < FEW_SIDES && (large = next_largest(sides, &done)) != NO_SIDE;) {
        ranks_add(&done, large);
        for (int from = 0; from < sides->count; from++)
            if (is_untried(&linking, from, large))
                link_two(&linking, from, large, may_pass);
    }
    ranks_free(&done);
    end_linking(&linking);
}

void pairing_link_sides(struct pairing *pairing, const struct sides *sides)
{
    struct linking linking = begin_linking(pairing, sides);
    bool any_apart = next_largest(sides, &(struct ranks){0}) != NO_SIDE;
    link_onwards(&linking, 1);
    for (int i = 0; any_apart && i < LINKS_TO_LARGEST; i++)
        link_to_largest(&linking);
    for (int i = 0; any_apart && i < LINKS_TO_OTHERS; i++)
        link_onwards(&linking, (pairing->record->round * LINKS_TO_OTHERS + i) * STRIDE);
    end_linking(&linking);
}

void pairing_add_control(struct pairing *pairing, const struct sides *sides)
{
    struct partner_pool *pools = pool_by_side(pairing->record, sides);
    struct partner_pool *largest = &pools[sides->largest];
    partner_pool_join(largest, pairing, partner_pool_first(largest, pairing), may_pass,
                      pairing->record);
    partner_pools_free(pools, (size_t)sides->count);
}

void pairing_retest_within_sides(struct pairing *pairing, const struct sides *sides)
{
    const struct pair_log *record = pairing->record;
    struct partner_pool *pools = pool_by_side(record, sides);
    for (int unit = 0; unit < record->unit_count; unit++)
        if (failure_fit_streak(record, unit) > 0)
            partner_pool_join(&pools[sides->side_of[unit]], pairing, unit, may_pass, record);
    partner_pools_free(pools, (size_t)sides->count);
}
