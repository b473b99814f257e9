#include "tools/pgctl/run/bench_flags.h"

#include <stdlib.h>
#include <strings.h>

#include "proto/plan/params.h"
#include "proto/plan/probes/specs.h"
#include "proto/plan/sweep.h"
#include "proto/plan/variations.h"
#include "proto/util/units.h"

/* nccl-tests lets a run pass this far below NCCL_TESTS_MIN_BW. */
static const double min_bw_tolerance = 0.9;

/* A flag without a parameter must be 1; one that lacks help too is only known, to be refused. */
static const struct flag {
    const char *name;
    char letter;
    const char *argument;
    const char *param;
    const char *help;
    const char *fallback;        /* where nccl-tests' default is not the probe's */
    const char *const *numbered; /* the parameter's choices, which the flag gives by number */
    const char *variable;
} flags[] = {
    {"minbytes", 'b', "SIZE", "min_bytes", "the first size (32M)", .fallback = "32M"},
    {"maxbytes", 'e', "SIZE", "max_bytes", "the last size (32M)", .fallback = "32M"},
    {"stepbytes", 'i', "SIZE", "step_bytes", "the increment from one size to the next (1M)",
     .fallback = "1M"},
    {"stepfactor", 'f', "N", "step_factor", "multiply the size by this instead"},
    {"iters", 'n', "N", "iters", "timed iterations at each size (20)"},
    {"warmup_iters", 'w', "N", "warmup_iters", "untimed iterations (1)"},
    {"agg_iters", 'm', "N", "agg_iters", "calls launched together in each iteration (1)"},
    {"run_cycles", 'N', "N", "cycles", "repeats of the sweep; 0 until cancelled (1)"},
    {"check", 'c', "N", "checks", "verified calls at each size (1)"},
    {"op", 'o', "NAME", "reduction", "sum, prod, max, min, avg or all (sum)"},
    {"datatype", 'd', "NAME", "type", "an NCCL type, or all (float)"},
    {"root", 'r', "RANK", "root", "the root, or all (0)"},
    {"average", 'a', "0..3", "average",
     "which time to report: 0 rank 0's, 1 the mean, 2 the minimum, 3 the maximum (1)",
     .numbered = average_names},
    {"blocking", 'z', "0..3", "blocking",
     "after each iteration: 0 nothing, 1 wait and barrier, 2 wait, 3 wait and untimed barrier (0)",
     .numbered = blocking_names},
    {"cudagraph", 'G', "N", "graph_launches", "capture a CUDA graph, and launch it N times (0)"},
    {"local_register", 'R', "0..2", "register",
     "register the buffers: 0 no, 1 local, 2 symmetric (0)", .numbered = registration_names},
    {"ngpus", 'g', "1", NULL, "must be 1, as each rank has one GPU; see --ranks"},
    {"nthreads", 't', "1", NULL, "must be 1, as each rank has one thread"},
    {"split", 0, "HOW", "split",
     "split the ranks into groups that run at the same time: host, rail, 'MOD 8', 'DIV 8' or 'AND "
     "0x7'",
     .variable = "NCCL_TESTS_SPLIT"},
    {"kernel", 0, "NAME", "kernel", "for all_reduce: nccl, one-shot, two-shot or auto (nccl)"},
    {"samples", 0, "N", "samples", "single calls timed for the latency (what fits in 10 ms)"},
    {"passes", 0, "N", "passes", "with --vary: trials of each combination, before the retest (4)"},
    {"parallel_init", 'p'},
    {"stream_null", 'y'},
    {"report_cputime", 'C'},
    {"report_timestamps", 'S'},
    {"cta_policy", 'x'},
    {"device_implementation", 'D'},
    {"device_cta_count", 'V'},
    {"memory", 'M'},
    {"unalign", 'u'},
    {"per_iter_timing", 'I'},
    {"per_iter_skip", 'K'},
};

_Static_assert(COUNT_OF(flags) <= BENCH_MOST_FLAGS, "struct bench_flags is too small");

void bench_flags_init(struct bench_flags *given)
{
    *given = (struct bench_flags){0};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        given->specs[i] = (struct option_spec){
            .name = flags[i].name,
            .letter = flags[i].letter,
            .kind = OPTION_TEXT,
            .offset = offsetof(struct bench_flags, values) + i * sizeof *given->values,
            .argument = flags[i].argument,
            .variable = flags[i].variable,
            .help = flags[i].help,
        };
    }
}

static const char *choose_by_number(const char *const *names, const char *text, struct error *err)
{
    int64_t last = 0;
    while (names[last + 1])
        last++;
    int64_t number;
    return units_parse_integer(text, 0, last, &number, err) < 0 ? NULL : names[number];
}

