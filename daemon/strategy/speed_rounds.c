/* The coverage comes first, and its length does not grow with the hosts:
 *
 *     with leaves     two rounds inside them, and two across each tier, all crossing at once
 *     without         the links of the ring, and two rounds of random pairs
 *
 * Then the first of these that has anything to do fills each round:
 *
 *     all further pairs, where there are few hosts or several speeds
 *     the test of a cut that the timings suggest
 *     retests of doubted paths and units, under a light load
 *     another round for rails or switches in doubt, or without a switch that is in most pairs
 *     single pairs across tiers and switches that were slow under load, or that stand for many
 *     a single suspect, where those retested with it may have slowed it
 *     with leaves, where timings vary too much to judge the hosts: all anew, one pair at a time */
#include "daemon/strategy/speed_rounds.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/rail_speed.h"
#include "daemon/strategy/link_sharers.h"
#include "daemon/strategy/pairing_patterns.h"
#include "daemon/strategy/speed_alone.h"

/* A smaller deficit is no sign of a cut. */
static const double LEAST_ODD_DEFICIT = 0.15;

enum {
    MOST_INSIDE_ROUNDS = 8,
    MOST_COMPLETING_ROUNDS = 16,
    SAMPLED_TABLES = 2,
    MOST_ACROSS_ROUNDS = 8, /* beyond the coverage */
    MOST_ALONE_ROUNDS = 16,
    LAST_ROUNDS = 8, /* go first to what awaits a test alone, or it would never be reported */
};

static void add_coverage(struct speed_rounds *rounds, enum pattern_kind kind, int tier)
{
    rounds->coverage[rounds->coverage_count++] = (struct round_pattern){kind, tier};
}

static void fit_tables(const struct speed_rounds *rounds)
{
    PAIR_TABLES_FOREACH(table, rounds->tables) {
        speed_fit_review(&table->fit, &table->record);
        speed_proof_review(&table->fit, &table->record, rounds->pairings->coverage == COVER_ALL);
    }
}

void speed_rounds_free(struct speed_rounds *rounds)
{
    free(rounds->turns);
}

void speed_rounds_start(struct speed_rounds *rounds, struct pair_evidence *evidence,
                        struct pair_tables tables, struct pairing *pairings, enum speed_goal goal)
{
    speed_rounds_free(rounds);
    *rounds =
        (struct speed_rounds){evidence, tables, pairings, goal,
                              .turns = xcalloc(tables.cluster->part_count, sizeof *rounds->turns)};
    bool wired = true;
    int units = 0, total = 0;
    PAIR_TABLES_FOREACH(table, tables) {
        wired &= table->record.wired;
        units = MAX_OF(units, table->record.unit_count);
        total += table->record.unit_count;
    }
    PAIR_TABLES_FOREACH(table, tables) {
        table->record.wired = wired;
        table->record.inside_only = goal == SPEED_COVERAGE || goal == SPEED_RETESTS;
        table->record.others = total - table->record.unit_count;
        table->record.seed = table->rail + 1;
    }
    fit_tables(rounds);
    if (goal == SPEED_RETESTS)
        return;
    rounds->covering = pairings->coverage == COVER_ALL || (units <= FEW_UNITS && !wired);
    /* Whole hosts have been round the ring, so rails need only half of it. */
    int turns = rounds->covering ? 0 : wired || tables.at->rail == NO_RAIL ? 2 : 1;
    int tiers = wired ? evidence->fabric.tree.top_tier : !rounds->covering;
    for (int turn = 0; turn < turns; turn++)
        add_coverage(rounds, PATTERN_INSIDE, turn);
    for (int tier = 1; goal != SPEED_COVERAGE && tier <= tiers; tier++) {
        if (wired && !switch_tree_has_tier(&evidence->fabric.tree, tier))
            continue;
        add_coverage(rounds, PATTERN_ACROSS, tier);
        add_coverage(rounds, PATTERN_ACROSS, tier);
    }
}

int speed_rounds_planned(const struct speed_rounds *rounds)
{
    bool own = rounds->pairings->coverage == COVER_ALL || rounds->coverage_count == 0;
    return rounds->coverage_count + (own ? pairing_coverage_rounds(rounds->pairings) : 0);
}

