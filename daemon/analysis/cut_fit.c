/* Once everyone has sent to random partners at once, the hosts are divided in two so that the slow
 * pairs cross (cut_labels.c): over all rails, and on each, since a leaf may serve only one. A
 * division that was picked for fitting the timings proves nothing, so it is then put to the test:
 *
 *  1. Confront them with outsiders, until each host's side is clear. Each round is scored by the
 *     sides as they were before it. Under an oversubscribed spine every leaf looks like a cut, so
 *     there the partners stay random, and slow pairs are held only against slow ones.
 *  2. Pair them among themselves. Unless they are fast, they are simply slow hosts.
 *  3. Let one pair cross alone, which tells a slow link from lost capacity. A link under half
 *     the speed is a fault, and cut_capacity.c judges the rest. */
#include "daemon/analysis/cut_fit.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/cut_timings.h"

/* From this share of slow pairs on, some leaves are full. */
static const double CROWDED_SHARE = 0.3;
static const double SLOW_QUANTILE = 0.85;
static const double RAIL_ERRORS = 3, SEEN_ERRORS = 4, PROVED_ERRORS = 4;
/* The logarithm of the odds, beyond the number of hosts, at which a host's side is clear. */
static const double SURE_MARGIN = 3;

enum {
    MOST_CUTS = 4,
    MOST_AMONG_ROUNDS = 4,
    POOLED_TRIALS = 4,
    MANY_INSIDE = 8, /* if no two of so many are fast together, they are no group */
};

static void free_cut(struct cut *cut)
{
    cut_labels_free(&cut->sides);
    free(cut->sure);
}

void cut_fit_free(struct cut_fit *fit)
{
    for (size_t i = 0; i < fit->count; i++)
        free_cut(&fit->cuts[i]);
    free(fit->cuts);
}

struct cut *cut_fit_open(const struct cut_fit *fit)
{
    struct cut *last = fit->count ? &fit->cuts[fit->count - 1] : NULL;
    return last && last->verdict == CUT_OPEN ? last : NULL;
}

static void label_hosts(struct pair_tables tables, struct cut *cut)
{
    int hosts = (int)tables.cluster->host_count;
    struct cut_edges edges = cut_collect_edges(tables, cut);
    struct cut_labels sides = cut_labels_find(edges.at, edges.count, hosts, cut->sides.labels);
    int outside = 0, slow = 0;
    cut->moved |= cut->sides.labels && memcmp(cut->sides.labels, sides.labels, (size_t)hosts) != 0;
    free_cut(cut);
    cut->sides = sides;
    cut->sure = xcalloc((size_t)hosts, sizeof *cut->sure);
    for (const struct cut_edge *edge = edges.at; edge < edges.at + edges.count; edge++) {
        if (sides.labels[edge->a] == CUT_INSIDE && sides.labels[edge->b] == CUT_INSIDE &&
            edge->deficit < sides.across / 2)
            cut->sure[edge->a] = cut->sure[edge->b] = true;
        outside += edge->loaded && cut_crossings(cut, edge) == 0;
        slow += edge->loaded && cut_crossings(cut, edge) == 0 && edge->deficit > LEAST_CUT;
    }
    cut->slow_outside = (double)slow / MAX_OF(outside, 1);
    cut->crowded = cut->slow_outside > CROWDED_SHARE;
    free(edges.at);
}

/* One host against the rest, or against all of its model, is that host's matter. */
static bool has_two_sides(const struct cut *cut)
{
    return cut->sides.inside > 1 && cut->sides.facing > 1;
}

static bool is_worth_testing(struct pair_tables tables, const struct cut *cut)
{
    struct cut_samples samples = cut_collect_samples(tables, cut, 0);
    double gap = cut_samples_gap(&samples), error = cut_samples_error(&samples);
    cut_samples_free(&samples);
    return has_two_sides(cut) && gap > fmax(LEAST_CUT, SEEN_ERRORS * error);
}

static void look_for_cut(struct cut_fit *fit, struct pair_tables tables)
{
    struct cut best = {0};
    for (size_t i = 0; i <= (tables.count > 1 ? tables.count : 0); i++) {
        struct cut cut = {i == 0 ? NO_RAIL : tables.at[i - 1].rail, .next = PATTERN_WITH_OUTSIDERS};
        label_hosts(tables, &cut);
        bool better = cut.sides.gain > best.sides.gain && is_worth_testing(tables, &cut);
        free_cut(better ? &best : &cut);
        best = better ? cut : best;
    }
    fit->exhausted = !best.sides.labels;
    if (fit->exhausted)
        return;
    if (!best.crowded && !memchr(best.sure, true, tables.cluster->host_count))
        best.next = PATTERN_AMONG;
    *ARRAY_PUSH(fit->cuts, fit->count) = best;
}

struct cut_doubts {
    int sure, unsure; /* of those inside, or slow with one that may be inside */
    bool unclear;     /* some host's side is */
};

