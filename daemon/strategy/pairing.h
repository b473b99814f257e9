/* The disjoint pairs of one table's next round. A round is filled in order of priority, each part
 * taking some of the units that are still free: retests of what failed, and then one pattern. */
#pragma once

#include <limits.h>

#include "daemon/analysis/pair_table.h"

/* Which pairs are tested when nothing is suspected. */
enum coverage {
    COVER_UNITS,      /* each unit once */
    COVER_NEIGHBOURS, /* the ring, and blocks of four; of a few units, then the other pairs */
    COVER_UNTIL_FAILURE,
    COVER_ALL,
};

struct pairing {
    struct pair_log *record;
    enum coverage coverage;

    /* The round last planned. */
    struct pair *pairs;
    size_t count;
    bool *taken; /* by unit */
};

/* Starts a round. It has no room if the table has had too many. */
void pairing_begin(struct pairing *pairing);
/* Adds the pairs that the coverage still lacks. */
void pairing_cover(struct pairing *pairing);
/* Pairs that have not met, those that a ring or a tree would use first. */
void pairing_cover_unmet(struct pairing *pairing);
/* Pairs whoever is left, so that every round loads the machines alike. */
void pairing_fill(struct pairing *pairing);
/* Counts the round in the record, unless it is empty. Returns whether it has pairs. */
bool pairing_end(struct pairing *pairing);
void pairing_free(struct pairing *pairing);

/* The most rounds that its coverage takes; retests come on top. */
int pairing_coverage_rounds(const struct pairing *pairing);
/* Before the search is given up. */
int pairing_rounds_left(const struct pairing *pairing);

/* For the files that fill a round. */

enum {
    UNFIT = INT_MAX,
    FEW_UNITS = 8, /* so few that testing every pair takes hardly longer */
};

/* How poor a partner `candidate` is for `unit`: 0 is ideal. `path` is NULL if they have not met. */
typedef int pairing_cost(const struct pair_log *record, int unit, int candidate,
                         const struct path *path);

bool pairing_is_free(const struct pairing *pairing, int unit);
/* Whether nothing has failed between the two, or looks slow there. */
bool pairing_is_usable(const struct pairing *pairing, int a, int b);
/* False unless both are free. */
bool pairing_join(struct pairing *pairing, int a, int b);
/* Joins the unit with the nearest of the best free partners. */
bool pairing_join_best(struct pairing *pairing, int unit, pairing_cost *cost_of);
/* Units with unexplained failures get partners that work, and failed paths get a second try. */
void pairing_retest_failures(struct pairing *pairing);
