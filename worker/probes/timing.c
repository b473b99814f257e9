#include "worker/probes/timing.h"

#include "proto/util/clock.h"

/* More than the host needs to launch a call. */
static const int64_t launch_allowance = MICROSECONDS(25);

int time_single(struct bench_state *bench, const struct bench_call *call, uint64_t slot,
                double *time, struct error *err)
{
    int64_t start = clock_now();
    if (bench_launch(bench, call, slot, err) < 0 || bench_drain(bench, err) < 0)
        return -1;
    *time = to_microseconds(clock_now() - start);
    return 0;
}

static int launch_iteration(struct bench_state *bench, const struct bench_call *call,
                            const struct timing_loop *loop, int iteration, struct error *err)
{
    uint64_t slot = (uint64_t)iteration * (uint64_t)loop->agg_iters;
    if (loop->agg_iters == 1)
        return bench_launch(bench, call, slot, err);
    bench->backend->comm_batch_begin();
    for (int i = 0; i < loop->agg_iters; i++)
        if (bench_launch(bench, call, slot++, err) < 0)
            return -1;
    return bench->backend->comm_batch_end(err);
}

/* Adds `work` to what is in flight, and waits if that has become too much. */
static int limit_in_flight(struct bench_state *bench, double *in_flight, double work,
                           struct error *err)
{
    *in_flight += work;
    if (*in_flight < TIME_MOST_IN_FLIGHT)
        return 0;
    *in_flight = 0;
    if (bench_drain(bench, err) < 0)
        return -1;
    board_advance(bench->context->board); /* replaying a graph completes no numbered call */
    return 0;
}

/* Does what the blocking mode asks for after an iteration, and adds up the time not to count. */
static int block(struct bench_state *bench, const struct bench_call *call, enum blocking blocking,
                 int64_t *untimed, struct error *err)
{
    if (bench_drain(bench, err) < 0)
        return -1;
    if (blocking == BLOCKING_WAIT)
        return 0;
    int64_t start = clock_now();
    int status = bench_barrier(bench, call, err);
    if (blocking == BLOCKING_UNTIMED_BARRIER)
        *untimed += clock_now() - start;
    return status;
}

/* Our barrier is a collective, and calls that follow one at once find the library still awake.
 * After nccl-tests' barrier it is idle, and small sizes read up to a tenth slower. */
static int start_from_rest(struct bench_state *bench, const struct bench_call *call,
                           struct error *err)
{
    if (bench_barrier_all(bench, call, err) < 0)
        return -1;
    for (int64_t rested = clock_now() + MICROSECONDS(150); clock_now() < rested;)
        continue; /* sleeping would wake the ranks at different times */
    return 0;
}

static int time_launches(struct bench_state *bench, const struct bench_call *call,
                         const struct timing_loop *loop, int64_t *elapsed, struct error *err)
{
    if (start_from_rest(bench, call, err) < 0)
        return -1;
    double in_flight = 0;
    int64_t untimed = 0;
    int64_t start = clock_now();
    for (int i = 0; i < loop->iters; i++) {
        if (launch_iteration(bench, call, loop, i, err) < 0)
            return -1;
        int status = loop->blocking == BLOCKING_NONE
                         ? limit_in_flight(bench, &in_flight, loop->estimate * loop->agg_iters, err)
                         : block(bench, call, loop->blocking, &untimed, err);
        if (status < 0)
            return -1;
    }
    int status = bench_drain(bench, err);
    *elapsed = clock_now() - start - untimed;
    return status;
}

static struct graph *capture(struct bench_state *bench, const struct bench_call *call,
                             const struct timing_loop *loop, struct error *err)
{
    const struct graph_ops *graphs = bench->backend->graphs;
    if (graphs->begin(bench->stream, err) < 0)
        return NULL;
    for (int i = 0; i < loop->iters; i++)
        if (launch_iteration(bench, call, loop, i, err) < 0)
            return NULL;
    return graphs->end(bench->stream, err);
}

/* Destroys the graph, unless a failure may have left it running. */
static int replay(struct bench_state *bench, struct graph *graph, const struct timing_loop *loop,
                  int64_t *elapsed, struct error *err)
{
    double in_flight = 0;
    double work = loop->estimate * loop->iters * loop->agg_iters;
    int64_t start = clock_now();
    for (int i = 0; i < loop->graph_launches; i++)
        if (bench->backend->graphs->launch(graph, bench->stream, err) < 0 ||
            limit_in_flight(bench, &in_flight, work, err) < 0)
            return -1;
    if (bench_drain(bench, err) < 0)
        return -1;
    *elapsed = clock_now() - start;
    bench->backend->graphs->destroy(graph);
    return 0;
}

static int time_graph(struct bench_state *bench, const struct bench_call *call,
                      const struct timing_loop *loop, int64_t *elapsed, struct error *err)
{
    struct graph *graph = capture(bench, call, loop, err);
    if (!graph || start_from_rest(bench, call, err) < 0)
        return -1;
    return replay(bench, graph, loop, elapsed, err);
}

int time_pipelined(struct bench_state *bench, const struct bench_call *call,
                   const struct timing_loop *loop, double *time, struct error *err)
{
    int64_t elapsed = 0;
    int status = loop->graph_launches ? time_graph(bench, call, loop, &elapsed, err)
                                      : time_launches(bench, call, loop, &elapsed, err);
    *time =
        to_microseconds(elapsed) / loop->iters / loop->agg_iters / MAX_OF(loop->graph_launches, 1);
    return status;
}

int run_in_graph(struct bench_state *bench, const struct bench_call *call, struct error *err)
{
    const struct timing_loop once = {.iters = 1, .agg_iters = 1, .graph_launches = 1};
    int64_t elapsed;
    struct graph *graph = capture(bench, call, &once, err);
    return graph ? replay(bench, graph, &once, &elapsed, err) : -1;
}

/* The spin holds the device while the host fills the queue, and the call after it brings the
 * ranks into step, so that the events enclose nothing but the collectives. */
static int enqueue_between(struct bench_state *bench, const struct bench_call *call, int calls,
                           struct event *start, struct event *end, struct error *err)
{
    if (bench->backend->spin(launch_allowance * (calls + 1), bench->stream, err) < 0 ||
        bench_launch(bench, call, 0, err) < 0 ||
        bench->backend->event_record(start, bench->stream, err) < 0)
        return -1;
    for (int i = 0; i < calls; i++)
        if (bench_launch(bench, call, 0, err) < 0)
            return -1;
    return bench->backend->event_record(end, bench->stream, err);
}

int time_on_device(struct bench_state *bench, const struct bench_call *call, int calls,
                   double *time, struct error *err)
{
    const struct backend *backend = bench->backend;
    struct event *start = backend->event_create(true, err);
    struct event *end = start ? backend->event_create(true, err) : NULL;
    int64_t elapsed;
    if (!end || enqueue_between(bench, call, calls, start, end, err) < 0 ||
        bench_drain(bench, err) < 0 || backend->event_elapsed(start, end, &elapsed, err) < 0)
        return -1;
    backend->event_destroy(start);
    backend->event_destroy(end);
    *time = to_microseconds(elapsed) / calls;
    return 0;
}

int time_agree(struct bench_state *bench, double *time, struct error *err)
{
    int64_t nanoseconds = (int64_t)(*time * 1e3) + 1;
    int status = bench_follow_first(bench, &nanoseconds, err);
    *time = to_microseconds(nanoseconds);
    return status;
}

double time_spread(const struct samples *times)
{
    return samples_deviation(times) / samples_mean(times);
}
