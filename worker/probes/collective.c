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
    /* What a size costs at the least: a warm-up, a first call, a check, and the timed calls. */
    FEWEST_CALLS = 3 + FEWEST_ITERS + FEWEST_SAMPLES,
    /* Up to here a call's time says little about the next size's, so no budget ends the sweep. */
    LATENCY_BOUND_BYTES = 256 << 10,
};

static const double sampling_window = 10e3; /* us */

/* What the ranks agreed on for a size. Later cycles repeat the first. */
struct size_plan {
    int64_t bytes;
    int iters, samples;
    double time; /* rank 0's, for one call */
};

/* The types, reductions or roots to go through. */
struct choice_range {
    int first, count;
};

struct collective_test {
    struct bench_state bench;
    struct sweep sweep;
    int64_t size_count, line, line_count;
    struct choice_range types;
    uint64_t iteration; /* of the test data */
    double first_use;
};

struct placement {
    double time;
    int64_t wrong; /* -1 if unchecked */
};

static bool has_budget(const struct collective_test *test)
{
    return test->sweep.budget > 0;
}

static int placement_count(const struct collective_test *test)
{
    return test->sweep.in_place ? 2 : 1;
}

static int set_size(struct collective_test *test, struct bench_call *call, int64_t bytes,
                    struct error *err)
{
    char size[UNITS_TEXT_SIZE];
    board_phase(test->bench.context->board, "%s, %s", collective_op_names[call->op],
                units_format_bytes(bytes, size));
    call->count = collective_count(call->op, call->type, (size_t)bytes, test->bench.size);
    return bench_choose_kernel(&test->bench, call, test->sweep.kernel, err);
}

static int warm_up(struct collective_test *test, const struct bench_call *call, struct error *err)
{
    double time;
    for (int i = 0; i < test->sweep.warmup_iters; i++)
        if (time_single(&test->bench, call, (uint64_t)i, &time, err) < 0)
            return -1;
    return 0;
}

/* NCCL connects an algorithm's transports when a size first needs them. */
static int warm_up_all(struct collective_test *test, struct bench_call call, struct error *err)
{
    const struct sweep *sweep = &test->sweep;
    for (int64_t bytes = sweep->min_bytes; bytes <= sweep->max_bytes; bytes = MAX_OF(2 * bytes, 1))
        if (set_size(test, &call, bytes, err) < 0 || warm_up(test, &call, err) < 0)
            return -1;
    return 0;
}

/* As many iterations as fit in the size's part of the budget. */
static int fit_iters(struct collective_test *test, struct size_plan *plan, double estimate,
                     struct error *err)
{
    const struct sweep *sweep = &test->sweep;
    if (time_agree(&test->bench, &estimate, err) < 0)
        return -1;
    double calls = to_microseconds(sweep->budget) / (double)test->size_count / estimate;
    double iters = (calls / placement_count(test) - (FEWEST_CALLS - FEWEST_ITERS)) /
                   sweep->agg_iters / MAX_OF(sweep->graph_launches, 1);
    plan->iters = (int)fmin(sweep->iters, fmax(iters, FEWEST_ITERS));
    return 0;
}

static int check(struct collective_test *test, const struct bench_call *call, int64_t *wrong,
                 struct error *err)
{
    struct bench_state *bench = &test->bench;
    *wrong = -1;
    for (int i = 0; i < test->sweep.checks && verify_applies(call); i++) {
        uint64_t iteration = ++test->iteration;
        int64_t found;
        if (verify_prepare(bench, call, iteration, err) < 0)
            return -1;
        int status = test->sweep.graph_launches ? run_in_graph(bench, call, err)
                                                : bench_launch(bench, call, 0, err);
        if (status < 0 || verify_output(bench, call, iteration, &found, err) < 0)
            return -1;
        if (*wrong <= 0)
            *wrong = found;
    }
    return 0;
}

