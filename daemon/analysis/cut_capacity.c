/* A group that is slow only when all cross has lost uplinks, or it is a fuller leaf, or one of two.
 * It is a fault only if the loss is large, and the rest is alike and large enough to have uplinks
 * of its own; or if the same hosts lose nothing on their other rails. */
#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/cut_timings.h"

/* No leaf is full if a smaller share of pairs is slow. */
static const double FREE_SHARE = 0.02;
static const double STEADY_SPREAD = 0.05;
/* A loss of 40%. A leaf with half as many hosts again as any other loses a third by design. */
static const double LEAST_LOST_CAPACITY = 0.51;
/* A loss of 55%, which is too much to put down to two full leaves that were taken for one. */
static const double GROSS_LOSS = 0.8;
/* Where all leaves are seen to be full, a smaller one shows. Hashed routing narrows it. */
static const double LEAST_CROWDED_LOSS = 0.29;
/* A loss must be this many times the deviation of what hosts outside get on average. Where timings
 * scatter, as under hashed routing, much of that deviation is chance. */
static const double SPREADS_IF_STEADY = 12, SPREADS_IF_SCATTERED = 5;
/* With less, they are as alike as on a fabric without any empty port, and a loss of 24% shows. */
static const double NO_SPREAD = 0.025, LEAST_UNIFORM_LOSS = 0.275;

/* No design joins two leaves by less than this many NICs can send. */
static const double LEAST_DESIGNED_NICS = 2;

enum {
    MOST_ON_ONE_LEAF = 32 /* hosts, on half of 64 ports */
};

/* By how much hosts outside differ consistently: the root of the covariance of a unit's timings. */
static double lasting_spread(struct pair_tables tables, const struct cut *cut)
{
    double products = 0, count = 0;
    PAIR_TABLES_FOREACH(table, tables) {
        struct samples *units = xcalloc((size_t)table->record.unit_count, sizeof *units), all = {0};
        PAIR_LOG_FOREACH_TIMING(timing, &table->record) {
            const struct cut_edge edge = cut_edge_of(tables, table, timing);
            if (!edge.loaded || timing->explained || cut_crossings(cut, &edge) > 0)
                continue;
            samples_add(&units[table->record.paths[timing->path].a], edge.deficit);
            samples_add(&units[table->record.paths[timing->path].b], edge.deficit);
            samples_add(&all, edge.deficit);
        }
        double mean = samples_mean(&all);
        for (int i = 0; i < table->record.unit_count; i++) {
            double sum = 0;
            for (size_t j = 0; j < units[i].count; j++) {
                products += sum * (units[i].at[j] - mean);
                sum += units[i].at[j] - mean;
                count += (double)j;
            }
            samples_free(&units[i]);
        }
        samples_free(&all);
        free(units);
    }
    return sqrt(fmax(products / fmax(count, 1), 0));
}

static bool rest_has_uplinks(struct pair_tables tables, const struct cut *cut)
{
    int units = 0, inside = 0;
    PAIR_TABLES_FOREACH(table, tables) {
        units += table->record.unit_count;
        inside += cut_is_on(cut, table) ? cut->sides.inside : 0;
    }
    return units >= 3 * inside;
}

/* Two unequal leaves under an oversubscribed spine look just like one that has lost uplinks. */
static bool may_be_two_leaves(struct pair_tables tables, const struct cut *cut)
{
    double nics = cut->sides.inside * (cut->rail == NO_RAIL ? (double)tables.count : 1);
    return (int)tables.cluster->host_count - cut->sides.inside <= MOST_ON_ONE_LEAF &&
           nics * exp(-cut->loaded.deficit) > LEAST_DESIGNED_NICS;
}

/* Whether next to no pair outside is held back at all. */
static bool is_free_outside(struct pair_tables tables, const struct cut *cut)
{
    double pairs = 0, slow = 0;
    PAIR_TABLES_FOREACH(table, tables) {
        PAIR_LOG_FOREACH_TIMING(timing, &table->record) {
            const struct cut_edge edge = cut_edge_of(tables, table, timing);
            if (!edge.loaded || isnan(edge.deficit) || cut_crossings(cut, &edge) > 0)
                continue;
            pairs++;
            slow += edge.deficit > LEAST_CUT &&
                    table->record.units[table->record.paths[timing->path].a].speed.proofs > 0 &&
                    table->record.units[table->record.paths[timing->path].b].speed.proofs > 0;
        }
    }
    return slow < fmax(FREE_SHARE * pairs, 2);
}

/* The same division of hosts, on the rails that the cut is not on. */
struct other_rails {
    double gap;      /* between pairs that cross and those that stay outside */
    double crossing; /* the deficit of those that cross */
};

static struct other_rails measure_other_rails(struct pair_tables tables, const struct cut *cut)
{
    struct samples gaps = {0}, crossing = {0};
    PAIR_TABLES_FOREACH(table, tables) {
        if (cut_is_on(cut, table))
            continue;
        struct cut elsewhere = *cut;
        elsewhere.rail = table->rail;
        struct cut_samples samples = cut_collect_samples(tables, &elsewhere, 0);
        samples_add(&gaps, cut_samples_gap(&samples));
        samples_add(&crossing, samples_median(&samples.across));
        cut_samples_free(&samples);
    }
    const struct other_rails others = {samples_mean(&gaps), samples_mean(&crossing)};
    samples_free(&gaps);
    samples_free(&crossing);
    return others;
}

enum cut_verdict cut_judge_capacity(struct pair_tables tables, const struct cut *cut,
                                    const struct cut_trial *trial)
{
    bool full = cut->slow_outside > FULL_SHARE && trial->tests >= MANY_TIMINGS;
    double spread = lasting_spread(tables, cut);
    if (trial->deficit < LEAST_FABRIC_FAULT || !rest_has_uplinks(tables, cut))
        return CUT_BY_DESIGN;
    if (cut->rail != NO_RAIL) {
        const struct other_rails others = measure_other_rails(tables, cut);
        /* The sides were picked so that the pairs outside were fast, which may be all there is. */
        if (cut->loaded.deficit - others.crossing < trial->deficit / 2)
            return CUT_BY_DESIGN;
        /* A fuller leaf would hold the same hosts back on every rail. */
        if (others.gap < trial->deficit / 3)
            return CUT_LOST_CAPACITY;
    }
    if (full && spread < NO_SPREAD && trial->deficit > LEAST_UNIFORM_LOSS)
        return CUT_LOST_CAPACITY;
    if (trial->deficit < (full ? LEAST_CROWDED_LOSS : LEAST_LOST_CAPACITY))
        return CUT_BY_DESIGN;
    /* Pairs over one set of uplinks share them evenly. */
    bool steady = !(trial->spread > STEADY_SPREAD);
    bool alike = (full || ((steady || trial->deficit > GROSS_LOSS) &&
                           is_free_outside(tables, cut) && !may_be_two_leaves(tables, cut))) &&
                 trial->deficit > (steady ? SPREADS_IF_STEADY : SPREADS_IF_SCATTERED) * spread;
    return alike ? CUT_LOST_CAPACITY : CUT_UNDECIDABLE;
}