static struct cut_doubts count_doubts(const struct cut *cut, size_t hosts)
{
    struct cut_doubts doubts = {0};
    for (size_t host = 0; host < hosts; host++) {
        doubts.sure += cut->sure[host];
        doubts.unsure += !cut->sure[host] && cut->sides.labels[host] != CUT_OUTSIDE;
        doubts.unclear |= cut->sides.margins[host] < log((double)hosts) + SURE_MARGIN;
    }
    return doubts;
}

static struct crossing_speed measure(struct pair_tables tables, const struct cut *cut,
                                     enum pattern_kind pattern)
{
    struct samples speeds = {0}, deficits = {0};
    PAIR_TABLES_FOREACH(table, tables) {
        PAIR_LOG_FOREACH_TIMING(timing, &table->record) {
            const struct cut_edge edge = cut_edge_of(tables, table, timing);
            if (!cut_is_on(cut, table) || timing->pattern != pattern || timing->explained ||
                isnan(edge.deficit) || cut_crossings(cut, &edge) != 1)
                continue;
            samples_add(&speeds, timing->speed);
            samples_add(&deficits, edge.deficit);
        }
    }
    struct crossing_speed speed = {(int)speeds.count, samples_median(&speeds),
                                   samples_median(&deficits)};
    samples_free(&speeds);
    samples_free(&deficits);
    return speed;
}

/* One round gives few pairs outside on a small cluster, so there all rounds count, and the pairs
 * that cross must also be slower than the slowest of those. */
static struct cut_trial score_round(struct pair_tables tables, const struct cut *cut)
{
    struct cut_samples samples = cut_collect_samples(tables, cut, tables.at->record.round);
    bool few = samples.outside.count < MANY_TIMINGS;
    if (few) {
        struct cut_samples all = cut_collect_samples(tables, cut, 0);
        samples_free(&samples.outside);
        samples_free(&all.across);
        samples.outside = all.outside;
    }
    double slowest = samples_quantile(&samples.across, SLOW_QUANTILE) -
                     fmax(samples_quantile(&samples.outside, SLOW_QUANTILE), 0);
    struct cut_trial trial = {0, cut_samples_error(&samples), samples_deviation(&samples.across),
                              (int)samples.across.count};
    if (trial.tests > 0)
        trial.deficit = fmin(cut_samples_gap(&samples), few ? slowest : INFINITY);
    cut_samples_free(&samples);
    return trial;
}

static bool is_proved(const struct cut_trial *trial)
{
    return trial->deficit > fmax(LEAST_CUT, PROVED_ERRORS * trial->error);
}

/* The sides get better with every round, so the last counts alone if it can. */
static struct cut_trial pool_trials(const struct cut *cut)
{
    int count = cut->rounds[PATTERN_WITH_OUTSIDERS], pooled = MIN_OF(count, POOLED_TRIALS);
    struct cut_trial sum = {0};
    if (count > 0 && !cut->crowded && is_proved(&cut->trials[count - 1]))
        return cut->trials[count - 1];
    for (const struct cut_trial *trial = cut->trials + count - pooled; trial < cut->trials + count;
         trial++) {
        sum.deficit += trial->deficit / pooled;
        sum.error = hypot(sum.error, trial->error / pooled);
        sum.spread = trial->spread;
        sum.tests += trial->tests;
    }
    return sum;
}

static void decide(struct pair_tables tables, struct cut *cut, const struct cut_trial *trial)
{
    enum cut_verdict verdict = cut_judge_capacity(tables, cut, trial);
    bool slow = cut->alone.deficit > HALF_SPEED;
    int needed = verdict == CUT_LOST_CAPACITY || !slow
                     ? 1
                     : fabric_alone_tests_needed(tables.at->record.noisy);
    cut->next = PATTERN_ALONE;
    if (cut->rounds[PATTERN_ALONE] >= needed)
        cut->verdict = slow ? CUT_SLOW_LINK : verdict;
}

