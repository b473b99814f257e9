/* How a rail compares with the others. */
#pragma once

#include "daemon/analysis/pair_evidence.h"

struct rail_speed {
    enum health health;
    struct speed_level peers;
    double deficit;
    int tests;
};

struct rail_speed rail_speed_weigh(const struct pair_evidence *evidence,
                                   const struct pair_table *rail);
/* Whether one looks slower than its like, and more timings could settle it. */
bool rail_speed_any_doubt(const struct pair_evidence *evidence);
