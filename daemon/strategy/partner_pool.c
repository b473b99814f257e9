#include "daemon/strategy/partner_pool.h"

#include <stdlib.h>

enum {
    MOST_CANDIDATES = 64
};

void partner_pool_add(struct partner_pool *pool, int unit, int order)
{
    *ARRAY_PUSH(pool->at, pool->count) = (struct pooled_unit){unit, order};
    pool->sorted = false;
}

static int compare_pooled(const void *left, const void *right)
{
    const struct pooled_unit *a = left, *b = right;
    return a->order != b->order ? a->order - b->order : a->unit - b->unit;
}

/* Keeps the order of the rest. */
static void drop(struct partner_pool *pool, size_t index)
{
    struct pooled_unit *first = &pool->at[pool->next];
    memmove(first + 1, first, (index - pool->next++) * sizeof *first);
}

int partner_pool_first(struct partner_pool *pool, const struct pairing *pairing)
{
    if (!pool->sorted && pool->count > 0)
        qsort(pool->at, pool->count, sizeof *pool->at, compare_pooled);
    pool->sorted = true;
    while (pool->next < pool->count && pairing->taken[pool->at[pool->next].unit])
        pool->next++;
    return pool->next < pool->count ? pool->at[pool->next].unit : -1;
}

bool partner_pool_join(struct partner_pool *pool, struct pairing *pairing, int unit,
                       partner_fits *fits, const void *context)
{
    if (unit < 0 || pairing->taken[unit] || partner_pool_first(pool, pairing) < 0)
        return false;
    for (size_t i = pool->next; i < pool->count && i < pool->next + MOST_CANDIDATES; i++) {
        int candidate = pool->at[i].unit;
        if (pairing->taken[candidate])
            drop(pool, i);
        else if (candidate != unit && fits(context, unit, candidate))
            return pairing_join(pairing, unit, candidate);
    }
    return false;
}

void partner_pools_free(struct partner_pool *pools, size_t count)
{
    for (size_t i = 0; i < count; i++)
        free(pools[i].at);
    free(pools);
}
