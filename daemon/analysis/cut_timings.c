#include "daemon/analysis/cut_timings.h"

#include <math.h>

static bool is_loaded(const struct timing *timing)
{
    return timing->pattern == PATTERN_ACROSS || timing->pattern == PATTERN_COVER ||
           timing->pattern == PATTERN_WITH_OUTSIDERS;
}

/* Its slowness has another cause, or it is slow with everyone. */
static bool is_left_out(const struct pair_log *record, int index)
{
    const struct unit *unit = &record->units[index];
    return unit->speed.past_cut || unit->health == HEALTH_SLOW ||
           (unit->health == HEALTH_SUSPECT && (int)unit->met_count == record->unit_count - 1);
}

struct cut_edge cut_edge_of(struct pair_tables tables, const struct pair_table *table,
                            const struct timing *timing)
{
    const struct path *path = &table->record.paths[timing->path];
    const struct speed_class *class = speed_fit_class(&table->fit, &table->record, timing);
    if (is_left_out(&table->record, path->a) || is_left_out(&table->record, path->b))
        class = NULL;
    return (struct cut_edge){pair_table_host(tables.cluster, table, path->a),
                             pair_table_host(tables.cluster, table, path->b),
                             class ? fmax(class->ceiling, class->normal) - timing->speed : NAN,
                             is_loaded(timing),
                             is_loaded(timing),
                             timing->pattern == PATTERN_AMONG};
}

struct cut_edges cut_collect_edges(struct pair_tables tables, const struct cut *cut)
{
    struct cut_edges edges = {0};
    PAIR_TABLES_FOREACH(table, tables) {
        if (!cut_is_on(cut, table))
            continue;
        PAIR_LOG_FOREACH_TIMING(timing, &table->record) {
            const struct cut_edge edge = cut_edge_of(tables, table, timing);
            if (!isnan(edge.deficit) && !timing->explained)
                *ARRAY_PUSH(edges.at, edges.count) = edge;
        }
    }
    /* Where all leaves are full, a fast pair only shows two hosts of one leaf, healthy or not. */
    double loaded = 0, slow = 0;
    for (size_t i = 0; i < edges.count; i++) {
        loaded += edges.at[i].loaded;
        slow += edges.at[i].loaded && edges.at[i].deficit > LEAST_CUT;
    }
    for (size_t i = 0; slow > fmax(FULL_SHARE * loaded, 2 * MANY_TIMINGS) && i < edges.count; i++)
        edges.at[i].typical &= edges.at[i].deficit > LEAST_CUT;
    return edges;
}

double cut_samples_error(const struct cut_samples *samples)
{
    double a = samples_deviation(&samples->outside), b = samples_deviation(&samples->across);
    return sqrt(fmax(a * a, 0) / fmax((double)samples->outside.count, 1) +
                fmax(b * b, 0) / fmax((double)samples->across.count, 1));
}

void cut_samples_free(struct cut_samples *samples)
{
    samples_free(&samples->outside);
    samples_free(&samples->across);
}

static void drop_fast(struct samples *deficits)
{
    size_t kept = 0;
    for (size_t i = 0; i < deficits->count; i++)
        if (deficits->at[i] > LEAST_CUT)
            deficits->at[kept++] = deficits->at[i];
    deficits->count = kept;
}

struct cut_samples cut_collect_samples(struct pair_tables tables, const struct cut *cut, int first)
{
    struct cut_samples samples = {0};
    PAIR_TABLES_FOREACH(table, tables) {
        PAIR_LOG_FOREACH_TIMING(timing, &table->record) {
            if (!cut_is_on(cut, table) || timing->explained || timing->round < first ||
                !is_loaded(timing))
                continue;
            const struct cut_edge edge = cut_edge_of(tables, table, timing);
            if (cut_crossings(cut, &edge) <= 1)
                samples_add(cut_crossings(cut, &edge) ? &samples.across : &samples.outside,
                            edge.deficit);
        }
    }
    if (cut->crowded) {
        drop_fast(&samples.outside);
        drop_fast(&samples.across);
    }
    return samples;
}

double cut_samples_gap(const struct cut_samples *samples)
{
    return samples_mean(&samples->across) - fmax(samples_mean(&samples->outside), 0);
}
