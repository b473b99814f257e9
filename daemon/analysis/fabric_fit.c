/* Each tier's pairs are sorted by load (tier_fit.c), and its suspects found (tier_blame.c). Lower
 * tiers go first, since higher ones cross them too. Then every timing is put down to a suspect or
 * to its tier. A suspect that the timings under load leave open is confirmed if pairs that have its
 * uplinks to themselves get under half the speed, while those of the rest do not. */
#include "daemon/analysis/fabric_fit.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/tier_fit.h"
#include "proto/util/stats.h"

enum {
    NOISY_ALONE_TESTS = 5
};

void fabric_fit_free(struct fabric_fit *fit)
{
    switch_tree_free(&fit->tree);
    free(fit->suspects);
}

int fabric_alone_tests_needed(bool noisy)
{
    return noisy ? NOISY_ALONE_TESTS : LEAST_TESTS;
}

bool fabric_fit_tier_fails(const struct fabric_fit *fit, int tier, bool noisy)
{
    const struct crossing_speed *alone = &fit->tiers[tier].alone;
    return alone->deficit > HALF_SPEED && alone->tests >= fabric_alone_tests_needed(noisy);
}

struct speed_samples {
    struct samples speeds, deficits;
};

static struct crossing_speed summarise(struct speed_samples *samples)
{
    struct crossing_speed speed = {(int)samples->speeds.count, samples_median(&samples->speeds),
                                   samples_median(&samples->deficits)};
    samples_free(&samples->speeds);
    samples_free(&samples->deficits);
    return speed;
}

/* The number of the suspect that the timing belongs to, or else of its tier after those;
 * -1 if it says nothing of either. */
static int owner_of(const struct fabric_fit *fit, const struct pair_table *table,
                    const struct timing *timing)
{
    const struct pair_log *record = &table->record;
    const struct path *path = &record->paths[timing->path];
    const struct switch_route route = fabric_fit_route(fit, record, timing);
    const int leaves[] = {record->units[path->a].leaf, record->units[path->b].leaf};
    if (route.ends[0] == NO_PART || !fabric_has_sound_ends(record, timing) ||
        fabric_fit_is_held_back(fit, leaves, route.tier, table->rail))
        return -1;
    for (size_t i = 0; i < fit->suspect_count; i++)
        if (fabric_suspect_has(&fit->suspects[i], &route, table->rail))
            return (int)i;
    return (int)fit->suspect_count + route.tier;
}

static bool crosses_a_suspect(const struct fabric_fit *fit, const struct pair_table *table,
                              const struct timing *timing)
{
    const struct path *path = &table->record.paths[timing->path];
    const int leaves[] = {table->record.units[path->a].leaf, table->record.units[path->b].leaf};
    if (fit->suspect_count == 0 || leaves[0] == NO_PART || leaves[1] == NO_PART)
        return false;
    return fabric_fit_is_held_back(
        fit, leaves, fabric_fit_route(fit, &table->record, timing).tier + 1, table->rail);
}

static void measure(struct fabric_fit *fit, struct pair_tables tables)
{
    size_t count = fit->suspect_count + COUNT_OF(fit->tiers);
    struct speed_samples *loaded = xcalloc(2 * count, sizeof *loaded), *alone = loaded + count;
    PAIR_TABLES_FOREACH(table, tables) {
        PAIR_LOG_FOREACH_TIMING(timing, &table->record) {
            int owner = owner_of(fit, table, timing);
            bool inside = timing->link != LINK_UPLINKS;
            timing->explained = crosses_a_suspect(fit, table, timing);
            struct speed_samples *samples = inside || timing->pattern == PATTERN_ACROSS ? loaded
                                            : timing->pattern == PATTERN_ALONE          ? alone
                                                                                        : NULL;
            if (owner < 0 || !samples)
                continue;
            samples_add(&samples[owner].speeds, timing->speed);
            samples_add(&samples[owner].deficits,
                        fabric_inside_speed(table, timing) - timing->speed);
        }
    }
    for (size_t i = 0; i < count; i++) {
        bool suspect = i < fit->suspect_count;
        *(suspect ? &fit->suspects[i].loaded : &fit->tiers[i - fit->suspect_count].loaded) =
            summarise(&loaded[i]);
        *(suspect ? &fit->suspects[i].alone : &fit->tiers[i - fit->suspect_count].alone) =
            summarise(&alone[i]);
    }
    free(loaded);
}

