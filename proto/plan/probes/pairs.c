#include "proto/plan/probes/gpu_tables.h"
#include "proto/plan/probes/specs.h"

static const char *const coverages[] = {"round", "all", NULL};

static const struct param_spec params[] = {
    {"coverage", PARAM_TEXT, "round", .choices = coverages,
     .help = "round pairs each host with its neighbours; all tests every pair of hosts",
     .role = ROLE_INCIDENTAL},
    {"duration", PARAM_DURATION, "200ms", .min = 0.01, .max = 3600,
     .help = "the least time for which each pair is measured", .role = ROLE_EFFORT},
    {"bytes", PARAM_BYTES, .min = 1024, .max = 16.0 * 1024 * 1024 * 1024,
     .help = "the size of each call, unless the pair is too slow for it; by default 256M, or 1M "
             "where ranks have no GPU to themselves"},
    {NULL},
};

static const struct column_spec row_columns[] = {
    {"ranks"}, {"bytes", "B"}, {"iterations"}, {"time", "us"}, {"busbw", "GB/s"}, {NULL},
};

static const struct column_spec coverage_columns[] = {
    {"between", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"pairs_tested", NULL, COLUMN_SHOWN | COLUMN_SAMPLES},
    {"pairs_possible", NULL, COLUMN_SHOWN},
    {"rounds", NULL, COLUMN_SHOWN},
    {"busbw", "GB/s", COLUMN_SHOWN | COLUMN_HIGHER_BETTER},
    {"noise", NULL, COLUMN_SHOWN | COLUMN_SPREAD},
    {"accepted", "GB/s"},
    {NULL},
};

/* Single pairs are judged against their peers within the run, and not between runs. */
static const struct column_spec host_pair_columns[] = {
    {"host_a", NULL, COLUMN_KEY},
    {"host_b", NULL, COLUMN_KEY},
    {"busbw", "GB/s"},
    {"tests"},
    {"failures"},
    {NULL},
};

static const struct column_spec rank_pair_columns[] = {
    {"rank_a", NULL, COLUMN_KEY},
    {"rank_b", NULL, COLUMN_KEY},
    {"busbw", "GB/s"},
    {"tests"},
    {"failures"},
    {NULL},
};

static const struct column_spec rail_columns[] = {
    {"rail", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"pairs_tested", NULL, COLUMN_SHOWN | COLUMN_SAMPLES},
    {"busbw", "GB/s", COLUMN_SHOWN | COLUMN_HIGHER_BETTER},
    {"noise", NULL, COLUMN_SHOWN | COLUMN_SPREAD},
    {"accepted", "GB/s"},
    {NULL},
};

/* Tier 0 is inside a leaf, tier 1 from leaf to leaf, and so on. */
static const struct column_spec tier_columns[] = {
    {"tier", NULL, COLUMN_SHOWN | COLUMN_KEY},
    {"groups", NULL, COLUMN_SHOWN},
    {"pairs_tested", NULL, COLUMN_SHOWN},
    {"busbw", "GB/s", COLUMN_SHOWN},
    {"alone", "GB/s", COLUMN_SHOWN},
    {"ratio", NULL, COLUMN_SHOWN | COLUMN_CONDITION},
    {NULL},
};

static const struct column_spec switch_columns[] = {
    {"switch", NULL, COLUMN_KEY}, {"tier"},          {"parent"},   {"hosts"}, {"inside", "GB/s"},
    {"across", "GB/s"},           {"alone", "GB/s"}, {"inferred"}, {NULL},
};

static const struct table_spec tables[] = {
    {"pair", TABLE_ROWS, row_columns},
    {"pair_coverage", TABLE_FIGURES, coverage_columns, "pairs tested"},
    {"pair_bandwidth", TABLE_FIGURES, host_pair_columns},
    {"rank_pair_bandwidth", TABLE_FIGURES, rank_pair_columns},
    {"rail_bandwidth", TABLE_FIGURES, rail_columns, "speed by rail"},
    {"tier_bandwidth", TABLE_FIGURES, tier_columns, "speed by tier of switches"},
    {"switch_bandwidth", TABLE_FIGURES, switch_columns},
    {"pairs_classes", TABLE_FIGURES, class_speed_columns},
    {NULL},
};

const struct probe_spec pairs_spec = {
    .name = "pairs",
    .summary = "time disjoint pairs of hosts, and name the slow or broken host, GPU, rail or path",
    .params = params,
    .tables = tables,
    .steady = true,
    .strategy = STRATEGY_PAIRS,
};
