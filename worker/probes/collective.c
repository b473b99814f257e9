/* One collective over a range of sizes, measured as nccl-tests measures it. Each size gives one
 * line: the pipelined mean out of place and in place, a verified call of each kind, and then
 * single calls for the latency. */
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/util/clock.h"
#include "proto/util/speed.h"
#include "proto/util/units.h"
#include "worker/host/rdma.h"
#include "worker/probes/probes.h"
#include "worker/probes/timing.h"
#include "worker/probes/verify.h"

enum {
    FEWEST_SAMPLES = 3,
    MOST_SAMPLES = 200,
    FEWEST_ITERS = 2,
    /* What a size costs at the least: a warm-up, a trial, a check, and the timed calls. */
    FEWEST_CALLS = 3 + FEWEST_ITERS + FEWEST_SAMPLES,
    /* Up to here a call's time says little about the next size's, so no budget ends the sweep. */
    LATENCY_BOUND_BYTES = 256 << 10,
};

static const double sampling_window = 10e3; /* us */

/* What the ranks agreed on for a size. Later cycles repeat the first. */
struct stop {
    int64_t bytes;
    int iters, samples;
    double time; /* rank 0's, for one call */
};

/* The types, reductions or roots to go through. */
struct range {
    int first, count;
};

struct session {
    struct rig rig;
    struct sweep sweep;
    int64_t size_count, line, line_count;
    struct range types;
    uint64_t iteration; /* of the test data */
    double first_use;
};

struct half {
    double time;
    int64_t wrong; /* -1 if unchecked */
};

static bool has_budget(const struct session *session)
{
    return session->sweep.budget > 0;
}

static int placements(const struct session *session)
{
    return session->sweep.in_place ? 2 : 1;
}

static int set_size(struct session *session, struct exercise *exercise, int64_t bytes,
                    struct error *err)
{
    char size[UNITS_TEXT_SIZE];
    board_phase(session->rig.context->board, "%s, %s", collective_op_names[exercise->op],
                units_format_bytes(bytes, size));
    exercise->count =
        collective_count(exercise->op, exercise->type, (size_t)bytes, session->rig.size);
    return rig_choose_kernel(&session->rig, exercise, session->sweep.kernel, err);
}

static int warm_up(struct session *session, const struct exercise *exercise, struct error *err)
{
    double time;
    for (int i = 0; i < session->sweep.warmup_iters; i++)
        if (time_single(&session->rig, exercise, (uint64_t)i, &time, err) < 0)
            return -1;
    return 0;
}

/* NCCL connects an algorithm's transports when a size first needs them. */
static int warm_up_all(struct session *session, struct exercise exercise, struct error *err)
{
    const struct sweep *sweep = &session->sweep;
    for (int64_t bytes = sweep->min_bytes; bytes <= sweep->max_bytes; bytes = MAX_OF(2 * bytes, 1))
        if (set_size(session, &exercise, bytes, err) < 0 || warm_up(session, &exercise, err) < 0)
            return -1;
    return 0;
}

/* As many iterations as fit in the size's part of the budget. */
static int ration_iters(struct session *session, struct stop *stop, double trial, struct error *err)
{
    const struct sweep *sweep = &session->sweep;
    if (time_agree(&session->rig, &trial, err) < 0)
        return -1;
    double calls = to_microseconds(sweep->budget) / (double)session->size_count / trial;
    double iters = (calls / placements(session) - (FEWEST_CALLS - FEWEST_ITERS)) /
                   sweep->agg_iters / MAX_OF(sweep->graph_launches, 1);
    stop->iters = (int)fmin(sweep->iters, fmax(iters, FEWEST_ITERS));
    return 0;
}

static int check(struct session *session, const struct exercise *exercise, int64_t *wrong,
                 struct error *err)
{
    struct rig *rig = &session->rig;
    *wrong = -1;
    for (int i = 0; i < session->sweep.checks && verify_applies(exercise); i++) {
        uint64_t iteration = ++session->iteration;
        int64_t found;
        if (verify_prepare(rig, exercise, iteration, err) < 0)
            return -1;
        int status = session->sweep.graph_launches ? run_in_graph(rig, exercise, err)
                                                   : rig_launch(rig, exercise, 0, err);
        if (status < 0 || verify_output(rig, exercise, iteration, &found, err) < 0)
            return -1;
        if (*wrong <= 0)
            *wrong = found;
    }
    return 0;
}