/* Chooses its next round, or its verdict. False if there is nothing to it. */
static bool advance(struct pair_tables tables, struct cut *cut)
{
    const struct cut_doubts doubts = count_doubts(cut, tables.cluster->host_count);
    const struct cut_trial trial = pool_trials(cut);
    int among = cut->rounds[PATTERN_AMONG];
    int round_robin = doubts.unsure > MANY_INSIDE ? 1 : doubts.unsure - !(doubts.unsure % 2);
    if ((cut->rounds[PATTERN_WITH_OUTSIDERS] > 0 && trial.deficit + trial.error < LEAST_CUT) ||
        (doubts.sure == 0 && among >= MIN_OF(round_robin, MOST_AMONG_ROUNDS)))
        return false;
    bool may_confront =
        cut->rounds[PATTERN_WITH_OUTSIDERS] < MOST_CUT_TRIALS && cut->rounds[PATTERN_ALONE] == 0;
    bool wants_confront =
        may_confront && (!is_proved(&trial) || doubts.unclear || cut->moved ||
                         fabs(trial.deficit - LEAST_FABRIC_FAULT) < 2 * trial.error);
    bool wants_among = doubts.unsure > 0 && among < MOST_AMONG_ROUNDS;
    /* Slow hosts are best sorted out early, unless the sides are mostly guesses. */
    cut->next =
        wants_among && !(wants_confront && cut->crowded) ? PATTERN_AMONG : PATTERN_WITH_OUTSIDERS;
    if (wants_confront || wants_among)
        return true;
    cut->deficit = trial.deficit;
    cut->loaded = measure(tables, cut, PATTERN_WITH_OUTSIDERS);
    cut->alone = measure(tables, cut, PATTERN_ALONE);
    decide(tables, cut, &trial);
    return is_proved(&trial) && has_two_sides(cut);
}

/* Returns whether that changes any timing. */
static bool explain(struct pair_tables tables, const struct cut *cut)
{
    bool changed = false;
    PAIR_TABLES_FOREACH(table, tables) {
        if (!cut_is_on(cut, table))
            continue;
        for (int i = 0; i < table->record.unit_count; i++)
            table->record.units[i].speed.past_cut |=
                cut->sides.labels[pair_table_host(tables.cluster, table, i)] == CUT_INSIDE;
        PAIR_LOG_FOREACH_TIMING(timing, &table->record) {
            const struct cut_edge edge = cut_edge_of(tables, table, timing);
            bool explained =
                cut_crossings(cut, &edge) == 1 && !timing->explained &&
                (cut->alone.deficit > LEAST_CUT || !pattern_is_retest(timing->pattern));
            timing->explained |= explained;
            changed |= explained;
        }
    }
    return changed;
}

bool cut_fit_review(struct cut_fit *fit, struct pair_tables tables)
{
    bool changed = false;
    struct cut *cut = cut_fit_open(fit);
    if (cut) {
        if (cut->next == PATTERN_WITH_OUTSIDERS) {
            cut->trials[cut->rounds[PATTERN_WITH_OUTSIDERS] - 1] = score_round(tables, cut);
            cut->moved = false;
        }
        label_hosts(tables, cut);
        fit->exhausted = !advance(tables, cut);
        if (fit->exhausted)
            free_cut(&fit->cuts[--fit->count]);
    }
    for (size_t i = 0; i < fit->count; i++)
        changed |= fit->cuts[i].verdict != CUT_OPEN && explain(tables, &fit->cuts[i]);
    /* Pairs that are slow for want of capacity may be so for one reason only. */
    bool crowded = fit->count > 0 && fit->cuts[fit->count - 1].verdict != CUT_SLOW_LINK;
    if (!cut_fit_open(fit) && !fit->exhausted && !crowded && fit->count < MOST_CUTS)
        look_for_cut(fit, tables);
    return changed;
}

bool cut_fit_doubts_a_rail(const struct cut_fit *fit, struct pair_tables tables)
{
    struct samples all = {0}, *rails = xcalloc(tables.count, sizeof *rails);
    PAIR_TABLES_FOREACH(table, tables) {
        PAIR_LOG_FOREACH_TIMING(timing, &table->record) {
            const struct cut_edge edge = cut_edge_of(tables, table, timing);
            if (edge.deficit > LEAST_CUT && !pattern_is_retest(timing->pattern) && !edge.among) {
                samples_add(&rails[table - tables.at], edge.deficit);
                samples_add(&all, edge.deficit);
            }
        }
    }
    size_t doubted = 0;
    double mean = samples_mean(&all), deviation = samples_deviation(&all);
    for (size_t i = 0; i < tables.count; i++) {
        bool slowest =
            rails[i].count >= MANY_TIMINGS &&
            samples_mean(&rails[i]) - mean >
                fmax(RAIL_ERRORS * deviation / sqrt((double)rails[i].count), LEAST_CUT / 2);
        bool most =
            tables.count > 2 && rails[i].count > MANY_INSIDE && 2 * rails[i].count > all.count;
        doubted += slowest || most;
        samples_free(&rails[i]);
    }
    samples_free(&all);
    free(rails);
    /* A rail that is slow throughout loses less under load, and so makes all others stand out. */
    return doubted > 0 && 2 * doubted <= tables.count && fit->count == 0;
}

void cut_list_side(const struct cut *cut, struct pair_tables tables, enum cut_label side,
                   struct ranks *ranks)
{
    PAIR_TABLES_FOREACH(table, tables)
        for (int i = 0; cut_is_on(cut, table) && i < table->record.unit_count; i++)
            if (cut->sides.labels[pair_table_host(tables.cluster, table, i)] == (char)side &&
                unit_active(&table->record.units[i]))
                ranks_add_all(ranks, &table->units[i]);
}