static bool any_pairs(const struct speed_rounds *rounds)
{
    for (size_t i = 0; i < rounds->tables.count; i++)
        if (rounds->pairings[i].count > 0)
            return true;
    return false;
}

static void fill_for_cut(struct speed_rounds *rounds, const struct cut *cut)
{
    bool any = false;
    for (size_t i = 0; i < rounds->tables.count; i++) {
        struct pairing *pairing = &rounds->pairings[i];
        bool with_outsiders = cut->next == PATTERN_WITH_OUTSIDERS;
        if (cut_is_on(cut, &rounds->tables.at[i]) && !(with_outsiders && cut->crowded) &&
            !(any && cut->next == PATTERN_ALONE))
            pairing_for_cut(pairing, rounds->tables.cluster, &rounds->tables.at[i], cut);
        if (with_outsiders)
            pairing_across(pairing, &rounds->evidence->fabric.tree, 1);
        any |= pairing->count > 0;
    }
}

/* Rails share a fabric, so what one finds uneven is so for all. */
static void share_unevenness(const struct speed_rounds *rounds)
{
    bool uneven = false, news = false;
    PAIR_TABLES_FOREACH(table, rounds->tables)
        uneven |= speed_fit_finds_uneven(&table->fit, &table->record);
    PAIR_TABLES_FOREACH(table, rounds->tables) {
        news |= uneven && !table->fit.uneven;
        table->fit.uneven |= uneven;
    }
    if (news)
        fit_tables(rounds);
}

/* Common strays are sampled in a round of their own, to show what they do alone. Retests of units
 * may well show that much in passing, so they go first while there is hope of it. */
static void sample_strays(struct speed_rounds *rounds, bool urgent)
{
    PAIR_TABLES_FOREACH(table, rounds->tables)
        if (table->fit.relief == RELIEF_SEEN)
            return;
    for (size_t i = 0, sampled = 0; i < rounds->tables.count && sampled < SAMPLED_TABLES; i++) {
        const struct speed_fit *fit = &rounds->tables.at[i].fit;
        sampled += fit->many_strays;
        if (!urgent || fit->relief == RELIEF_NONE)
            pairing_retest_paths(&rounds->pairings[i], fit, &rounds->evidence->fabric.tree, true);
    }
}

static void fill_retests(struct speed_rounds *rounds)
{
    const struct switch_tree *tree = &rounds->evidence->fabric.tree;
    bool retesting = rounds->goal != SPEED_COVERAGE, failing = any_pairs(rounds);
    if (retesting) {
        share_unevenness(rounds);
        sample_strays(rounds, true);
    }
    bool sampling = any_pairs(rounds) && !failing;
    for (size_t i = 0; i < rounds->tables.count && !sampling; i++) {
        const struct speed_fit *fit = &rounds->tables.at[i].fit;
        if (retesting && !fit->uneven)
            pairing_retest_paths(&rounds->pairings[i], fit, tree, false);
        if (retesting)
            pairing_retest_units(&rounds->pairings[i], fit, tree);
        pairing_time_the_rest(&rounds->pairings[i]);
    }
    if (retesting && !any_pairs(rounds)) {
        for (size_t i = 0; i < rounds->tables.count; i++)
            pairing_retest_paths(&rounds->pairings[i], &rounds->tables.at[i].fit, tree, false);
        sample_strays(rounds, false);
    }
    /* Pairs inside leaves disturb nobody, and keep the machines as busy as they were. */
    bool any = any_pairs(rounds) && !rounds->tables.at->record.alone_after;
    for (size_t i = 0; any && speed_rounds_are_wired(rounds) && rounds->goal != SPEED_COVERAGE &&
                       i < rounds->tables.count;
         i++)
        pairing_inside(&rounds->pairings[i], rounds->pairings[i].record->round, false);
}