static int measure_half(struct session *session, const struct exercise *exercise, struct stop *stop,
                        struct half *half, struct error *err)
{
    struct rig *rig = &session->rig;
    const struct sweep *sweep = &session->sweep;
    double trial;
    if (verify_prepare(rig, exercise, 0, err) < 0 || rig_drain(rig, err) < 0 ||
        time_single(rig, exercise, 0, &trial, err) < 0)
        return -1;
    if (stop->iters == 0 && ration_iters(session, stop, trial, err) < 0)
        return -1;
    struct pace pace = {
        .iters = stop->iters,
        .agg_iters = sweep->agg_iters,
        .graph_launches = sweep->graph_launches,
        .blocking = sweep->blocking,
        .estimate = trial,
    };
    if (time_pipelined(rig, exercise, &pace, &half->time, err) < 0)
        return -1;
    return check(session, exercise, &half->wrong, err);
}

static int sample_latency(struct session *session, const struct exercise *exercise,
                          struct stop *stop, double pipelined, struct samples *latencies,
                          struct error *err)
{
    if (stop->time == 0) {
        stop->time = pipelined;
        if (time_agree(&session->rig, &stop->time, err) < 0)
            return -1;
    }
    if (stop->samples == SWEEP_AUTOMATIC)
        stop->samples = (int)fmin(MOST_SAMPLES, fmax(sampling_window / stop->time, FEWEST_SAMPLES));
    if (stop->samples && rig_line_up(&session->rig, exercise, err) < 0)
        return -1;
    for (int i = 0; i < stop->samples; i++) {
        double time;
        if (time_single(&session->rig, exercise, (uint64_t)i, &time, err) < 0)
            return -1;
        samples_add(latencies, time);
    }
    return 0;
}

static cJSON *begin_line(struct session *session, const struct exercise *exercise, int cycle)
{
    const struct rig *rig = &session->rig;
    enum collective_op op = exercise->op;
    cJSON *row = rig_row(rig);
    json_add_integer(row, "group", rig->colour);
    json_add_integer(row, "line", session->line++);
    json_add_integer(row, "cycle", cycle);
    json_add_text(row, "op", collective_op_names[op]);
    json_add_text(row, "type", data_type_names[exercise->type]);
    json_add_text(row, "redop",
                  collective_reduces(op) ? reduction_names[exercise->reduction] : "none");
    json_add_integer(row, "root", collective_has_root(op) ? exercise->root : -1);
    json_add_integer(row, "bytes", (int64_t)rig_bytes(rig, exercise));
    json_add_integer(row, "count", (int64_t)exercise->count);
    json_add_text(row, "kernel", rig_kernel_name(rig, exercise));
    if (exercise->fallback)
        json_add_text(row, "fallback", exercise->fallback);
    return row;
}

static void add_half(cJSON *row, const struct rig *rig, const struct exercise *exercise,
                     bool in_place, const struct half *half)
{
    speed_add(row, in_place, half->time, (double)rig_bytes(rig, exercise),
              collective_bus_factor(exercise->op, rig->size));
    if (half->wrong >= 0)
        json_add_integer(row, in_place ? "in_place_wrong" : "wrong", half->wrong);
}

/* The spread is that of the mean of `iters` calls, each as unsteady as the single ones. */
static void add_latency(cJSON *row, struct samples *latencies, int iters)
{
    json_add_integer(row, "samples", (int64_t)latencies->count);
    speed_add_rounded(row, "p50", samples_median(latencies));
    speed_add_rounded(row, "p99", samples_quantile(latencies, 0.99));
    speed_add_rounded(row, "max", samples_quantile(latencies, 1));
    speed_add_rounded(row, "spread", time_spread(latencies) / sqrt(iters));
}

static int measure_line(struct session *session, struct exercise exercise, struct stop *stop,
                        int cycle, struct error *err)
{
    struct probe_context *context = session->rig.context;
    if (set_size(session, &exercise, stop->bytes, err) < 0 ||
        (has_budget(session) && warm_up(session, &exercise, err) < 0))
        return -1;
    struct half halves[2] = {0};
    for (int i = 0; i < placements(session); i++) {
        struct exercise placed = exercise;
        placed.in_place = i;
        if (measure_half(session, &placed, stop, &halves[i], err) < 0)
            return -1;
    }
    struct samples latencies = {0};
    int status = sample_latency(session, &exercise, stop, halves[0].time, &latencies, err);
    if (status == 0) {
        cJSON *row = begin_line(session, &exercise, cycle);
        json_add_integer(row, "iters", stop->iters);
        for (int i = 0; i < placements(session); i++)
            add_half(row, &session->rig, &exercise, i, &halves[i]);
        add_latency(row, &latencies, stop->iters);
        context->emit(context, "collective", row);
        board_progress(context->board, session->line, session->line_count);
    }
    samples_free(&latencies);
    return status;
}

