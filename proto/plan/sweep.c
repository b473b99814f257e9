#include "proto/plan/sweep.h"

#include "proto/util/clock.h"
#include "proto/util/units.h"

enum {
    SHARE_ALIGNMENT = 16,
    DEFAULT_STEP_BYTES = 1 << 20,
};

const char *const kernel_names[] = {"nccl", "one-shot", "two-shot", "auto", NULL};
const char *const average_names[] = {"first", "mean", "min", "max", NULL};
const char *const blocking_names[] = {"none", "barrier", "wait", "untimed-barrier", NULL};
const char *const registration_names[] = {"none", "local", "symmetric", NULL};
const char *const group_op_names[] = {
    "all_reduce", "all_gather", "reduce_scatter", "broadcast", "reduce",
    "alltoall",   "sendrecv",   "gather",         "scatter",   NULL,
};

/* "all" is in no table of names, and so becomes SWEEP_ALL. */
static int choice(const cJSON *params, const char *name, const char *const *names)
{
    return name_index(names, json_text(params, name, names[0]));
}

static int check_sizes(const struct sweep *sweep, struct error *err)
{
    char min[UNITS_TEXT_SIZE];
    char max[UNITS_TEXT_SIZE];
    units_format_bytes(sweep->min_bytes, min);
    units_format_bytes(sweep->max_bytes, max);
    if (sweep->min_bytes > sweep->max_bytes)
        return error_set(err, "min_bytes (%s) is above max_bytes (%s)", min, max);
    int64_t steps = (sweep->max_bytes - sweep->min_bytes) / sweep->step_bytes;
    if (sweep->step_factor <= 1 && steps >= SWEEP_MAX_SIZES)
        return error_set(err,
                         "from %s to %s there are more than %d sizes: give a step_factor, or a "
                         "larger step_bytes",
                         min, max, SWEEP_MAX_SIZES);
    return 0;
}

int sweep_read(const cJSON *params, struct sweep *sweep, struct error *err)
{
    *sweep = (struct sweep){
        .op = choice(params, "op", group_op_names),
        .type = choice(params, "type", data_type_names),
        .reduction = choice(params, "reduction", reduction_names),
        .root = json_int(params, "root", 0),
        .min_bytes = json_integer(params, "min_bytes", 0),
        .max_bytes = json_integer(params, "max_bytes", 0),
        .step_factor = json_integer(params, "step_factor", json_get(params, "step_bytes") ? 1 : 2),
        .step_bytes = json_integer(params, "step_bytes", DEFAULT_STEP_BYTES),
        .iters = json_int(params, "iters", 1),
        .warmup_iters = json_int(params, "warmup_iters", 0),
        .agg_iters = json_int(params, "agg_iters", 1),
        .cycles = json_int(params, "cycles", 1),
        .checks = json_int(params, "checks", 1),
        .graph_launches = json_int(params, "graph_launches", 0),
        .samples = json_int(params, "samples", SWEEP_AUTOMATIC),
        .in_place = json_flag(params, "in_place"),
        .average = choice(params, "average", average_names),
        .blocking = choice(params, "blocking", blocking_names),
        .registration = choice(params, "register", registration_names),
        .kernel = choice(params, "kernel", kernel_names),
        .budget = from_seconds(json_number(params, "budget", 0)),
    };
    if (split_parse(json_text(params, "split", "none"), &sweep->split, err) < 0)
        return -1;
    if (sweep->graph_launches && sweep->blocking != BLOCKING_NONE)
        return error_set(err, "blocking cannot be combined with graph_launches: a graph has no "
                              "place for the host to wait");
    return check_sizes(sweep, err);
}

int64_t sweep_next_size(const struct sweep *sweep, int64_t bytes)
{
    if (sweep->step_factor <= 1)
        return bytes + sweep->step_bytes;
    return bytes ? bytes * sweep->step_factor : 1;
}

/* Whether each rank has a share of the buffer, and a count means the elements in one share. */
static bool collective_has_shares(enum collective_op op)
{
    return op == OP_ALL_GATHER || op == OP_REDUCE_SCATTER || op == OP_ALLTOALL || op == OP_GATHER ||
           op == OP_SCATTER;
}

size_t collective_count(enum collective_op op, enum data_type type, size_t bytes, int size)
{
    if (collective_has_shares(op))
        bytes = bytes / (size_t)size / SHARE_ALIGNMENT * SHARE_ALIGNMENT;
    return bytes / data_type_size(type);
}

size_t collective_bytes(enum collective_op op, enum data_type type, size_t count, int size)
{
    return count * data_type_size(type) * (collective_has_shares(op) ? (size_t)size : 1);
}