static void fill_table(struct speed_rounds *rounds, size_t index)
{
    const struct switch_tree *tree = &rounds->evidence->fabric.tree;
    const struct pair_table *table = &rounds->tables.at[index];
    struct pairing *pairing = &rounds->pairings[index];
    if (rounds->last.kind == PATTERN_INSIDE) {
        pairing_inside(pairing, rounds->last.tier, true);
    } else if (rounds->last.kind == PATTERN_ACROSS) {
        /* Large leaves can spare a pair, which saves a round later. */
        if (table->record.wired && table->record.unit_count > SMALL_LOG)
            pairing_retest_inside(pairing, &table->fit, tree);
        if (rounds->last.without_largest)
            pairing_leave_out(pairing, tree, rounds->last.tier,
                              rounds->evidence->fabric.tiers[rounds->last.tier].in_most);
        pairing_across(pairing, tree, rounds->last.tier);
    } else {
        (rounds->completing ? pairing_cover_unmet : pairing_cover)(pairing);
        if (pairing->count > 0 && pairing->coverage != COVER_ALL)
            pairing_fill(pairing);
    }
}

static void fill(struct speed_rounds *rounds)
{
    const struct cut *cut = cut_fit_open(&rounds->evidence->cuts);
    if (rounds->last.kind == PATTERN_SUSPECT_ALONE)
        speed_alone_fill_suspects(rounds);
    else if (rounds->last.kind == PATTERN_RETEST)
        fill_retests(rounds);
    else if (cut && rounds->goal == SPEED_FABRIC)
        fill_for_cut(rounds, cut);
    else if (rounds->last.kind == PATTERN_ALONE)
        speed_alone_fill_links(rounds);
    else
        for (size_t i = 0; i < rounds->tables.count; i++)
            fill_table(rounds, i);
}

static bool try_round(struct speed_rounds *rounds, struct round_pattern pattern)
{
    rounds->last = pattern;
    for (size_t i = 0; i < rounds->tables.count; i++) {
        pairing_begin(&rounds->pairings[i]);
        pairing_retest_failures(&rounds->pairings[i]);
    }
    fill(rounds);
    link_sharers_describe(rounds->tables, rounds->pairings, pattern.kind);
    for (size_t i = 0; i < rounds->tables.count; i++)
        pairing_restart_suspects(&rounds->pairings[i], pattern.kind == PATTERN_RETEST);
    if (!any_pairs(rounds))
        return false;
    /* Also where it sits out, so that one number means one round in every table. */
    PAIR_TABLES_FOREACH(table, rounds->tables)
        table->record.round++;
    return true;
}

static bool try_pattern(struct speed_rounds *rounds, enum pattern_kind kind, int tier)
{
    return try_round(rounds, (struct round_pattern){kind, tier});
}

static bool try_again(struct speed_rounds *rounds, enum pattern_kind kind, int tier, int most)
{
    bool planned = rounds->rounds[kind] < most && try_pattern(rounds, kind, tier);
    rounds->rounds[kind] += planned;
    return planned;
}

static bool is_covering(const struct speed_rounds *rounds)
{
    return rounds->covering &&
           rounds->tables.at->record.round < pairing_coverage_rounds(rounds->pairings);
}

static bool plan_coverage(struct speed_rounds *rounds)
{
    if (is_covering(rounds) && try_pattern(rounds, PATTERN_COVER, 0))
        return true;
    while (rounds->covered < rounds->coverage_count) {
        const struct round_pattern *next = &rounds->coverage[rounds->covered++];
        if (try_pattern(rounds, next->kind, next->tier))
            return true;
    }
    return false;
}

/* On a few hosts, a handful of timings fits many stories, and all pairs cost little. On more, that
 * is worth it only where the speeds do not change with the load. */
static bool wants_all_pairs(const struct speed_rounds *rounds)
{
    PAIR_TABLES_FOREACH(table, rounds->tables) {
        const struct pair_log *record = &table->record;
        int odd = table->fit.strays;
        for (int i = 0; i < record->unit_count; i++)
            odd += record->units[i].health == HEALTH_SUSPECT &&
                   record->units[i].speed.best > LEAST_ODD_DEFICIT;
        if (table->fit.strays_persist || (record->unit_count <= SMALL_LOG && odd > 1))
            return true;
    }
    return false;
}

