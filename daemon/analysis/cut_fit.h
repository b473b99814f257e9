/* Groups of hosts behind a slow part of the fabric, where no topology names them. */
#pragma once

#include "daemon/analysis/cut_labels.h"
#include "daemon/analysis/fabric_fit.h"

enum cut_verdict {
    CUT_OPEN,
    CUT_BY_DESIGN,
    CUT_UNDECIDABLE, /* a fuller leaf, or one that has lost uplinks */
    CUT_LOST_CAPACITY,
    CUT_SLOW_LINK,
};

/* What one round showed of a division that was made before it. */
struct cut_trial {
    double deficit, error;
    double spread; /* of the pairs that crossed */
    int tests;
};

enum {
    MOST_CUT_TRIALS = 8
};

struct cut {
    int rail; /* or NO_RAIL for all */
    struct cut_labels sides;
    bool *sure;          /* by host: it has been fast with another of those inside */
    double slow_outside; /* the share of loaded pairs there that are slow */
    bool crowded;        /* it is large: they slow each other down too */
    bool moved;          /* a host's side has changed since the last trial */
    struct cut_trial trials[MOST_CUT_TRIALS];
    enum cut_verdict verdict;

    double deficit; /* of pairs that cross under load, against those that stay outside */
    struct crossing_speed loaded, alone;

    enum pattern_kind next;     /* the round that it needs, while it is open */
    int rounds[PATTERN_RETEST]; /* that it has had, by pattern */
};

/* Zeroed is empty. */
struct cut_fit {
    struct cut *cuts; /* only the last may be open */
    size_t count;
    bool exhausted; /* there is no further one to find */
};

void cut_fit_free(struct cut_fit *fit);
/* After the tables' own fits, from the round that ends their coverage on. Returns whether it has
 * explained further timings, so that those fits are out of date. */
bool cut_fit_review(struct cut_fit *fit, struct pair_tables tables);
/* Whether it has found none, although one rail has most of the slow pairs, or the slowest. */
bool cut_fit_doubts_a_rail(const struct cut_fit *fit, struct pair_tables tables);
/* The cut that needs another round, or NULL. */
struct cut *cut_fit_open(const struct cut_fit *fit);

/* cut_capacity.c: what to make of a cut that pairs cross at full speed one at a time. */
enum cut_verdict cut_judge_capacity(struct pair_tables tables, const struct cut *cut,
                                    const struct cut_trial *trial);

/* Adds the ranks that are on one side of it. */
void cut_list_side(const struct cut *cut, struct pair_tables tables, enum cut_label side,
                   struct ranks *ranks);

static inline bool cut_is_on(const struct cut *cut, const struct pair_table *table)
{
    return cut->rail == NO_RAIL || cut->rail == table->rail;
}
