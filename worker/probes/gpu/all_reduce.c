#include "worker/probes/gpu/all_reduce.h"

#include "proto/util/clock.h"
#include "worker/probes/timing.h"
#include "worker/probes/verify.h"

enum {
    USUAL_BYTES = 256 << 20,
    SMALL_BYTES = 1 << 20,
    MAX_CALLS = 64,
};

int all_reduce_open(struct all_reduce *reduce, struct meter *meter, size_t bytes, struct error *err)
{
    struct bench_state *bench = &reduce->bench;
    struct bench_call *call = &reduce->call;
    *reduce = (struct all_reduce){.call = {OP_ALL_REDUCE, TYPE_FLOAT, REDUCE_SUM}};
    if (!bytes)
        bytes = meter->on_gpu && !meter->context->shares_gpu ? USUAL_BYTES : SMALL_BYTES;
    int64_t agreed = (int64_t)MIN_OF(bytes, meter->device.free_bytes / 8);
    if (bench_open(bench, meter->context, NULL, err) < 0 ||
        bench_agree_on_least(bench, &agreed, err) < 0)
        return -1;
    call->count = MAX_OF((size_t)agreed / sizeof(float), 1);
    reduce->tally = meter_tally(meter, GPU_TEST_ALL_REDUCE, bench_bytes(bench, call));

    /* The first call connects what is connected lazily. */
    double time;
    board_phase(meter->context->board, "all-reduce");
    if (bench_allocate(bench, bench_bytes(bench, call), false, err) < 0 ||
        time_single(bench, call, 0, &time, err) < 0 ||
        time_single(bench, call, 0, &time, err) < 0 || time_agree(bench, &time, err) < 0)
        return -1;
    reduce->call_time = time * 1e3;
    return 0;
}

void all_reduce_close(struct all_reduce *reduce)
{
    bench_close(&reduce->bench);
}

int all_reduce_batch(struct all_reduce *reduce, int64_t duration, struct error *err)
{
    struct bench_state *bench = &reduce->bench;
    const struct bench_call *call = &reduce->call;
    int calls = (int)MIN_OF((double)duration / reduce->call_time + 1, MAX_CALLS);
    uint64_t batch = reduce->batches++;
    int64_t wrong;
    double time;
    if (verify_prepare(bench, call, batch, err) < 0 ||
        time_on_device(bench, call, calls, &time, err) < 0 ||
        verify_output(bench, call, batch, &wrong, err) < 0)
        return -1;
    double bytes = (double)bench_bytes(bench, call);
    tally_add(&reduce->tally, calls * bytes * collective_bus_factor(call->op, bench->size),
              calls * time * 1e3);
    reduce->tally.measurement.duration += calls * time / 1e6;
    reduce->tally.measurement.checked += (int64_t)bytes;
    return 0;
}
