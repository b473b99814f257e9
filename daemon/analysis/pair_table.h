/* The tests among one set of units, and the ranks that each unit stands for. */
#pragma once

#include "daemon/analysis/speed_fit.h"

enum {
    NO_RAIL = -1
};

struct pair_table {
    struct pair_log record;
    struct speed_fit fit;
    struct ranks *units;
    double bytes; /* of the largest calls that a pair was timed with */
    int rail;     /* or NO_RAIL */
};

/* Tables that are tested side by side, so that their rounds load one fabric. Borrowed. */
struct pair_tables {
    const struct cluster *cluster;
    struct pair_table *at;
    size_t count;
};

#define PAIR_TABLES_FOREACH(table, tables) \
    for (struct pair_table *table = (tables).at; table < (tables).at + (tables).count; table++)

static inline int pair_table_host(const struct cluster *cluster, const struct pair_table *table,
                                  int unit)
{
    return cluster->ranks[table->units[unit].at[0]].host;
}

/* Pairs alone judge only the hosts. The switches, the sensitivity and the figures are those under
 * load. */
static inline const struct speed_level *pair_table_loaded_level(const struct pair_table *table)
{
    return table->record.alone_after ? &table->fit.before_alone : &table->fit.level;
}
