/* The all-reduces of tensor-parallel inference: bfloat16, in place, in four shapes. Each is
 * measured with the kernel asked for and, if that is one of ours, with the library as well. */
#include <math.h>
#include <stdio.h>

#include "proto/util/clock.h"
#include "proto/util/speed.h"
#include "worker/probes/probes.h"
#include "worker/probes/timing.h"
#include "worker/probes/verify.h"

enum {
    BATCH_CALLS = 20,
    MOST_BATCHES = 10,
    LABEL_SIZE = 96,
};

struct decode {
    struct bench_state bench;
    const cJSON *lengths, *shapes;
    int dim, runs, warmup_runs;
    bool tracing;
    enum kernel_choice kernel;
    uint64_t iteration;
    int64_t line;
};

struct decode_times {
    struct samples host;   /* all-reduce and barrier */
    struct samples device; /* the all-reduce alone, a batch at a time */
    int64_t wrong;
};

/* Shapes 1 and 2 hold the whole sequence and 3 and 4 one token; the even ones hold it twice. */
static size_t shape_count(const struct decode *decode, int shape, int length)
{
    return (size_t)(shape <= 2 ? length : 1) * (shape % 2 ? 1 : 2) * (size_t)decode->dim;
}

/* As torch.distributed's barrier is, ours is a tiny all-reduce by the library and a wait. */
static int reduce_and_barrier(struct bench_state *bench, const struct bench_call *call,
                              const char *label, struct error *err)
{
    static const struct bench_call barrier = {.op = OP_ALL_REDUCE, .kernel = KERNEL_LIBRARY};
    bench->backend->range_push(label);
    int status = bench_launch(bench, call, 0, err) < 0 ? -1 : bench_barrier(bench, &barrier, err);
    bench->backend->range_pop();
    return status;
}

static int count_wrong(struct decode *decode, const struct bench_call *call,
                       struct decode_times *outcome, struct error *err)
{
    int64_t wrong = 0;
    int status = verify_output(&decode->bench, call, decode->iteration, &wrong, err);
    outcome->wrong += wrong;
    return status;
}

/* Each run starts from new data, since repeated sums in place would overflow. */
static int time_on_host(struct decode *decode, const struct bench_call *call, const char *label,
                        struct decode_times *outcome, struct error *err)
{
    struct bench_state *bench = &decode->bench;
    for (int run = -decode->warmup_runs; run < decode->runs; run++) {
        if (verify_prepare(bench, call, ++decode->iteration, err) < 0 ||
            bench_drain(bench, err) < 0)
            return -1;
        bool timed = run >= 0 && !decode->tracing;
        int64_t start = timed ? clock_now() : 0;
        if (reduce_and_barrier(bench, call, label, err) < 0)
            return -1;
        if (timed)
            samples_add(&outcome->host, to_microseconds(clock_now() - start));
        if (count_wrong(decode, call, outcome, err) < 0)
            return -1;
    }
    return 0;
}

/* Out of place, so that a batch needs no refilling between its calls. */
static int time_batches(struct decode *decode, struct bench_call call, struct decode_times *outcome,
                        struct error *err)
{
    struct bench_state *bench = &decode->bench;
    call.in_place = false;
    double estimate = samples_median(&outcome->host);
    if (time_agree(bench, &estimate, err) < 0)
        return -1;
    int calls = (int)fmin(MIN_OF(decode->runs, BATCH_CALLS), 1 + TIME_MOST_IN_FLIGHT / estimate);
    for (int batch = 0; batch < MIN_OF(decode->runs / calls, MOST_BATCHES); batch++) {
        double time;
        if (verify_prepare(bench, &call, ++decode->iteration, err) < 0 ||
            time_on_device(bench, &call, calls, &time, err) < 0 ||
            count_wrong(decode, &call, outcome, err) < 0)
            return -1;
        samples_add(&outcome->device, time);
    }
    return 0;
}

static int measure(struct decode *decode, const struct bench_call *call, int shape, int length,
                   struct decode_times *outcome, struct error *err)
{
    char label[LABEL_SIZE];
    snprintf(label, sizeof label, "all_reduce_%d, sequence length %d, %s", shape, length,
             bench_kernel_name(&decode->bench, call));
    board_phase(decode->bench.context->board, "%s", label);
    if (time_on_host(decode, call, label, outcome, err) < 0)
        return -1;
    return decode->tracing ? 0 : time_batches(decode, *call, outcome, err);
}

