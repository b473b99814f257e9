/* The speeds of tiers and switches, for people and for the report. */
#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/pair_evidence.h"
#include "proto/plan/catalog.h"
#include "proto/util/speed.h"
#include "proto/util/stats.h"

/* Takes a logarithm, and leaves NaN out. */
static void add_speed(cJSON *figure, const char *key, double speed)
{
    if (!isnan(speed))
        speed_add_rounded(figure, key, exp(speed));
}

static void add_tier(cJSON *figures, int number, const struct tier_speed *tier)
{
    cJSON *figure = table_add_figure(figures, "tier_bandwidth");
    json_add_integer(figure, "tier", number);
    if (tier->groups > 0)
        json_add_integer(figure, "groups", tier->groups);
    json_add_integer(figure, "pairs_tested", tier->loaded.tests);
    add_speed(figure, "busbw", tier->loaded.speed);
    add_speed(figure, "alone", tier->alone.tests ? tier->alone.speed : NAN);
    add_speed(figure, "ratio", number == 0 ? 0 : -tier->loaded.deficit);
}

struct switch_speeds {
    struct samples inside, across, alone;
    struct ranks ranks; /* that were paired */
};

/* Empties the speeds. */
static cJSON *add_switch(cJSON *figures, const struct cluster *cluster, const char *name, int tier,
                         struct switch_speeds *speeds)
{
    struct buf hosts = {0};
    cJSON *figure = json_add_object(figures, NULL);
    cluster_name_hosts(&hosts, cluster, &speeds->ranks);
    json_add_text(figure, "table", "switch_bandwidth");
    json_add_text(figure, "switch", name);
    json_add_integer(figure, "tier", tier);
    json_add_text(figure, "hosts", buf_text(&hosts));
    add_speed(figure, "inside", samples_median(&speeds->inside));
    add_speed(figure, "across", samples_median(&speeds->across));
    add_speed(figure, "alone", samples_median(&speeds->alone));
    samples_free(&speeds->inside);
    samples_free(&speeds->across);
    samples_free(&speeds->alone);
    ranks_free(&speeds->ranks);
    buf_free(&hosts);
    return figure;
}

static void add_timing(struct switch_speeds *speeds, const struct timing *timing, bool inside)
{
    if (inside)
        samples_add(&speeds->inside, timing->speed);
    else if (timing->pattern == PATTERN_ACROSS || timing->pattern == PATTERN_WITH_OUTSIDERS)
        samples_add(&speeds->across, timing->speed);
    else if (timing->pattern == PATTERN_ALONE)
        samples_add(&speeds->alone, timing->speed);
}

static bool has_suspect_uplinks(const struct fabric_fit *fabric, const struct switch_route *route,
                                int end, int rail)
{
    const struct switch_route own = {
        route->tier, {route->ends[end], route->ends[end]}, route->turn};
    for (size_t i = 0; i < fabric->suspect_count; i++)
        if (!fabric->suspects[i].turn && fabric_suspect_has(&fabric->suspects[i], &own, rail))
            return true;
    return false;
}

/* A switch must not look slow for having crossed to one that is. */
static void add_to_ends(const struct fabric_fit *fabric, const struct pair_table *table,
                        const struct timing *timing, struct switch_speeds *speeds)
{
    const struct path *path = &table->record.paths[timing->path];
    const int leaves[] = {table->record.units[path->a].leaf, table->record.units[path->b].leaf};
    const struct switch_route route = fabric_fit_route(fabric, &table->record, timing);
    if (route.ends[0] == NO_PART || pair_log_ran_alone(&table->record, timing) ||
        fabric_fit_is_held_back(fabric, leaves, route.tier, table->rail))
        return;
    for (int end = 0; end <= (route.tier > 0); end++)
        if (has_suspect_uplinks(fabric, &route, end, table->rail) ||
            !has_suspect_uplinks(fabric, &route, !end, table->rail))
            add_timing(&speeds[route.ends[end]], timing, route.tier == 0);
}

static void add_switches(const struct pair_evidence *evidence, cJSON *figures)
{
    const struct cluster *cluster = evidence->cluster;
    const struct fabric_fit *fabric = &evidence->fabric;
    struct switch_speeds *speeds = xcalloc(cluster->part_count, sizeof *speeds);
    PAIR_TABLES_FOREACH(table, pair_evidence_network(evidence))
        PAIR_LOG_FOREACH_TIMING(timing, &table->record)
            add_to_ends(fabric, table, timing, speeds);
    for (size_t i = 0; i < evidence->ranks.count; i++)
        for (int part = cluster->ranks[evidence->ranks.at[i]].leaf; part != NO_PART;
             part = cluster->parts[part].parent)
            ranks_add(&speeds[part].ranks, evidence->ranks.at[i]);
    for (size_t i = 0; i < cluster->part_count; i++) {
        const struct part *part = &cluster->parts[i];
        if (speeds[i].ranks.count == 0)
            continue;
        cJSON *figure =
            add_switch(figures, cluster, part->name, fabric->tree.heights[i], &speeds[i]);
        if (part->parent != NO_PART)
            json_add_text(figure, "parent", cluster->parts[part->parent].name);
    }
    free(speeds);
}

static void add_side(const struct pair_evidence *evidence, const struct cut *cut,
                     enum cut_label side, const char *name, cJSON *figures)
{
    const struct cluster *cluster = evidence->cluster;
    struct switch_speeds speeds = {0};
    cut_list_side(cut, pair_evidence_network(evidence), side, &speeds.ranks);
    PAIR_TABLES_FOREACH(table, pair_evidence_network(evidence)) {
        PAIR_LOG_FOREACH_TIMING(timing, &table->record) {
            const struct path *path = &table->record.paths[timing->path];
            int ends = (cut->sides.labels[pair_table_host(cluster, table, path->a)] == (char)side) +
                       (cut->sides.labels[pair_table_host(cluster, table, path->b)] == (char)side);
            if (ends > 0 && cut_is_on(cut, table))
                add_timing(&speeds, timing, ends == 2);
        }
    }
    json_add_flag(add_switch(figures, cluster, name, 0, &speeds), "inferred", true);
}

void fabric_figures_add(const struct pair_evidence *evidence, cJSON *figures)
{
    const struct pair_tables tables = pair_evidence_network(evidence);
    if (tables.count > 0 && tables.at->record.wired && evidence->timed) {
        for (int tier = 0; tier <= evidence->fabric.tree.top_tier; tier++)
            if (evidence->fabric.tiers[tier].loaded.tests > 0)
                add_tier(figures, tier, &evidence->fabric.tiers[tier]);
        add_switches(evidence, figures);
    }
    const struct cut *last = NULL;
    for (size_t i = 0; i < evidence->cuts.count && evidence->cuts.cuts[i].verdict != CUT_OPEN;
         i++) {
        char *name = xasprintf("group%zu", i + 1);
        last = &evidence->cuts.cuts[i];
        add_side(evidence, last, CUT_INSIDE, name, figures);
        free(name);
    }
    if (last)
        add_side(evidence, last, CUT_OUTSIDE, "rest", figures);
}