static bool varies(const cJSON *step)
{
    return json_get(step, "variables") != NULL;
}

static int set_param(cJSON *step, const char *name, const char *text, struct error *err)
{
    const struct param_spec *spec = varies(step) ? vary_spec.params : collective_spec.params;
    while (spec->name && !streq(spec->name, name))
        spec++;
    if (!spec->name)
        return error_set(err, varies(step) ? "does not go with --vary" : "needs --vary");
    cJSON *given = cJSON_CreateString(text);
    cJSON *value = param_resolve(spec, given, err);
    cJSON_Delete(given);
    return value && json_set(step, name, value) ? 0 : -1;
}

static int apply_flag(cJSON *step, const struct flag *flag, const char *text, struct error *err)
{
    if (!flag->help)
        return error_set(err, "pgctl bench lacks this flag of nccl-tests");
    if (!flag->param && !streq(text, "1"))
        return error_set(err,
                         "must be 1, as each rank is a process with one GPU; for %s ranks on "
                         "each host, use --ranks",
                         text);
    if (!flag->param)
        return 0;
    if (flag->numbered && !(text = choose_by_number(flag->numbered, text, err)))
        return -1;
    if (streq(flag->param, "root") && streq(text, "all"))
        text = "-1";
    return set_param(step, flag->param, text, err);
}

static int apply_flags(cJSON *step, const struct bench_flags *given, struct error *err)
{
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        const struct flag *flag = &flags[i];
        /* Settings are compared over a range of sizes, where nccl-tests has one. */
        const char *text = given->values[i] || varies(step) ? given->values[i] : flag->fallback;
        if (!text || apply_flag(step, flag, text, err) == 0)
            continue;
        return flag->letter ? error_wrap(err, "-%c (--%s)", flag->letter, flag->name)
                            : error_wrap(err, "--%s", flag->name);
    }
    return 0;
}

/* The mask is always hexadecimal. It beats NCCL_TESTS_SPLIT, though not --split. */
static int apply_split_mask(cJSON *step, struct error *err)
{
    const char *mask = getenv("NCCL_TESTS_SPLIT_MASK");
    const char *split = json_text(step, "split", NULL);
    if (!mask || !*mask || (split && !streq(split, getenv("NCCL_TESTS_SPLIT"))))
        return 0;
    char *text = xasprintf("AND %s%s", strncasecmp(mask, "0x", 2) == 0 ? "" : "0x", mask);
    struct split parsed;
    int status = split_parse(text, &parsed, err) < 0 ? -1 : set_param(step, "split", text, err);
    free(text);
    return status < 0 ? error_wrap(err, "NCCL_TESTS_SPLIT_MASK") : 0;
}

static int apply_min_bw(cJSON *step, struct error *err)
{
    const char *text = getenv("NCCL_TESTS_MIN_BW");
    if (!text || !*text || varies(step))
        return 0;
    if (set_param(step, "min_avg_busbw", text, err) < 0)
        return error_wrap(err, "NCCL_TESTS_MIN_BW");
    json_set(step, "min_avg_busbw",
             cJSON_CreateNumber(json_number(step, "min_avg_busbw", 0) * min_bw_tolerance));
    return 0;
}

static int apply_collective(cJSON *step, const char *name, struct error *err)
{
    for (const char *const *op = group_op_names; *op; op++) {
        if (streq(name, *op) || (starts_with(name, *op) && streq(name + strlen(*op), "_perf"))) {
            json_add_text(step, "op", *op);
            return 0;
        }
    }
    return error_unknown(err, "collective", name, group_op_names, sizeof *group_op_names);
}

static int apply_vary(cJSON *step, const struct strings *vary, struct error *err)
{
    cJSON *variations = vary->count ? json_add_object(step, "variables") : NULL;
    for (size_t i = 0; i < vary->count; i++)
        if (variations_add(variations, vary->at[i], err) < 0)
            return error_wrap(err, "--vary");
    return 0;
}

struct plan *bench_flags_plan(const struct bench_flags *given, const char *collective,
                              struct error *err)
{
    cJSON *source = json_object();
    json_add_text(source, "name", "bench");
    cJSON *step = json_add_object(json_add_array(source, "steps"), NULL);

    struct plan *plan = NULL;
    if (apply_collective(step, collective, err) == 0 && apply_vary(step, &given->vary, err) == 0 &&
        apply_flags(step, given, err) == 0 && apply_split_mask(step, err) == 0 &&
        apply_min_bw(step, err) == 0 && (varies(step) || collective_spec.check(step, err) == 0)) {
        json_add_text(step, "probe", varies(step) ? vary_spec.name : collective_spec.name);
        plan = plan_from_json(source, err);
    }
    cJSON_Delete(source);
    return plan;
}
