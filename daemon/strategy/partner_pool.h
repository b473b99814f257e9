/* Units that wait to be chosen as partners. After a large cut thousands of units look for one, so
 * each looks only at the first few that are still free. */
#pragma once

#include "daemon/strategy/pairing.h"

/* Zeroed is empty. */
struct partner_pool {
    struct pooled_unit {
        int unit, order;
    } * at;
    size_t count, next;
    bool sorted;
};

typedef bool partner_fits(const void *context, int unit, int candidate);

/* Units of a lower `order` are chosen first. */
void partner_pool_add(struct partner_pool *pool, int unit, int order);
/* The first that is free, or -1. */
int partner_pool_first(struct partner_pool *pool, const struct pairing *pairing);
/* Joins a free unit with the first that is free and fits. */
bool partner_pool_join(struct partner_pool *pool, struct pairing *pairing, int unit,
                       partner_fits *fits, const void *context);
/* Frees an array of pools. */
void partner_pools_free(struct partner_pool *pools, size_t count);
