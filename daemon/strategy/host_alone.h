/* Whether a host that is slow as a whole, although each of its NICs is fast, is so by itself. Where
 * nobody knows its leaf, the cause may as well be that its many flows collide on hashed uplinks. So
 * its GPUs run a ring of their own, beside those of sound hosts, and if that is as fast as theirs
 * the host is cleared. */
#pragma once

#include "daemon/analysis/pair_evidence.h"
#include "daemon/strategy/round.h"

/* Adds a task for each such host and for its controls, and their units to `units`. */
void host_alone_plan(const struct pair_evidence *evidence, struct ranks *units,
                     struct round *round);
void host_alone_review(struct pair_evidence *evidence, const struct ranks *units,
                       const struct round *round);
