/* One collective over and over, on new data each time, with every output verified. */
#include <math.h>

#include "proto/util/clock.h"
#include "proto/util/speed.h"
#include "proto/util/units.h"
#include "worker/probes/probes.h"
#include "worker/probes/timing.h"
#include "worker/probes/verify.h"

/* Bounds how far a sudden slowdown can carry the ranks past the duration. */
static const int64_t longest_stretch = SECONDS(10);

/* Running sums, because a soak may last for days. */
struct soak {
    struct bench_state bench;
    struct bench_call call;
    int64_t start, duration;
    int64_t iterations; /* asked for; 0 if the duration decides */
    int64_t min_iterations;
    int64_t limit; /* after which those are not insisted on; 0 for none */
    int64_t done, wrong, wrong_iterations;
    double time_sum, square_sum, slowest;
};

static int iterate(struct soak *soak, struct error *err)
{
    struct bench_state *bench = &soak->bench;
    struct bench_call *call = &soak->call;
    uint64_t iteration = (uint64_t)soak->done;
    if (collective_has_root(call->op))
        call->root = (int)(soak->done % bench->size);

    double time;
    int64_t wrong;
    if (verify_prepare(bench, call, iteration, err) < 0 || bench_drain(bench, err) < 0 ||
        time_single(bench, call, 0, &time, err) < 0 ||
        verify_output(bench, call, iteration, &wrong, err) < 0)
        return -1;
    soak->done++;
    soak->wrong += wrong;
    soak->wrong_iterations += wrong > 0;
    soak->time_sum += time;
    soak->square_sum += time * time;
    soak->slowest = fmax(soak->slowest, time);

    if (soak->iterations)
        board_progress(bench->context->board, soak->done, soak->iterations);
    else
        board_progress(bench->context->board,
                       MIN_OF(clock_now() - soak->start, soak->duration) >> 20,
                       soak->duration >> 20);
    return 0;
}

/* How many more iterations to make before asking again; 0 at the end. Rank 0's clock decides, so
 * that all stop at the same one. Taking half of what is left each time keeps the asking rare. */
static int agree_on_stretch(struct soak *soak, int64_t *stretch, struct error *err)
{
    if (soak->iterations || soak->done == 0) {
        *stretch = MAX_OF(soak->iterations, 1) - soak->done;
        return 0;
    }
    int64_t elapsed = clock_now() - soak->start;
    int64_t left = soak->duration - elapsed;
    int64_t each = elapsed / soak->done + 1;
    *stretch = left > 0 ? MIN_OF(MIN_OF(left / 2, longest_stretch) / each + 1, 4 * soak->done) : 0;
    int64_t missing = soak->min_iterations - soak->done;
    if (soak->limit)
        missing =
            elapsed < soak->limit ? MIN_OF(missing, (soak->limit - elapsed) / 2 / each + 1) : 0;
    *stretch = MAX_OF(*stretch, missing);
    return bench_follow_first(&soak->bench, stretch, err);
}

static int keep_going(struct soak *soak, struct error *err)
{
    double first_use;
    if (time_single(&soak->bench, &soak->call, 0, &first_use, err) < 0)
        return -1;
    soak->start = clock_now();
    for (;;) {
        int64_t stretch;
        if (agree_on_stretch(soak, &stretch, err) < 0)
            return -1;
        if (stretch == 0)
            return bench_drain(&soak->bench, err);
        while (stretch-- > 0)
            if (iterate(soak, err) < 0)
                return -1;
    }
}

static void report(const struct soak *soak)
{
    const struct bench_state *bench = &soak->bench;
    const struct bench_call *call = &soak->call;
    size_t bytes = bench_bytes(bench, call);
    double mean = soak->time_sum / (double)soak->done;
    double variance = fmax(soak->square_sum / (double)soak->done - mean * mean, 0);
    cJSON *row = bench_row(bench);
    json_add_text(row, "op", collective_op_names[call->op]);
    json_add_text(row, "type", data_type_names[call->type]);
    json_add_integer(row, "bytes", (int64_t)bytes);
    json_add_text(row, "kernel", bench_kernel_name(bench, call));
    json_add_integer(row, "iterations", soak->done);
    speed_add_rounded(row, "duration", to_seconds(clock_now() - soak->start));
    speed_add(row, false, mean, (double)bytes, collective_bus_factor(call->op, bench->size));
    speed_add_rounded(row, "max", soak->slowest);
    speed_add_rounded(row, "spread", sqrt(variance) / mean);
    json_add_integer(row, "wrong", soak->wrong);
    json_add_integer(row, "wrong_iterations", soak->wrong_iterations);
    if (call->fallback)
        json_add_text(row, "fallback", call->fallback);
    bench->context->emit(bench->context, "soak", row);
}

static int set_up(struct soak *soak, struct error *err)
{
    struct bench_state *bench = &soak->bench;
    struct bench_call *call = &soak->call;
    const cJSON *params = bench->context->params;
    int64_t room;
    if (bench_room(bench, &room, err) < 0)
        return -1;
    size_t bytes = (size_t)MIN_OF(json_integer(params, "bytes", 0), room);
    /* A soak of no elements would pass whatever the hardware does. */
    call->count = MAX_OF(collective_count(call->op, call->type, bytes, bench->size), 1);

    char size[UNITS_TEXT_SIZE];
    bytes = bench_bytes(bench, call);
    board_phase(bench->context->board, "%s, %s", collective_op_names[call->op],
                units_format_bytes((int64_t)bytes, size));
    if (bench_allocate(bench, bytes, false, err) < 0)
        return -1;
    return bench_choose_kernel(bench, call,
                               name_index(kernel_names, json_text(params, "kernel", "")), err);
}

static enum probe_result soak_run(struct probe_context *context, struct error *err)
{
    const cJSON *params = context->params;
    struct soak soak = {
        .call.op = name_index(collective_op_names, json_text(params, "op", "")),
        .call.type = name_index(data_type_names, json_text(params, "type", "")),
        .call.reduction = name_index(reduction_names, json_text(params, "reduction", "")),
        .duration = from_seconds(json_number(params, "duration", 0)),
        .iterations = json_integer(params, "iterations", 0),
        .min_iterations = json_integer(params, "min_iterations", 0),
    };
    if (context->shares_gpu)
        soak.limit = from_seconds(json_number(params, "shared_gpu_limit", 0));
    if (bench_open(&soak.bench, context, NULL, err) < 0)
        return PROBE_FAILED;
    int usable = bench_has_type(&soak.bench, soak.call.op, soak.call.type, err);
    if (usable == 0)
        return PROBE_SKIPPED;
    if (usable < 0 || set_up(&soak, err) < 0 || keep_going(&soak, err) < 0)
        return PROBE_FAILED;
    report(&soak);
    bench_close(&soak.bench);
    return PROBE_DONE;
}

const struct probe soak_probe = {.name = "soak", .run = soak_run};
