/* Which units can reach each other. A side is a set of units that chains of passed tests connect.
 * A whole fabric ends up as one side; behind a dead uplink there is a second, and a dead host is a
 * side by itself. Only passes since the trouble began count, as older ones may cross a new cut. */
#pragma once

#include "daemon/analysis/pair_log.h"

enum {
    NO_SIDE = -1,
    FEW_SIDES = 8, /* so few that each can be tried with every other */
};

struct side {
    int size;
    struct ranks failed_with; /* other sides */
    int failed_paths;         /* to those */
    bool apart;               /* it has several units, and so has one of those */
    /* The unexplained failures between it and the largest side. */
    struct {
        int paths;
        int first, last; /* rounds */
    } with_largest;
};

/* The active units of one leaf. Unless all have a leaf, they count as being on the same one. */
struct leaf_units {
    struct ranks units;
    int side_count;
    int lost; /* units that have only failed, or whose sides have with the largest */
};

struct sides {
    struct side *at; /* those of one leaf are next to each other */
    int count, largest;
    struct leaf_units *leaves;
    size_t leaf_count;
    int lost_leaves;        /* that have several lost units */
    int *side_of, *leaf_of; /* by unit; NO_SIDE for one that is not active */
};

/* Of a log that has active units. */
struct sides sides_find(const struct pair_log *record);
void sides_free(struct sides *sides);

/* Whether its failures with the largest side are more than a few bad paths or an outage explain. */
bool sides_is_cut_off(const struct pair_log *record, const struct side *side);
/* Whether `other` has failed with the largest side, and is one of several that are lost on a leaf
 * that is not the unit's. */
bool sides_is_lost_elsewhere(const struct sides *sides, int unit, int other);
/* Whether the unit has yet to fail with such a one. The topology may be wrong, and the unit really
 * be cut off with those. */
bool sides_may_be_misplaced(const struct sides *sides, const struct pair_log *record, int unit);
/* Adds the sides of the units on its own leaf with which a unit has failed. */
void sides_failed_on_leaf(const struct sides *sides, const struct pair_log *record, int unit,
                          struct ranks *failed);
