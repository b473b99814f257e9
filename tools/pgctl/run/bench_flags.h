/* nccl-tests' command line and variables, as the parameters of one "collective" step. */
#pragma once

#include "proto/plan/plan.h"
#include "proto/util/options.h"

enum {
    BENCH_MOST_FLAGS = 40
};

struct bench_flags {
    struct option_spec specs[BENCH_MOST_FLAGS + 1]; /* for a group whose target is this struct */
    const char *values[BENCH_MOST_FLAGS];
    struct strings vary; /* with any of these, the step is a "vary" */
};

void bench_flags_init(struct bench_flags *given);
/* After parsing. `collective` may also be the name of nccl-tests' program, "all_reduce_perf". */
struct plan *bench_flags_plan(const struct bench_flags *given, const char *collective,
                              struct error *err);
