/* The pairs that cross one tier of switches, sorted by load: the working state of fabric_fit.c. */
#pragma once

#include "daemon/analysis/fabric_fit.h"

/* A suspect is this many errors below the rest, and within as many of being a fault. */
#define TIER_DOUBT_ERRORS 2

enum {
    MOST_LOADS = 64 /* of a tier; pairs under further ones are not judged */
};

struct crossing {
    struct switch_route route;
    int table, round, likeness;
    int leaves[2];
    double speed;
    double most;  /* that its NICs and the tiers below allow */
    double load;  /* the greater of its two ends' */
    double share; /* the mean speed of that end's pairs */
    double even;  /* its speed, less what it gained from those that a fuller switch held back */
    int bin;
    bool alone, set_aside;
};

/* Of the speeds under one load. */
struct load_sums {
    double count, sum, squares, load_sum, share_sum, even_sum;
};

struct load_bin {
    int likeness, step;
    struct load_sums sums;
};

struct tier_fit {
    struct fabric_fit *fit;
    struct pair_tables tables;
    int tier;
    struct crossing *crossings;
    size_t count;
    struct load_bin bins[MOST_LOADS];
    int bin_count;
    struct ranks lone; /* the indices of crossings that were alone */
};

/* What other pairs vouch for under one load. */
struct reference {
    double speed, even, count;
};

/* Collects the pairs, and fills the bins. `lowest` is the first tier that had pairs, or `own`. */
void tier_fit_sort(struct tier_fit *own, const struct tier_fit *lowest);
/* `rest` has the sums of the tier's bins, less a candidate's own. A bin of few pairs may be fast by
 * luck, so the choice among them allows for their errors. */
struct reference tier_fit_reference(const struct tier_fit *own, const struct load_sums *rest,
                                    double noise, int likeness, double load);
/* tier_blame.c: after that, adds the tier's suspects to the fit. */
void tier_fit_blame(struct tier_fit *own);

void load_sums_add(struct load_sums *sums, const struct crossing *crossing, double sign);
/* Adds the scatter within each bin to the level's. Its `noise` is a sum of squares meanwhile. */
void load_sums_add_scatter(struct speed_level *level, const struct load_sums *sums, int count);

/* What the pair would get inside a leaf, or NaN. */
double fabric_inside_speed(const struct pair_table *table, const struct timing *timing);
bool fabric_has_sound_ends(const struct pair_log *record, const struct timing *timing);