/* The switches just below a suspect, and the speeds of their pairs that go beyond it. */
struct below_suspect {
    struct ranks groups;
    struct samples *speeds; /* by part */
};

static void add_below(const struct fabric_fit *fit, const struct fabric_suspect *suspect,
                      const struct pair_log *record, const struct timing *timing,
                      struct below_suspect *below)
{
    const struct path *path = &record->paths[timing->path];
    const struct switch_route route = fabric_fit_route(fit, record, timing);
    const int leaves[] = {record->units[path->a].leaf, record->units[path->b].leaf};
    for (int end = 0; route.ends[0] != NO_PART && end < 2; end++) {
        int group = switch_tree_below(&fit->tree, leaves[end], suspect->tier);
        if (fit->tree.cluster->parts[group].parent != suspect->part)
            continue;
        ranks_add(&below->groups, group);
        if (route.tier > suspect->tier && timing->pattern == PATTERN_ACROSS &&
            fabric_has_sound_ends(record, timing))
            samples_add(&below->speeds[group], timing->speed);
    }
}

/* Under a switch with two below it, every pair takes the uplinks of both. Pairs that go higher take
 * those of only one, and show whether that one is the cause. */
static void narrow_suspect(const struct fabric_fit *fit, struct pair_tables tables,
                           struct fabric_suspect *suspect)
{
    size_t parts = tables.cluster->part_count;
    struct below_suspect below = {.speeds = xcalloc(parts, sizeof *below.speeds)};
    PAIR_TABLES_FOREACH(table, tables)
        PAIR_LOG_FOREACH_TIMING(timing, &table->record)
            add_below(fit, suspect, &table->record, timing, &below);
    double gap = below.groups.count == 2 ? samples_median(&below.speeds[below.groups.at[0]]) -
                                               samples_median(&below.speeds[below.groups.at[1]])
                                         : 0;
    if (fabs(gap) > fmax(suspect->deficit / 2, LEAST_FABRIC_FAULT)) {
        suspect->part = below.groups.at[gap > 0];
        suspect->turn = false;
    }
    for (size_t i = 0; i < parts; i++)
        samples_free(&below.speeds[i]);
    free(below.speeds);
    ranks_free(&below.groups);
}

void fabric_fit_review(struct fabric_fit *fit, struct pair_tables tables)
{
    struct tier_fit lowest = {fit, tables};
    fit->suspect_count = 0;
    memset(fit->tiers, 0, sizeof fit->tiers);
    for (int tier = 1; tier <= fit->tree.top_tier; tier++) {
        struct tier_fit higher = {fit, tables};
        struct tier_fit *own = lowest.count == 0 ? &lowest : &higher;
        own->tier = tier;
        tier_fit_sort(own, &lowest);
        size_t first = fit->suspect_count;
        tier_fit_blame(own);
        for (size_t i = first; i < fit->suspect_count; i++)
            if (fit->suspects[i].turn && fit->suspects[i].part != NO_PART)
                narrow_suspect(fit, tables, &fit->suspects[i]);
        free(own->crossings);
        ranks_free(&own->lone);
    }
    measure(fit, tables);
    for (struct fabric_suspect *each = fit->suspects; each < fit->suspects + fit->suspect_count;
         each++)
        each->confirmed |=
            each->alone.tests >= fabric_alone_tests_needed(tables.at->record.noisy) &&
            each->alone.deficit > HALF_SPEED &&
            each->alone.deficit - fit->tiers[each->tier].alone.deficit > HALF_SPEED / 2;
}
