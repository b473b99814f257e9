/* How many pairs of a round may share a link, which decides what their timings can prove. */
#pragma once

#include "daemon/analysis/pair_table.h"
#include "daemon/strategy/pairing.h"

/* Sets the pattern, link and sharers of every pair. There is a pairing for each table. */
void link_sharers_describe(struct pair_tables tables, struct pairing *pairings,
                           enum pattern_kind kind);
