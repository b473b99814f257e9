/* How many pairs of a round may share a link, which decides what their timings can prove. */
#pragma once

#include "daemon/analysis/pair_table.h"
#include "daemon/strategy/pairing.h"

/* Sets the pattern, link and company of every pair. There is a pairing for each table. */
void pair_company_describe(struct pair_tables tables, struct pairing *pairings,
                           enum pattern_kind kind);
