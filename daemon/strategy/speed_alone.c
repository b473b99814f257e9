#include "daemon/strategy/speed_alone.h"

#include <stdlib.h>

#include "daemon/analysis/strays.h"
#include "daemon/strategy/pairing_patterns.h"

/* A tier that loses less under load needs no test without. */
static const double LEAST_TIER_DEFICIT = 0.1;

enum {
    FEW_SWITCHES = 6,
    ALONE_PAIRS = 8, /* of one tier in one round, where it has enough switches */
};

static bool needs_alone(const struct speed_rounds *rounds, const struct crossing_speed *alone)
{
    int needed = fabric_alone_tests_needed(rounds->tables.at->record.noisy);
    return alone->tests < (alone->deficit > HALF_SPEED ? needed : 1);
}

/* Where there are few others to hold it against, being far slower than inside a leaf is enough. */
static bool is_gross(const struct fabric_fit *fabric, const struct fabric_suspect *suspect)
{
    bool few = fabric->tiers[suspect->tier].groups <= FEW_SWITCHES;
    return !suspect->confirmed &&
           (suspect->deficit > HALF_SPEED || (few && suspect->loaded.deficit > HALF_SPEED));
}

/* Among a few switches, one may be in every pair and make the whole tier look slow. So they all
 * take turns, until each has sat one out. */
static bool tier_needs_alone(const struct speed_rounds *rounds, int number)
{
    const struct fabric_fit *fabric = &rounds->evidence->fabric;
    const struct tier_speed *tier = &fabric->tiers[number];
    for (size_t i = 0; i < fabric->suspect_count; i++)
        if (fabric->suspects[i].tier == number && is_gross(fabric, &fabric->suspects[i]))
            return tier->alone.tests == 0;
    return tier->loaded.deficit > LEAST_TIER_DEFICIT &&
           (tier->one_in_all || needs_alone(rounds, &tier->alone));
}

/* Each table in turn gets the first choice, and all keep off each other's uplinks. */
static void join_alone(struct speed_rounds *rounds, const struct fabric_suspect *suspect, int pairs,
                       bool *busy)
{
    size_t count = rounds->tables.count, failures = 0;
    for (size_t i = (size_t)rounds->rounds[PATTERN_ALONE]; pairs > 0 && failures < count; i++) {
        bool joined =
            (suspect->rail == NO_RAIL || suspect->rail == rounds->tables.at[i % count].rail) &&
            pairing_alone(&rounds->pairings[i % count], &rounds->evidence->fabric.tree, suspect,
                          busy, rounds->turns);
        pairs -= joined;
        failures = joined ? 0 : failures + 1;
    }
}

static void fill_switches(struct speed_rounds *rounds)
{
    const struct fabric_fit *fabric = &rounds->evidence->fabric;
    bool *busy = xcalloc(rounds->tables.cluster->part_count, sizeof *busy);
    for (const struct fabric_suspect *suspect = fabric->suspects;
         suspect < fabric->suspects + fabric->suspect_count; suspect++) {
        if (suspect->confirmed ? suspect->alone.tests == 0
                               : is_gross(fabric, suspect) && needs_alone(rounds, &suspect->alone))
            join_alone(rounds, suspect, 1, busy);
        if (!suspect->turn)
            busy[suspect->part] = true;
    }
    for (int tier = fabric->tree.top_tier; tier > 0; tier--)
        if (tier_needs_alone(rounds, tier))
            join_alone(rounds, &(struct fabric_suspect){tier, NO_PART, true, NO_RAIL}, ALONE_PAIRS,
                       busy);
    free(busy);
}

static void fill_stray(struct speed_rounds *rounds)
{
    size_t index;
    const struct path *path = strays_next_alone(rounds->tables, &index);
    if (path)
        pairing_join(&rounds->pairings[index], path->a, path->b);
}

void speed_alone_fill_links(struct speed_rounds *rounds)
{
    (speed_rounds_are_wired(rounds) ? fill_switches : fill_stray)(rounds);
}

bool speed_alone_comes_first(const struct speed_rounds *rounds)
{
    const struct fabric_fit *fabric = &rounds->evidence->fabric;
    const struct pair_table *first = rounds->tables.at;
    /* Retests of many units show in passing whether a lighter load helps, which may save this. */
    if (!speed_rounds_are_wired(rounds))
        return first->fit.relief != RELIEF_UNKNOWN || first->record.unit_count <= SMALL_LOG;
    bool gross = false;
    for (size_t i = 0; i < fabric->suspect_count; i++)
        gross |= is_gross(fabric, &fabric->suspects[i]);
    for (int tier = 1; tier <= fabric->tree.top_tier; tier++)
        gross |= fabric->tiers[tier].loaded.deficit > HALF_SPEED;
    return gross;
}

void speed_alone_fill_suspects(struct speed_rounds *rounds)
{
    for (size_t i = 0; i < rounds->tables.count; i++)
        pairing_retest_alone(&rounds->pairings[i], &rounds->tables.at[i].fit,
                             &rounds->evidence->fabric.tree);
}
