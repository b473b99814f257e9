/* One dead rail makes every pair of whole hosts hang, just as a bad setting does. To tell them
 * apart, this pairs the ranks of each rail by themselves. */
#pragma once

#include "daemon/analysis/broken_fabric.h"
#include "daemon/strategy/step.h"

/* Zeroed until it is done. The caller frees both. */
struct rail_check {
    struct fabric_split
        split;            /* the lost are the rails on which nothing passed, while others worked */
    struct ranks example; /* a pair of those */
};

/* Pushes the strategy. */
void rail_check_start(struct step_run *step, struct rail_check *check);
