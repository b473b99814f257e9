/* Pairs that show which sides are really one, and which are cut off from each other. */
#pragma once

#include "daemon/analysis/sides.h"
#include "daemon/strategy/pairing.h"

/* One pair within the largest side, which passes unless the whole network is down. */
void pairing_add_control(struct pairing *pairing, const struct sides *sides);
/* Where there are many sides, most belong to one of the few large ones, and try those first. */
void pairing_link_to_large_sides(struct pairing *pairing, const struct sides *sides);
/* Pairs across sides. */
void pairing_link_sides(struct pairing *pairing, const struct sides *sides);
/* Units that failed get a partner from their own side, to show that they still work. */
void pairing_retest_within_sides(struct pairing *pairing, const struct sides *sides);
