/* A large all-reduce over the task's ranks, with whatever algorithm NCCL chooses. */
#pragma once

#include "worker/probes/bench.h"
#include "worker/probes/gpu/meter.h"

struct all_reduce {
    struct bench_state bench;
    struct bench_call call;
    struct tally tally; /* its speed is the bus bandwidth */
    double call_time;   /* rank 0's, in nanoseconds */
    uint64_t batches;
};

/* `bytes` may be 0 for the usual size. */
int all_reduce_open(struct all_reduce *reduce, struct meter *meter, size_t bytes,
                    struct error *err);
void all_reduce_close(struct all_reduce *reduce);
/* Times calls on new data for about that long. Wrong sums go to the table "wrong". */
int all_reduce_batch(struct all_reduce *reduce, int64_t duration, struct error *err);