/* Judged from the agreed times alone, so that all ranks answer alike, and so that a slow first
 * connection does not use the budget up. */
static bool can_afford(const struct session *session, const struct stop *stops, size_t count,
                       int64_t bytes)
{
    if (!has_budget(session) || count == 0 || bytes <= LATENCY_BOUND_BYTES)
        return true;
    const struct sweep *sweep = &session->sweep;
    double calls_an_iter = (double)sweep->agg_iters * MAX_OF(sweep->graph_launches, 1);
    double latency = INFINITY;
    double cost = 0;
    for (size_t i = 0; i < count; i++) {
        latency = fmin(latency, stops[i].time);
        cost += stops[i].time * (stops[i].iters * calls_an_iter + FEWEST_CALLS - FEWEST_ITERS);
    }
    const struct stop *last = &stops[count - 1];
    double growth = (double)bytes / (double)MAX_OF(last->bytes, 1);
    double next = count == 1 ? last->time * growth : latency + (last->time - latency) * growth;
    cost += next * (FEWEST_ITERS * calls_an_iter + FEWEST_CALLS - FEWEST_ITERS);
    return cost * placements(session) <= to_microseconds(sweep->budget);
}

static int run_sweep(struct session *session, const struct exercise *exercise, struct error *err)
{
    const struct sweep *sweep = &session->sweep;
    if (!has_budget(session) && warm_up_all(session, *exercise, err) < 0)
        return -1;

    struct stop *stops = NULL;
    size_t count = 0;
    int status = 0;
    for (int64_t bytes = sweep->min_bytes;
         status == 0 && bytes <= sweep->max_bytes && can_afford(session, stops, count, bytes);
         bytes = sweep_next_size(sweep, bytes)) {
        struct stop *stop = ARRAY_PUSH(stops, count);
        *stop = (struct stop){bytes, has_budget(session) ? 0 : sweep->iters, sweep->samples};
        status = measure_line(session, *exercise, stop, 0, err);
    }
    for (int cycle = 1; status == 0 && cycle != sweep->cycles; cycle++)
        for (size_t i = 0; status == 0 && i < count; i++)
            status = measure_line(session, *exercise, &stops[i], cycle, err);
    free(stops);
    return status;
}

static struct range range_of(int chosen, bool applies, int all)
{
    if (!applies)
        return (struct range){0, 1};
    return chosen == SWEEP_ALL ? (struct range){0, all} : (struct range){chosen, 1};
}

static int run_sweeps(struct session *session, struct error *err)
{
    const struct sweep *sweep = &session->sweep;
    struct range types = session->types;
    struct range reductions =
        range_of(sweep->reduction, collective_reduces(sweep->op), REDUCE_AVG + 1);
    struct range roots =
        range_of(sweep->root, collective_has_root(sweep->op), session->rig.smallest_size);
    int count = types.count * reductions.count * roots.count;

    for (int64_t bytes = sweep->min_bytes; bytes <= sweep->max_bytes;
         bytes = sweep_next_size(sweep, bytes))
        session->size_count++;
    session->line_count = session->size_count * count * sweep->cycles;

    for (int i = 0; i < count; i++) {
        struct exercise exercise = {
            .op = sweep->op,
            .type = types.first + i / roots.count / reductions.count,
            .reduction = reductions.first + i / roots.count % reductions.count,
            .root = roots.first + i % roots.count,
        };
        if (run_sweep(session, &exercise, err) < 0)
            return -1;
    }
    return 0;
}

static int report_member(const struct session *session, struct error *err)
{
    const struct rig *rig = &session->rig;
    struct device_info device = {0};
    struct library_info library = {0};
    if (rig->backend->describe_device(rig->context->device, &device, err) < 0)
        return -1;
    rig->backend->describe_library(&library);
    cJSON *row = rig_row(rig);
    json_add_integer(row, "group", rig->colour);
    json_add_integer(row, "group_rank", rig->rank);
    json_add_integer(row, "group_size", rig->size);
    json_add_integer(row, "pid", getpid());
    json_add_integer(row, "device", rig->context->device);
    json_add_text(row, "pci", device.pci);
    json_add_text(row, "model", device.name);
    json_add_integer(row, "nccl_version", library.version_code);
    json_add_integer(row, "max_bytes", session->sweep.max_bytes);
    rig->context->emit(rig->context, "collective_members", row);
    return 0;
}

