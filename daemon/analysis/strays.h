/* Slow pairs of sound units, where no topology and no one cut explains them. Either the whole tier
 * is oversubscribed, or its links are slow; only pairs that have the fabric to themselves tell. */
#pragma once

#include "daemon/analysis/pair_table.h"

/* What such pairs got alone. */
struct lone_strays {
    int slow, fast;                 /* under half the speed, and not */
    double deficit;                 /* the median; NaN if there were none */
    const struct pair_table *table; /* of a typical one, or NULL */
    const struct path *path;
};

/* Whether the table has enough of them to speak of. */
bool strays_are_common(const struct pair_table *table);
struct lone_strays strays_alone(struct pair_tables tables);
bool strays_show_slow_links(struct pair_tables tables);
/* The path to time alone next, with its table's index. NULL if that is settled. */
const struct path *strays_next_alone(struct pair_tables tables, size_t *index);