static void add_times(cJSON *row, struct decode_times *chosen, struct decode_times *library)
{
    speed_add_rounded(row, "mean", samples_mean(&chosen->host));
    speed_add_rounded(row, "median", samples_median(&chosen->host));
    speed_add_rounded(row, "max", samples_quantile(&chosen->host, 1));
    speed_add_rounded(row, "min", samples_quantile(&chosen->host, 0));
    speed_add_rounded(row, "std", samples_deviation(&chosen->host));
    speed_add_rounded(row, "device", samples_median(&chosen->device));
    speed_add_rounded(row, "spread",
                      time_spread(chosen->device.count > 2 ? &chosen->device : &chosen->host));
    speed_add_rounded(row, "nccl_mean", samples_mean(&library->host));
    speed_add_rounded(row, "nccl_device", samples_median(&library->device));
}

static cJSON *begin_line(struct decode *decode, const struct bench_call *call, int shape,
                         int length)
{
    cJSON *row = bench_row(&decode->bench);
    json_add_integer(row, "line", decode->line++);
    json_add_integer(row, "shape", shape);
    json_add_integer(row, "sequence_length", length);
    json_add_integer(row, "bytes", (int64_t)bench_bytes(&decode->bench, call));
    json_add_text(row, "kernel", bench_kernel_name(&decode->bench, call));
    if (call->fallback)
        json_add_text(row, "fallback", call->fallback);
    return row;
}

static void outcome_free(struct decode_times *outcome)
{
    samples_free(&outcome->host);
    samples_free(&outcome->device);
}

static int measure_line(struct decode *decode, int shape, int length, struct error *err)
{
    struct probe_context *context = decode->bench.context;
    const struct bench_call by_library = {
        .op = OP_ALL_REDUCE,
        .type = TYPE_BFLOAT16,
        .count = shape_count(decode, shape, length),
        .in_place = true,
    };
    struct bench_call call = by_library;
    if (bench_choose_kernel(&decode->bench, &call, decode->kernel, err) < 0)
        return -1;

    bool ours = call.kernel != KERNEL_LIBRARY;
    struct decode_times chosen = {0};
    struct decode_times library = {0};
    int status = measure(decode, &call, shape, length, &chosen, err);
    if (status == 0 && ours)
        status = measure(decode, &by_library, shape, length, &library, err);
    if (status == 0) {
        cJSON *row = begin_line(decode, &call, shape, length);
        if (!decode->tracing)
            add_times(row, &chosen, ours ? &library : &chosen);
        json_add_integer(row, "wrong", chosen.wrong + library.wrong);
        context->emit(context, "decode", row);
    }
    outcome_free(&chosen);
    outcome_free(&library);
    return status;
}

static int measure_all(struct decode *decode, struct error *err)
{
    int64_t total =
        (int64_t)cJSON_GetArraySize(decode->lengths) * cJSON_GetArraySize(decode->shapes);
    const cJSON *length;
    const cJSON *shape;
    cJSON_ArrayForEach(length, decode->lengths) {
        cJSON_ArrayForEach(shape, decode->shapes) {
            if (measure_line(decode, shape->valueint, length->valueint, err) < 0)
                return -1;
            board_progress(decode->bench.context->board, decode->line, total);
        }
    }
    return bench_drain(&decode->bench, err);
}

static size_t largest_bytes(const struct decode *decode)
{
    size_t count = 0;
    const cJSON *length;
    const cJSON *shape;
    cJSON_ArrayForEach(length, decode->lengths) {
        cJSON_ArrayForEach(shape, decode->shapes)
            count = MAX_OF(count, shape_count(decode, shape->valueint, length->valueint));
    }
    return count * data_type_size(TYPE_BFLOAT16);
}

static enum probe_result decode_run(struct probe_context *context, struct error *err)
{
    const cJSON *params = context->params;
    struct decode decode = {
        .lengths = json_get(params, "sequence_lengths"),
        .shapes = json_get(params, "shapes"),
        .dim = json_int(params, "dim", 1),
        .runs = json_int(params, "runs", 1),
        .warmup_runs = json_int(params, "warmup_runs", 0),
        .tracing = json_flag(params, "tracing"),
        .kernel = name_index(kernel_names, json_text(params, "kernel", "auto")),
    };
    int64_t room;
    if (bench_open(&decode.bench, context, NULL, err) < 0 ||
        bench_room(&decode.bench, &room, err) < 0)
        return PROBE_FAILED;
    size_t bytes = largest_bytes(&decode);
    if (bytes > (size_t)room) {
        error_set(err, "the largest tensor has %zu bytes, and there is room for %zu", bytes,
                  (size_t)room);
        return PROBE_SKIPPED;
    }
    if (bench_allocate(&decode.bench, bytes, false, err) < 0 || measure_all(&decode, err) < 0)
        return PROBE_FAILED;
    bench_close(&decode.bench);
    return PROBE_DONE;
}

const struct probe decode_probe = {.name = "decode", .run = decode_run};
