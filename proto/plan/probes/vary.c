#include "proto/plan/probes/vary.h"

#include "proto/plan/plan.h"
#include "proto/plan/probes/specs.h"
#include "proto/plan/sweep.h"

/* Those after the first two go to the collective probe, which checks their ranges. */
static const struct param_spec params[] = {
    {"variables", PARAM_VARIATIONS, "NCCL_ALGO=Ring,Tree NCCL_PROTO=LL,Simple",
     .help = "each variable's values; every combination is run, and the default"},
    {"passes", PARAM_INTEGER, "4", .min = 2, .max = 16, .role = ROLE_EFFORT,
     .help = "trials of each combination; the retest has twice as many"},
    {"op", PARAM_TEXT, "all_reduce", .choices = group_op_names, .help = "the collective"},
    {"min_bytes", PARAM_BYTES, "1K", .help = "the first size"},
    {"max_bytes", PARAM_BYTES, "32M", .help = "the last size"},
    {"step_factor", PARAM_INTEGER, .help = "as in collective"},
    {"step_bytes", PARAM_BYTES, .help = "as in collective"},
    {"type", PARAM_TEXT, "float", .choices = data_type_names, .help = "one data type"},
    {"reduction", PARAM_TEXT, "sum", .choices = reduction_names, .help = "one reduction"},
    {"root", PARAM_INTEGER, "0", .help = "one root"},
    {"iters", PARAM_INTEGER, "20", .role = ROLE_EFFORT, .help = "as in collective"},
    {"warmup_iters", PARAM_INTEGER, "1", .role = ROLE_INCIDENTAL, .help = "as in collective"},
    {"agg_iters", PARAM_INTEGER, "1", .help = "as in collective"},
    {"checks", PARAM_INTEGER, "1", .min = 1, .role = ROLE_EFFORT,
     .help = "verified calls at each size of each trial"},
    {"average", PARAM_TEXT, "mean", .choices = average_names, .help = "as in collective"},
    {"blocking", PARAM_TEXT, "none", .choices = blocking_names, .help = "as in collective"},
    {"graph_launches", PARAM_INTEGER, "0", .help = "as in collective"},
    {"register", PARAM_TEXT, "none", .choices = registration_names, .help = "as in collective"},
    {"split", PARAM_TEXT, "none", .help = "as in collective"},
    {NULL},
};

static const struct column_spec outcome_columns[] = {
    {"outcome", NULL, COLUMN_SHOWN},    {"winner"}, {"op"}, {"type"},
    {"conclusion", NULL, COLUMN_SHOWN}, {NULL},
};

static const struct column_spec conf_columns[] = {{"line", NULL, COLUMN_SHOWN}, {NULL}};
static const struct column_spec note_columns[] = {{"note", NULL, COLUMN_SHOWN}, {NULL}};

static const struct column_spec setting_columns[] = {
    {"number"},
    {"setting", NULL, COLUMN_SHOWN},
    {"values"},
    {"state", NULL, COLUMN_SHOWN},
    {"gain", "%", COLUMN_SHOWN},
    {"noise", "%", COLUMN_SHOWN},
    {"passes"},
    {"retested"},
    {"reason", NULL, COLUMN_SHOWN},
    {NULL},
};

static const struct column_spec size_columns[] = {
    {"number"},        {"setting"},   {"bytes", "B"}, {"time", "us"},   {"algbw", "GB/s"},
    {"busbw", "GB/s"}, {"gain", "%"}, {"noise", "%"}, {"beyond_noise"}, {NULL},
};

static const struct column_spec trial_columns[] = {
    {"round"}, {"phase"}, {"pass"}, {"setting"}, {"ended"}, {"time", "us"}, {NULL},
};

static const struct column_spec timing_columns[] = {
    {"rank"},       {"host"},          {"round"},         {"group"}, {"bytes", "B"}, {"iters"},
    {"time", "us"}, {"algbw", "GB/s"}, {"busbw", "GB/s"}, {"wrong"}, {NULL},
};

/* No column is compared between runs: these figures only stand against each other. */
static const struct table_spec tables[] = {
    {"vary_settings", TABLE_FIGURES, setting_columns, "settings compared"},
    {"vary_sizes", TABLE_FIGURES, size_columns},
    {"vary_outcome", TABLE_FIGURES, outcome_columns, "outcome"},
    {"vary_conf", TABLE_FIGURES, conf_columns, "lines for nccl.conf"},
    {"vary_notes", TABLE_FIGURES, note_columns, "notes"},
    {"vary_trials", TABLE_FIGURES, trial_columns},
    {"collective", TABLE_ROWS, timing_columns},
    {NULL},
};

cJSON *vary_trial_params(const cJSON *given, struct error *err)
{
    cJSON *shared = json_copy(given);
    cJSON_DeleteItemFromObjectCaseSensitive(shared, "variables");
    cJSON_DeleteItemFromObjectCaseSensitive(shared, "passes");
    json_add_flag(shared, "in_place", false);
    json_add_integer(shared, "samples", 0);
    cJSON *resolved = plan_resolve_params(&collective_spec, shared, err);
    cJSON_Delete(shared);
    return resolved;
}

static int check(const cJSON *given, struct error *err)
{
    struct sweep sweep;
    cJSON *trial = vary_trial_params(given, err);
    int status = trial ? sweep_read(trial, &sweep, err) : -1, count = 0;
    cJSON_Delete(trial);
    if (status < 0)
        return -1;
    for (int64_t bytes = sweep.min_bytes; bytes <= sweep.max_bytes;
         bytes = sweep_next_size(&sweep, bytes))
        count++;
    if (count > VARY_MOST_SIZES)
        return error_set(err, "settings are compared at up to %d sizes, not %d: take larger steps",
                         VARY_MOST_SIZES, count);
    return 0;
}

const struct probe_spec vary_spec = {
    .name = "vary",
    .summary = "compare NCCL's settings on one collective, and retest the best",
    .params = params,
    .tables = tables,
    .strategy = STRATEGY_VARY,
    .steady = true,
    .check = check,
};
