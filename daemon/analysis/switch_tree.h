/* Routes through a cluster's switches. A leaf has height 0, and a pair's tier is the height of the
 * switch at which it turns round: 0 inside a leaf, 1 between the leaves of one spine. */
#pragma once

#include "proto/model/cluster.h"

enum {
    MAX_TIER = TOPOLOGY_MAX_TIERS + 1
};

struct switch_tree {
    const struct cluster *cluster;
    int *heights; /* by part */
    int top_tier; /* that of pairs whose switches have no common one */
};

struct switch_route {
    int tier;
    int ends[2]; /* the highest switches whose uplinks it takes */
    int turn;    /* their parent, or NO_PART */
};

void switch_tree_init(struct switch_tree *tree, const struct cluster *cluster);
void switch_tree_free(struct switch_tree *tree);

/* The highest switch above the leaf, or the leaf itself, that is below the tier. */
int switch_tree_below(const struct switch_tree *tree, int leaf, int tier);
/* The tier of pairs that take this switch's uplinks and go no higher. */
int switch_tree_tier_above(const struct switch_tree *tree, int part);
/* Whether any two ranks would cross it. */
bool switch_tree_has_tier(const struct switch_tree *tree, int tier);
/* Either leaf may be NO_PART, and the route then has the top tier and no ends. */
struct switch_route switch_tree_route(const struct switch_tree *tree, int leaf_a, int leaf_b);
