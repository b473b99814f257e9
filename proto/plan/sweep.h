/* What the benchmarks' parameters mean, for the ranks that measure, the rules that add up and the
 * command that prints. Sizes and counts follow nccl-tests. */
#pragma once

#include "proto/plan/collective.h"
#include "proto/plan/split.h"
#include "proto/util/json.h"

enum {
    SWEEP_MAX_SIZES = 16384,
    SWEEP_ALL = -1,      /* as a type, reduction or root: each in turn */
    SWEEP_AUTOMATIC = -1 /* as a number of samples */
};

enum kernel_choice {
    KERNEL_LIBRARY,
    KERNEL_ONE_SHOT,
    KERNEL_TWO_SHOT,
    KERNEL_AUTO,
};

/* The next three are numbered as nccl-tests' -a, -z and -R. */
enum average {
    AVERAGE_FIRST,
    AVERAGE_MEAN,
    AVERAGE_MIN,
    AVERAGE_MAX,
};

enum blocking {
    BLOCKING_NONE,
    BLOCKING_BARRIER,
    BLOCKING_WAIT,
    BLOCKING_UNTIMED_BARRIER,
};

enum registration {
    REGISTER_NONE,
    REGISTER_LOCAL,
    REGISTER_SYMMETRIC,
};

/* Each is indexed by its enum and ends with NULL. */
extern const char *const kernel_names[];
extern const char *const average_names[];
extern const char *const blocking_names[];
extern const char *const registration_names[];
/* The operations that involve a whole group. */
extern const char *const group_op_names[];

/* The parameters of probe "collective". */
struct sweep {
    enum collective_op op;
    int type, reduction, root;
    int64_t min_bytes, max_bytes;
    int64_t step_factor, step_bytes; /* the factor counts if it is above 1 */
    int iters, warmup_iters, agg_iters, cycles, checks, graph_launches, samples;
    bool in_place;
    enum average average;
    enum blocking blocking;
    enum registration registration;
    enum kernel_choice kernel;
    struct split split;
    int64_t budget; /* 0 for none */
};

/* `params` have been checked against the catalog's ranges; this checks them against each other. */
int sweep_read(const cJSON *params, struct sweep *sweep, struct error *err);
int64_t sweep_next_size(const struct sweep *sweep, int64_t bytes);

/* The count that a size stands for. Where each rank has a share of the buffer, it is the elements
 * in one share, which is cut to a multiple of 16 bytes and may be empty. */
size_t collective_count(enum collective_op op, enum data_type type, size_t bytes, int size);
/* The size that a count really comes to: that of the larger buffer. */
size_t collective_bytes(enum collective_op op, enum data_type type, size_t count, int size);