static bool plan_all_pairs(struct speed_rounds *rounds)
{
    if (rounds->completed || cut_fit_open(&rounds->evidence->cuts) ||
        !(rounds->completing || wants_all_pairs(rounds)))
        return false;
    rounds->completing = true;
    if (try_again(rounds, PATTERN_COVER, 0, MOST_COMPLETING_ROUNDS))
        return true;
    rounds->completed = true;
    rounds->evidence->cuts.exhausted = false;
    return false;
}

static bool plan_cut(struct speed_rounds *rounds)
{
    struct cut_fit *cuts = &rounds->evidence->cuts;
    if (cut_fit_review(cuts, rounds->tables))
        fit_tables(rounds);
    struct cut *cut = cut_fit_open(cuts);
    if (!cut) {
        /* A leaf on one rail gets one timing a round for each host, and may take more to show. */
        bool again = !rounds->tables.at->fit.uneven &&
                     cut_fit_doubts_a_rail(cuts, rounds->tables) &&
                     try_again(rounds, PATTERN_ACROSS, 1, MOST_ACROSS_ROUNDS);
        cuts->exhausted &= !again;
        return again;
    }
    cut->rounds[cut->next]++;
    return try_pattern(rounds, cut->next, 0) || plan_cut(rounds);
}

/* A switch that is in most pairs sets the speed of its tier, so the others must cross without it to
 * show whether they do better: twice, and then in every other round while it is in doubt. */
static bool plan_without_largest(struct speed_rounds *rounds)
{
    const struct fabric_fit *fabric = &rounds->evidence->fabric;
    for (int number = 1; speed_rounds_are_wired(rounds) && number <= fabric->tree.top_tier;
         number++) {
        const struct tier_speed *tier = &fabric->tiers[number];
        bool doubted = false, named = false;
        for (size_t i = 0; i < fabric->suspect_count; i++) {
            doubted |= fabric->suspects[i].part == tier->in_most;
            named |= fabric->suspects[i].tier == number && fabric->suspects[i].confirmed;
        }
        int *had = &rounds->without_largest[number];
        bool due = doubted ? *had <= rounds->rounds[PATTERN_ACROSS]
                           : *had < 2 && tier->loaded.deficit > LEAST_FABRIC_FAULT;
        if (tier->in_most == NO_PART || named || !due)
            continue;
        ++*had;
        if (try_round(rounds, (struct round_pattern){PATTERN_ACROSS, number, true}))
            return true;
    }
    return false;
}

static bool plan_fabric(struct speed_rounds *rounds)
{
    const struct fabric_fit *fabric = &rounds->evidence->fabric;
    bool wanted = rail_speed_any_doubt(rounds->evidence);
    PAIR_TABLES_FOREACH(table, rounds->tables)
        wanted |= speed_rounds_are_wired(rounds) &&
                  speed_lacks_timings(&table->fit.level, table->record.unit_count);
    if (wanted && !rounds->tables.at->fit.uneven &&
        try_again(rounds, PATTERN_INSIDE, rounds->tables.at->record.round, MOST_INSIDE_ROUNDS))
        return true;
    if (plan_without_largest(rounds))
        return true;
    for (size_t i = 0; i < fabric->suspect_count; i++)
        if (!fabric->suspects[i].confirmed &&
            try_again(rounds, PATTERN_ACROSS, fabric->suspects[i].tier, MOST_ACROSS_ROUNDS))
            return true;
    return try_again(rounds, PATTERN_ALONE, 0, MOST_ALONE_ROUNDS);
}

/* Otherwise, a slow unit that alone has crossed on its rail would set what is normal there. Returns
 * whether that is news. */
static bool share_fast_uplinks(const struct speed_rounds *rounds)
{
    const struct fabric_fit *fabric = &rounds->evidence->fabric;
    bool fast = fabric->tree.top_tier > 0;
    for (int tier = 1; tier <= fabric->tree.top_tier; tier++) {
        const struct tier_speed *speed = &fabric->tiers[tier];
        const struct crossing_speed *seen = speed->alone.tests ? &speed->alone : &speed->loaded;
        if (switch_tree_has_tier(&fabric->tree, tier))
            fast &= seen->tests > 0 && seen->deficit < LEAST_ODD_DEFICIT;
    }
    bool news = fast != rounds->tables.at->fit.fast_uplinks;
    PAIR_TABLES_FOREACH(table, rounds->tables)
        table->fit.fast_uplinks = fast;
    return news;
}