/* Last, because the library goes on choosing transports as the sizes grow. */
static void report_setup(const struct session *session)
{
    const struct rig *rig = &session->rig;
    struct transport_info chosen = {0};
    rig->backend->describe_transport(&chosen);
    cJSON *row = rig_row(rig);
    json_add_integer(row, "group", rig->colour);
    speed_add_rounded(row, "create", to_seconds(rig->create_time) * 1e3);
    speed_add_rounded(row, "first_use", session->first_use / 1e3);
    json_add_text(row, "transport", chosen.transport);
    json_add_text(row, "interface", chosen.interface);
    json_add_integer(row, "rdma_up", rdma_count_up());
    rig->context->emit(rig->context, "collective_setup", row);
}

static int set_up_buffers(struct session *session, struct error *err)
{
    struct rig *rig = &session->rig;
    struct sweep *sweep = &session->sweep;
    int64_t room;
    if (rig_room(rig, &room, err) < 0)
        return -1;
    sweep->max_bytes = MIN_OF(sweep->max_bytes, room);
    sweep->min_bytes = MIN_OF(sweep->min_bytes, room);

    /* NCCL registers the buffers of a graph by itself, if they allow it. */
    bool registers = sweep->registration != REGISTER_NONE;
    if (rig_allocate(rig, (size_t)sweep->max_bytes, registers || sweep->graph_launches, err) < 0)
        return -1;
    return registers ? rig_register(rig, sweep->registration == REGISTER_SYMMETRIC, err) : 0;
}

static int time_first_use(struct session *session, struct error *err)
{
    struct rig *rig = &session->rig;
    struct exercise smallest = {
        .op = session->sweep.op,
        .type = session->types.first,
        .reduction = MAX_OF(session->sweep.reduction, 0),
        .count = 1,
    };
    if (rig_bytes(rig, &smallest) > rig->own.capacity)
        smallest.count = 0;
    if (rig_drain(rig, err) < 0 || group_host_barrier(pg_world(rig->context->pg), err) < 0)
        return -1;
    return time_single(rig, &smallest, 0, &session->first_use, err);
}

/* Drops the types that some rank lacks, which are the newest and so the last. */
static int choose_types(struct session *session, struct error *err)
{
    struct range *types = &session->types;
    for (*types = range_of(session->sweep.type, true, TYPE_F8E5M2 + 1); types->count;
         types->count--) {
        int usable =
            rig_has_type(&session->rig, session->sweep.op, types->first + types->count - 1, err);
        if (usable != 0)
            return usable < 0 ? -1 : 0;
    }
    return 0;
}

/* The same on every rank. */
static int check_applies(const struct session *session, struct error *err)
{
    const struct sweep *sweep = &session->sweep;
    const struct rig *rig = &session->rig;
    if (sweep->graph_launches && !rig->backend->graphs)
        return error_set(err, "the %s backend has no graphs", rig->backend->name);
    if (sweep->registration != REGISTER_NONE && !rig->backend->comm_register)
        return error_set(err, "the %s backend cannot register buffers", rig->backend->name);
    if (collective_has_root(sweep->op) && sweep->root >= rig->smallest_size)
        return error_set(err, "there is no root %d in a group of %d", sweep->root,
                         rig->smallest_size);
    return 0;
}

static enum probe_result run(struct probe_context *context, struct error *err)
{
    struct session session = {0};
    if (sweep_read(context->params, &session.sweep, err) < 0 ||
        rig_open(&session.rig, context, &session.sweep.split, err) < 0 ||
        choose_types(&session, err) < 0)
        return PROBE_FAILED;
    if (session.types.count == 0 || check_applies(&session, err) < 0)
        return PROBE_SKIPPED;
    if (set_up_buffers(&session, err) < 0 || report_member(&session, err) < 0 ||
        time_first_use(&session, err) < 0 || run_sweeps(&session, err) < 0 ||
        rig_drain(&session.rig, err) < 0)
        return PROBE_FAILED;
    report_setup(&session);
    rig_close(&session.rig);
    return PROBE_DONE;
}

const struct probe collective_probe = {.name = "collective", .run = run};
