/* The ways to time a collective. Times are microseconds for one call. */
#pragma once

#include "proto/util/stats.h"
#include "worker/probes/bench.h"

/* Only finished calls count as progress, so no more work than this is launched without a wait. */
#define TIME_MOST_IN_FLIGHT 500e3

/* How a run of calls is launched. */
struct timing_loop {
    int iters;
    int agg_iters; /* calls launched together in each iteration */
    int graph_launches;
    enum blocking blocking;
    double estimate; /* of one call's time; 0 if there is none */
};

/* One call and the wait for it, on the host's clock. */
int time_single(struct bench_state *bench, const struct bench_call *call, uint64_t slot,
                double *time, struct error *err);
/* nccl-tests' measure: calls back to back and one wait, on the host's clock. Lines up first. */
int time_pipelined(struct bench_state *bench, const struct bench_call *call,
                   const struct timing_loop *loop, double *time, struct error *err);
/* `calls` back to back on the device's clock, without the host's cost of launching them. */
int time_on_device(struct bench_state *bench, const struct bench_call *call, int calls,
                   double *time, struct error *err);
/* Runs one call from a graph of its own, and waits for it. */
int run_in_graph(struct bench_state *bench, const struct bench_call *call, struct error *err);

/* Replaces `time` on every rank of the task by rank 0's, which is then never 0. */
int time_agree(struct bench_state *bench, double *time, struct error *err);
/* The deviation as a fraction of the mean; NaN for too few samples. */
double time_spread(const struct samples *times);
