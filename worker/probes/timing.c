#include "worker/probes/timing.h"

#include "proto/util/clock.h"

/* More than the host needs to launch a call. */
static const int64_t launch_allowance = MICROSECONDS(25);

int time_single(struct rig *rig, const struct exercise *exercise, uint64_t slot, double *time,
                struct error *err)
{
    int64_t start = clock_now();
    if (rig_launch(rig, exercise, slot, err) < 0 || rig_drain(rig, err) < 0)
        return -1;
    *time = to_microseconds(clock_now() - start);
    return 0;
}

static int launch_iteration(struct rig *rig, const struct exercise *exercise,
                            const struct pace *pace, int iteration, struct error *err)
{
    uint64_t slot = (uint64_t)iteration * (uint64_t)pace->agg_iters;
    if (pace->agg_iters == 1)
        return rig_launch(rig, exercise, slot, err);
    rig->backend->comm_batch_begin();
    for (int i = 0; i < pace->agg_iters; i++)
        if (rig_launch(rig, exercise, slot++, err) < 0)
            return -1;
    return rig->backend->comm_batch_end(err);
}

/* Adds `work` to what is in flight, and waits if that has become too much. */
static int keep_up(struct rig *rig, double *in_flight, double work, struct error *err)
{
    *in_flight += work;
    if (*in_flight < TIME_LONGEST_UNATTENDED)
        return 0;
    *in_flight = 0;
    return rig_drain(rig, err);
}

/* Does what the blocking mode asks for after an iteration, and adds up the time not to count. */
static int block(struct rig *rig, const struct exercise *exercise, enum blocking blocking,
                 int64_t *untimed, struct error *err)
{
    if (rig_drain(rig, err) < 0)
        return -1;
    if (blocking == BLOCKING_WAIT)
        return 0;
    int64_t start = clock_now();
    int status = rig_meet(rig, exercise, err);
    if (blocking == BLOCKING_UNTIMED_BARRIER)
        *untimed += clock_now() - start;
    return status;
}

/* Our barrier is a collective, and calls that follow one at once find the library still awake.
 * After nccl-tests' barrier it is idle, and small sizes read up to a tenth slower. */
static int start_from_rest(struct rig *rig, const struct exercise *exercise, struct error *err)
{
    if (rig_line_up(rig, exercise, err) < 0)
        return -1;
    for (int64_t rested = clock_now() + MICROSECONDS(150); clock_now() < rested;)
        continue; /* sleeping would wake the ranks at different times */
    return 0;
}

static int time_launches(struct rig *rig, const struct exercise *exercise, const struct pace *pace,
                         int64_t *elapsed, struct error *err)
{
    if (start_from_rest(rig, exercise, err) < 0)
        return -1;
    double in_flight = 0;
    int64_t untimed = 0;
    int64_t start = clock_now();
    for (int i = 0; i < pace->iters; i++) {
        if (launch_iteration(rig, exercise, pace, i, err) < 0)
            return -1;
        int status = pace->blocking == BLOCKING_NONE
                         ? keep_up(rig, &in_flight, pace->estimate * pace->agg_iters, err)
                         : block(rig, exercise, pace->blocking, &untimed, err);
        if (status < 0)
            return -1;
    }
    int status = rig_drain(rig, err);
    *elapsed = clock_now() - start - untimed;
    return status;
}

static struct graph *capture(struct rig *rig, const struct exercise *exercise,
                             const struct pace *pace, struct error *err)
{
    const struct graph_ops *graphs = rig->backend->graphs;
    if (graphs->begin(rig->stream, err) < 0)
        return NULL;
    for (int i = 0; i < pace->iters; i++)
        if (launch_iteration(rig, exercise, pace, i, err) < 0)
            return NULL;
    return graphs->end(rig->stream, err);
}

/* Destroys the graph, unless a failure may have left it running. */
static int replay(struct rig *rig, struct graph *graph, const struct pace *pace, int64_t *elapsed,
                  struct error *err)
{
    double in_flight = 0;
    double work = pace->estimate * pace->iters * pace->agg_iters;
    int64_t start = clock_now();
    for (int i = 0; i < pace->graph_launches; i++)
        if (rig->backend->graphs->launch(graph, rig->stream, err) < 0 ||
            keep_up(rig, &in_flight, work, err) < 0)
            return -1;
    if (rig_drain(rig, err) < 0)
        return -1;
    *elapsed = clock_now() - start;
    rig->backend->graphs->destroy(graph);
    return 0;
}

static int time_graph(struct rig *rig, const struct exercise *exercise, const struct pace *pace,
                      int64_t *elapsed, struct error *err)
{
    struct graph *graph = capture(rig, exercise, pace, err);
    if (!graph || start_from_rest(rig, exercise, err) < 0)
        return -1;
    return replay(rig, graph, pace, elapsed, err);
}

int time_pipelined(struct rig *rig, const struct exercise *exercise, const struct pace *pace,
                   double *time, struct error *err)
{
    int64_t elapsed = 0;
    int status = pace->graph_launches ? time_graph(rig, exercise, pace, &elapsed, err)
                                      : time_launches(rig, exercise, pace, &elapsed, err);
    *time =
        to_microseconds(elapsed) / pace->iters / pace->agg_iters / MAX_OF(pace->graph_launches, 1);
    return status;
}

int run_in_graph(struct rig *rig, const struct exercise *exercise, struct error *err)
{
    const struct pace once = {.iters = 1, .agg_iters = 1, .graph_launches = 1};
    int64_t elapsed;
    struct graph *graph = capture(rig, exercise, &once, err);
    return graph ? replay(rig, graph, &once, &elapsed, err) : -1;
}

/* The spin holds the device while the host fills the queue, and the call after it brings the
 * ranks into step, so that the events enclose nothing but the collectives. */
static int enqueue_between(struct rig *rig, const struct exercise *exercise, int calls,
                           struct event *start, struct event *end, struct error *err)
{
    if (rig->backend->spin(launch_allowance * (calls + 1), rig->stream, err) < 0 ||
        rig_launch(rig, exercise, 0, err) < 0 ||
        rig->backend->event_record(start, rig->stream, err) < 0)
        return -1;
    for (int i = 0; i < calls; i++)
        if (rig_launch(rig, exercise, 0, err) < 0)
            return -1;
    return rig->backend->event_record(end, rig->stream, err);
}

int time_on_device(struct rig *rig, const struct exercise *exercise, int calls, double *time,
                   struct error *err)
{
    const struct backend *backend = rig->backend;
    struct event *start = backend->event_create(true, err);
    struct event *end = start ? backend->event_create(true, err) : NULL;
    int64_t elapsed;
    if (!end || enqueue_between(rig, exercise, calls, start, end, err) < 0 ||
        rig_drain(rig, err) < 0 || backend->event_elapsed(start, end, &elapsed, err) < 0)
        return -1;
    backend->event_destroy(start);
    backend->event_destroy(end);
    *time = to_microseconds(elapsed) / calls;
    return 0;
}

int time_agree(struct rig *rig, double *time, struct error *err)
{
    int64_t nanoseconds = (int64_t)(*time * 1e3) + 1;
    int status = rig_follow_first(rig, &nanoseconds, err);
    *time = to_microseconds(nanoseconds);
    return status;
}

double time_spread(const struct samples *times)
{
    return samples_deviation(times) / samples_mean(times);
}