static int measure_placement(struct collective_test *test, const struct bench_call *call,
                             struct size_plan *plan, struct placement *placement, struct error *err)
{
    struct bench_state *bench = &test->bench;
    const struct sweep *sweep = &test->sweep;
    double estimate;
    if (verify_prepare(bench, call, 0, err) < 0 || bench_drain(bench, err) < 0 ||
        time_single(bench, call, 0, &estimate, err) < 0)
        return -1;
    if (plan->iters == 0 && fit_iters(test, plan, estimate, err) < 0)
        return -1;
    struct timing_loop loop = {
        .iters = plan->iters,
        .agg_iters = sweep->agg_iters,
        .graph_launches = sweep->graph_launches,
        .blocking = sweep->blocking,
        .estimate = estimate,
    };
    if (time_pipelined(bench, call, &loop, &placement->time, err) < 0)
        return -1;
    return check(test, call, &placement->wrong, err);
}

static int sample_latency(struct collective_test *test, const struct bench_call *call,
                          struct size_plan *plan, double pipelined, struct samples *latencies,
                          struct error *err)
{
    if (plan->time == 0) {
        plan->time = pipelined;
        if (time_agree(&test->bench, &plan->time, err) < 0)
            return -1;
    }
    if (plan->samples == SWEEP_AUTOMATIC)
        plan->samples = (int)fmin(MOST_SAMPLES, fmax(sampling_window / plan->time, FEWEST_SAMPLES));
    if (plan->samples && bench_barrier_all(&test->bench, call, err) < 0)
        return -1;
    for (int i = 0; i < plan->samples; i++) {
        double time;
        if (time_single(&test->bench, call, (uint64_t)i, &time, err) < 0)
            return -1;
        samples_add(latencies, time);
    }
    return 0;
}

static cJSON *begin_line(struct collective_test *test, const struct bench_call *call, int cycle)
{
    const struct bench_state *bench = &test->bench;
    enum collective_op op = call->op;
    cJSON *row = bench_row(bench);
    json_add_integer(row, "group", bench->colour);
    json_add_integer(row, "line", test->line++);
    json_add_integer(row, "cycle", cycle);
    json_add_text(row, "op", collective_op_names[op]);
    json_add_text(row, "type", data_type_names[call->type]);
    json_add_text(row, "redop", collective_reduces(op) ? reduction_names[call->reduction] : "none");
    json_add_integer(row, "root", collective_has_root(op) ? call->root : -1);
    json_add_integer(row, "bytes", (int64_t)bench_bytes(bench, call));
    json_add_integer(row, "count", (int64_t)call->count);
    json_add_text(row, "kernel", bench_kernel_name(bench, call));
    if (call->fallback)
        json_add_text(row, "fallback", call->fallback);
    return row;
}

