/* Which ranks the fabric has cut off, going by all of a search's tables. */
#pragma once

#include "daemon/analysis/broken_fabric.h"
#include "daemon/analysis/pair_evidence.h"

/* The lost are the sides that are cut off, the rails on which nothing passes, and broken hosts on
 * whose leaf nobody works. Between the only two hosts there is no cut. */
struct fabric_split pair_split_find(const struct pair_evidence *evidence);
/* A pair that hung because of the cut, if possible although it was eased; or NULL. */
const struct failed_pair *pair_split_example(const struct pair_evidence *evidence);
/* Adds the ranks of a few hosts that are cut off. Tested one at a time, they show on which rails.
 */
void pair_split_choose_samples(const struct pair_table *whole, struct ranks *ranks);
