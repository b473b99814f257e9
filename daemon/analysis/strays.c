/* A stray is a slow timing of two units that are both fast with others. Where strays are common,
 * the paths that never reached half the speed are timed alone, one by one. That ends when most were
 * fast alone, which means oversubscription, or enough were slow, which means slow links. */
#include "daemon/analysis/strays.h"

#include <stdlib.h>

#include "daemon/analysis/fabric_fit.h"
#include "proto/util/stats.h"

static const double LEAST_COMMON_DEFICIT = 0.1;

bool strays_are_common(const struct pair_table *table)
{
    return !table->record.wired &&
           (table->fit.many_strays ||
            (table->fit.uneven && table->fit.loaded_deficit > LEAST_COMMON_DEFICIT));
}

static bool has_proven_ends(const struct pair_table *table, const struct timing *timing)
{
    const struct pair_log *record = &table->record;
    const struct path *path = &record->paths[timing->path];
    return !timing->explained && speed_fit_class(&table->fit, record, timing) &&
           path->health != HEALTH_SLOW && path->failures == 0 &&
           record->units[path->a].speed.proofs > 0 && record->units[path->b].speed.proofs > 0;
}

struct lone_strays strays_alone(struct pair_tables tables)
{
    struct lone_strays lone = {0};
    struct samples deficits = {0};
    const struct pair_table *tables_of[2] = {0};
    const struct path *examples[2] = {0}; /* a fast one, and a slow one */
    PAIR_TABLES_FOREACH(table, tables) {
        PAIR_LOG_FOREACH_TIMING(timing, &table->record) {
            if (timing->pattern != PATTERN_ALONE || !has_proven_ends(table, timing))
                continue;
            samples_add(&deficits, timing->deficit);
            bool slow = timing->deficit > HALF_SPEED;
            lone.slow += slow;
            lone.fast += !slow;
            tables_of[slow] = table;
            examples[slow] = &table->record.paths[timing->path];
        }
    }
    lone.table = tables_of[lone.slow > lone.fast];
    lone.path = examples[lone.slow > lone.fast];
    lone.deficit = samples_median(&deficits);
    samples_free(&deficits);
    return lone;
}

bool strays_show_slow_links(struct pair_tables tables)
{
    const struct lone_strays lone = strays_alone(tables);
    return lone.slow > lone.fast && lone.slow >= fabric_alone_tests_needed(tables.at->record.noisy);
}

/* Of paths that never reached half the speed, the one that shared its links least. */
static const struct path *find_likeliest(const struct pair_table *table, bool again)
{
    const struct pair_log *record = &table->record;
    bool *passed_over = xcalloc(record->path_count, sizeof *passed_over);
    PAIR_LOG_FOREACH_TIMING(timing, record)
        passed_over[timing->path] |=
            timing->deficit <= HALF_SPEED || (timing->pattern == PATTERN_ALONE && !again);
    const struct timing *best = NULL;
    PAIR_LOG_FOREACH_TIMING(timing, record)
        if (!passed_over[timing->path] && has_proven_ends(table, timing) &&
            (!best || timing->sharers < best->sharers ||
             (timing->sharers == best->sharers && timing->deficit > best->deficit)))
            best = timing;
    free(passed_over);
    return best ? &record->paths[best->path] : NULL;
}

const struct path *strays_next_alone(struct pair_tables tables, size_t *index)
{
    const struct lone_strays lone = strays_alone(tables);
    if (lone.fast > lone.slow || strays_show_slow_links(tables))
        return NULL;
    PAIR_TABLES_FOREACH(table, tables)
        if (table->fit.fast_when_light)
            return NULL;
    for (*index = 0; *index < tables.count; ++*index) {
        const struct pair_table *table = &tables.at[*index];
        if (!strays_are_common(table))
            continue;
        const struct path *path = find_likeliest(table, false);
        if (!path && lone.slow > 1)
            path = find_likeliest(table, true);
        if (path)
            return path;
    }
    return NULL;
}