static void fit_speeds(struct speed_rounds *rounds)
{
    fit_tables(rounds);
    rounds->fitted = rounds->covered == rounds->coverage_count;
    if (rounds->goal != SPEED_FABRIC || !speed_rounds_are_wired(rounds) || !rounds->fitted)
        return;
    fabric_fit_review(&rounds->evidence->fabric, rounds->tables);
    if (share_fast_uplinks(rounds) || rounds->evidence->fabric.suspect_count > 0)
        fit_tables(rounds);
}

static bool try_suspect_alone(struct speed_rounds *rounds)
{
    return rounds->goal != SPEED_COVERAGE && try_pattern(rounds, PATTERN_SUSPECT_ALONE, 0);
}

/* Pairs inside leaves may share a bottleneck that the topology does not show. What was found of the
 * switches stays as it is: a fit to pairs alone would overstate every loss under load. */
static bool begin_pairs_alone(struct speed_rounds *rounds)
{
    const struct fabric_fit *fabric = &rounds->evidence->fabric;
    struct pair_table *table = rounds->tables.at;
    for (size_t i = 0; i < fabric->suspect_count; i++)
        if (fabric->suspects[i].confirmed)
            return false;
    if (rounds->tables.count > 1 || !speed_fit_calls_for_pairs_alone(&table->fit, &table->record))
        return false;
    table->record.alone_after = table->record.round;
    table->fit.before_alone = table->fit.level;
    rounds->goal = SPEED_UNITS;
    fit_speeds(rounds);
    return true;
}

bool speed_rounds_plan(struct speed_rounds *rounds)
{
    bool fabric = rounds->goal == SPEED_FABRIC;
    if (plan_coverage(rounds))
        return true;
    if (!rounds->fitted)
        fit_speeds(rounds);
    bool late = pairing_rounds_left(rounds->pairings) <= LAST_ROUNDS;
    return (late && try_suspect_alone(rounds)) ||
           (fabric && !speed_rounds_are_wired(rounds) &&
            (plan_all_pairs(rounds) || plan_cut(rounds))) ||
           (fabric && speed_alone_comes_first(rounds) &&
            try_again(rounds, PATTERN_ALONE, 0, MOST_ALONE_ROUNDS / 2)) ||
           try_pattern(rounds, PATTERN_RETEST, 0) ||
           (rounds->covering && try_pattern(rounds, PATTERN_COVER, 0)) ||
           (fabric && plan_fabric(rounds)) || try_suspect_alone(rounds) ||
           (fabric && begin_pairs_alone(rounds) && speed_rounds_plan(rounds));
}

void speed_rounds_review(struct speed_rounds *rounds)
{
    /* While a round robin lasts, everyone gets new partners anyway. */
    rounds->fitted = false;
    if (rounds->pairings->coverage != COVER_ALL || !is_covering(rounds))
        fit_speeds(rounds);
}

bool speed_rounds_explain(const struct speed_rounds *rounds, struct buf *out)
{
    static const char *const purposes[] = {
        [PATTERN_ALONE] = "crossing slow links one pair at a time",
        [PATTERN_AMONG] = "testing whether the slow hosts are fast with each other",
        [PATTERN_WITH_OUTSIDERS] = "testing a group of hosts against the rest",
        [PATTERN_SUSPECT_ALONE] = "retesting what looked slow, one pair at a time",
        [PATTERN_RETEST] = "retesting what looked slow",
    };
    enum pattern_kind kind = rounds->last.kind;
    if (purposes[kind])
        buf_puts(out, purposes[kind]);
    else if (kind == PATTERN_INSIDE && speed_rounds_are_wired(rounds))
        buf_puts(out, "testing pairs inside each leaf");
    else if (kind == PATTERN_ACROSS && speed_rounds_are_wired(rounds))
        buf_printf(out, "testing pairs across tier %d, %s", rounds->last.tier,
                   rounds->last.without_largest ? "without its largest switch" : "all at once");
    else
        return false;
    return true;
}
