/* The timings of pairs, as a cut sees them: between hosts, and crossing it or not. */
#pragma once

#include "daemon/analysis/cut_fit.h"
#include "proto/util/stats.h"

/* A pair with a smaller deficit is not slow. */
#define LEAST_CUT 0.15
/* From this share of slow pairs on, all leaves are full. */
#define FULL_SHARE 0.6

enum {
    MANY_TIMINGS = 20
};

struct cut_edges {
    struct cut_edge *at;
    size_t count;
};

/* The deficits of loaded pairs. */
struct cut_samples {
    struct samples outside, across;
};

/* Its deficit is NaN if the timing says nothing of a cut. */
struct cut_edge cut_edge_of(struct pair_tables tables, const struct pair_table *table,
                            const struct timing *timing);
/* Those that nothing has explained yet. The caller frees `at`. */
struct cut_edges cut_collect_edges(struct pair_tables tables, const struct cut *cut);

/* From round `first` on. */
struct cut_samples cut_collect_samples(struct pair_tables tables, const struct cut *cut, int first);
void cut_samples_free(struct cut_samples *samples);
/* How much slower those that cross are, and the standard error of that. */
double cut_samples_gap(const struct cut_samples *samples);
double cut_samples_error(const struct cut_samples *samples);

/* 0 if both are outside, 1 if it crosses, and otherwise more. */
static inline int cut_crossings(const struct cut *cut, const struct cut_edge *edge)
{
    return cut->sides.labels[edge->a] + cut->sides.labels[edge->b];
}
