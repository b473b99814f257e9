/* Which switches lack capacity, and how fast each tier is, where the topology is known. */
#pragma once

#include "daemon/analysis/pair_table.h"
#include "daemon/analysis/switch_tree.h"

/* Less than this is within what fabrics lose to a cable or two. */
#define LEAST_FABRIC_FAULT 0.223

/* Speeds and deficits are logarithms, and NaN where nothing was timed. */
struct crossing_speed {
    int tests;
    double speed;
    double deficit; /* against the same NICs inside a leaf */
};

struct tier_speed {
    int groups; /* whose uplinks its pairs took */

    struct crossing_speed loaded, alone;
    int in_most; /* of three or more groups, one that was in most pairs when all crossed; or NO_PART
                  */
    bool one_in_all; /* of three or more groups, one was in every pair that crossed alone */
};

/* Some pairs of one tier, which are slower than the rest of it. */
struct fabric_suspect {
    int tier;
    int part;       /* a switch, or NO_PART for all of a rail */
    bool turn;      /* the pairs turn round in it; otherwise they take its uplinks */
    int rail;       /* or NO_RAIL for all */
    double deficit; /* against the rest, under a like load */
    bool confirmed;
    struct crossing_speed loaded, alone;
};

/* Zeroed is empty. */
struct fabric_fit {
    struct switch_tree tree;
    struct tier_speed tiers[MAX_TIER + 1];
    struct fabric_suspect *suspects;
    size_t suspect_count;
};

void fabric_fit_free(struct fabric_fit *fit);
/* After the tables' own fits. The tree must have been made. */
void fabric_fit_review(struct fabric_fit *fit, struct pair_tables tables);

struct switch_route fabric_fit_route(const struct fabric_fit *fit, const struct pair_log *record,
                                     const struct timing *timing);
bool fabric_suspect_has(const struct fabric_suspect *suspect, const struct switch_route *route,
                        int rail);
/* Whether a suspect of a lower tier is on the way. */
bool fabric_fit_is_held_back(const struct fabric_fit *fit, const int leaves[2], int tier, int rail);
/* Whether pairs that cross it one at a time get under half the speed. */
bool fabric_fit_tier_fails(const struct fabric_fit *fit, int tier, bool noisy);
/* How many timings of one pair alone it takes to believe that a link is slow by itself. */
int fabric_alone_tests_needed(bool noisy);