static void add_placement(cJSON *row, const struct bench_state *bench,
                          const struct bench_call *call, bool in_place,
                          const struct placement *placement)
{
    speed_add(row, in_place, placement->time, (double)bench_bytes(bench, call),
              collective_bus_factor(call->op, bench->size));
    if (placement->wrong >= 0)
        json_add_integer(row, in_place ? "in_place_wrong" : "wrong", placement->wrong);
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

static int measure_line(struct collective_test *test, struct bench_call call,
                        struct size_plan *plan, int cycle, struct error *err)
{
    struct probe_context *context = test->bench.context;
    if (set_size(test, &call, plan->bytes, err) < 0 ||
        (has_budget(test) && warm_up(test, &call, err) < 0))
        return -1;
    struct placement placements[2] = {0};
    for (int i = 0; i < placement_count(test); i++) {
        struct bench_call placed = call;
        placed.in_place = i;
        if (measure_placement(test, &placed, plan, &placements[i], err) < 0)
            return -1;
    }
    struct samples latencies = {0};
    int status = sample_latency(test, &call, plan, placements[0].time, &latencies, err);
    if (status == 0) {
        cJSON *row = begin_line(test, &call, cycle);
        json_add_integer(row, "iters", plan->iters);
        for (int i = 0; i < placement_count(test); i++)
            add_placement(row, &test->bench, &call, i, &placements[i]);
        add_latency(row, &latencies, plan->iters);
        context->emit(context, "collective", row);
        board_progress(context->board, test->line, test->line_count);
    }
    samples_free(&latencies);
    return status;
}

/* Judged from the agreed times alone, so that all ranks answer alike, and so that a slow first
 * connection does not use the budget up. */
static bool can_afford(const struct collective_test *test, const struct size_plan *plans,
                       size_t count, int64_t bytes)
{
    if (!has_budget(test) || count == 0 || bytes <= LATENCY_BOUND_BYTES)
        return true;
    const struct sweep *sweep = &test->sweep;
    double calls_an_iter = (double)sweep->agg_iters * MAX_OF(sweep->graph_launches, 1);
    double latency = INFINITY;
    double cost = 0;
    for (size_t i = 0; i < count; i++) {
        latency = fmin(latency, plans[i].time);
        cost += plans[i].time * (plans[i].iters * calls_an_iter + FEWEST_CALLS - FEWEST_ITERS);
    }
    const struct size_plan *last = &plans[count - 1];
    double growth = (double)bytes / (double)MAX_OF(last->bytes, 1);
    double next = count == 1 ? last->time * growth : latency + (last->time - latency) * growth;
    cost += next * (FEWEST_ITERS * calls_an_iter + FEWEST_CALLS - FEWEST_ITERS);
    return cost * placement_count(test) <= to_microseconds(sweep->budget);
}

static int run_sweep(struct collective_test *test, const struct bench_call *call, struct error *err)
{
    const struct sweep *sweep = &test->sweep;
    if (!has_budget(test) && warm_up_all(test, *call, err) < 0)
        return -1;

    struct size_plan *plans = NULL;
    size_t count = 0;
    int status = 0;
    for (int64_t bytes = sweep->min_bytes;
         status == 0 && bytes <= sweep->max_bytes && can_afford(test, plans, count, bytes);
         bytes = sweep_next_size(sweep, bytes)) {
        struct size_plan *plan = ARRAY_PUSH(plans, count);
        *plan = (struct size_plan){bytes, has_budget(test) ? 0 : sweep->iters, sweep->samples};
        status = measure_line(test, *call, plan, 0, err);
    }
    for (int cycle = 1; status == 0 && cycle != sweep->cycles; cycle++)
        for (size_t i = 0; status == 0 && i < count; i++)
            status = measure_line(test, *call, &plans[i], cycle, err);
    free(plans);
    return status;
}

static struct choice_range range_of(int chosen, bool applies, int all)
{
    if (!applies)
        return (struct choice_range){0, 1};
    return chosen == SWEEP_ALL ? (struct choice_range){0, all} : (struct choice_range){chosen, 1};
}

static int run_sweeps(struct collective_test *test, struct error *err)
{
    const struct sweep *sweep = &test->sweep;
    struct choice_range types = test->types;
    struct choice_range reductions =
        range_of(sweep->reduction, collective_reduces(sweep->op), REDUCE_AVG + 1);
    struct choice_range roots =
        range_of(sweep->root, collective_has_root(sweep->op), test->bench.smallest_size);
    int count = types.count * reductions.count * roots.count;

    for (int64_t bytes = sweep->min_bytes; bytes <= sweep->max_bytes;
         bytes = sweep_next_size(sweep, bytes))
        test->size_count++;
    test->line_count = test->size_count * count * sweep->cycles;

    for (int i = 0; i < count; i++) {
        struct bench_call call = {
            .op = sweep->op,
            .type = types.first + i / roots.count / reductions.count,
            .reduction = reductions.first + i / roots.count % reductions.count,
            .root = roots.first + i % roots.count,
        };
        if (run_sweep(test, &call, err) < 0)
            return -1;
    }
    return 0;
}

static int report_member(const struct collective_test *test, struct error *err)
{
    const struct bench_state *bench = &test->bench;
    struct device_info device = {0};
    struct library_info library = {0};
    if (bench->backend->describe_device(bench->context->device, &device, err) < 0)
        return -1;
    bench->backend->describe_library(&library);
    cJSON *row = bench_row(bench);
    json_add_integer(row, "group", bench->colour);
    json_add_integer(row, "group_rank", bench->rank);
    json_add_integer(row, "group_size", bench->size);
    json_add_integer(row, "pid", getpid());
    json_add_integer(row, "device", bench->context->device);
    json_add_text(row, "pci", device.pci);
    json_add_text(row, "model", device.name);
    json_add_integer(row, "nccl_version", library.version_code);
    json_add_integer(row, "max_bytes", test->sweep.max_bytes);
    bench->context->emit(bench->context, "collective_members", row);
    return 0;
}

/* Last, because the library goes on choosing transports as the sizes grow. */
static void report_setup(const struct collective_test *test)
{
    const struct bench_state *bench = &test->bench;
    struct transport_info chosen = {0};
    bench->backend->describe_transport(&chosen);
    cJSON *row = bench_row(bench);
    json_add_integer(row, "group", bench->colour);
    speed_add_rounded(row, "create", to_seconds(bench->create_time) * 1e3);
    speed_add_rounded(row, "first_use", test->first_use / 1e3);
    json_add_text(row, "transport", chosen.transport);
    json_add_text(row, "interface", chosen.interface);
    json_add_integer(row, "rdma_up", rdma_count_up());
    bench->context->emit(bench->context, "collective_setup", row);
}

static int set_up_buffers(struct collective_test *test, struct error *err)
{
    struct bench_state *bench = &test->bench;
    struct sweep *sweep = &test->sweep;
    int64_t room;
    if (bench_room(bench, &room, err) < 0)
        return -1;
    sweep->max_bytes = MIN_OF(sweep->max_bytes, room);
    sweep->min_bytes = MIN_OF(sweep->min_bytes, room);

    /* NCCL registers the buffers of a graph by itself, if they allow it. */
    bool registers = sweep->registration != REGISTER_NONE;
    if (bench_allocate(bench, (size_t)sweep->max_bytes, registers || sweep->graph_launches, err) <
        0)
        return -1;
    return registers ? bench_register(bench, sweep->registration == REGISTER_SYMMETRIC, err) : 0;
}

static int time_first_use(struct collective_test *test, struct error *err)
{
    struct bench_state *bench = &test->bench;
    struct bench_call smallest = {
        .op = test->sweep.op,
        .type = test->types.first,
        .reduction = MAX_OF(test->sweep.reduction, 0),
        .count = 1,
    };
    if (bench_bytes(bench, &smallest) > bench->own.capacity)
        smallest.count = 0;
    if (bench_drain(bench, err) < 0 || group_host_barrier(pg_world(bench->context->pg), err) < 0)
        return -1;
    return time_single(bench, &smallest, 0, &test->first_use, err);
}

/* Drops the types that some rank lacks, which are the newest and so the last. */
static int choose_types(struct collective_test *test, struct error *err)
{
    struct choice_range *types = &test->types;
    for (*types = range_of(test->sweep.type, true, TYPE_F8E5M2 + 1); types->count; types->count--) {
        int usable =
            bench_has_type(&test->bench, test->sweep.op, types->first + types->count - 1, err);
        if (usable != 0)
            return usable < 0 ? -1 : 0;
    }
    return 0;
}

/* The same on every rank. */
static int check_applies(const struct collective_test *test, struct error *err)
{
    const struct sweep *sweep = &test->sweep;
    const struct bench_state *bench = &test->bench;
    if (sweep->graph_launches && !bench->backend->graphs)
        return error_set(err, "the %s backend has no graphs", bench->backend->name);
    if (sweep->registration != REGISTER_NONE && !bench->backend->comm_register)
        return error_set(err, "the %s backend cannot register buffers", bench->backend->name);
    if (collective_has_root(sweep->op) && sweep->root >= bench->smallest_size)
        return error_set(err, "there is no root %d in a group of %d", sweep->root,
                         bench->smallest_size);
    return 0;
}

static enum probe_result collective_run(struct probe_context *context, struct error *err)
{
    struct collective_test test = {0};
    if (sweep_read(context->params, &test.sweep, err) < 0 ||
        bench_open(&test.bench, context, &test.sweep.split, err) < 0 ||
        choose_types(&test, err) < 0)
        return PROBE_FAILED;
    if (test.types.count == 0 || check_applies(&test, err) < 0)
        return PROBE_SKIPPED;
    if (set_up_buffers(&test, err) < 0 || report_member(&test, err) < 0 ||
        time_first_use(&test, err) < 0 || run_sweeps(&test, err) < 0 ||
        bench_drain(&test.bench, err) < 0)
        return PROBE_FAILED;
    report_setup(&test);
    bench_close(&test.bench);
    return PROBE_DONE;
}

const struct probe collective_probe = {.name = "collective", .run = collective_run};
