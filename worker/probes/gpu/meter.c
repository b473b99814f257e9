#include "worker/probes/gpu/meter.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "proto/plan/backends.h"
#include "proto/util/clock.h"
#include "worker/host/gpu.h"
#include "worker/host/gpu_sample.h"

enum {
    CPU_DIVISOR = 100,
    FIRST_BATCH = 4,
    LEAST_REPEATS = 8,
};

/* And so the time between two samples of the load. */
static const int64_t BATCH_TIME = MILLISECONDS(50);

/* Open for as long as the process, since starting it would take much of a short test. */
static struct nvml nvml;
static bool nvml_is_open;

static void find_sampled_gpu(struct meter *meter)
{
    const struct probe_context *context = meter->context;
    struct device_info gpu = meter->device;
    if (!meter->on_gpu && !json_flag(context->params, "as_cuda"))
        return;
    nvml_is_open = nvml_is_open || nvml_open(&nvml);
    if (!nvml_is_open || (!meter->on_gpu && !gpu_predict(&nvml, context->local_rank, &gpu)) ||
        gpu_find(&nvml, &gpu, &meter->sampled) != NVML_OK)
        meter->sampled = NULL;
}

int meter_open(struct meter *meter, struct probe_context *context, struct error *err)
{
    const struct backend *backend = context->backend;
    *meter = (struct meter){context, backend, context->stream, backend_on_gpus(backend->name)};
    if (backend->describe_device(context->device, &meter->device, err) < 0 ||
        !(meter->found = backend->allocate(sizeof *meter->found, false, err)) ||
        backend->set(meter->found, 0, sizeof *meter->found, meter->stream, err) < 0)
        return -1;
    for (struct lap *lap = meter->laps; lap < meter->laps + METER_MAX_LAPS; lap++)
        if (!(lap->start = backend->event_create(true, err)) ||
            !(lap->end = backend->event_create(true, err)))
            return -1;
    find_sampled_gpu(meter);
    return 0;
}

void meter_close(struct meter *meter)
{
    for (struct lap *lap = meter->laps; lap < meter->laps + METER_MAX_LAPS; lap++) {
        meter->backend->event_destroy(lap->start);
        meter->backend->event_destroy(lap->end);
    }
    meter->backend->release(meter->found);
}

int64_t meter_duration(const struct meter *meter)
{
    int64_t duration = from_seconds(json_number(meter->context->params, "duration", 0));
    return meter->on_gpu ? duration : duration / CPU_DIVISOR;
}

static bool is_limited_by_mps(void)
{
    const char *percentage = getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
    double share = percentage ? strtod(percentage, NULL) : 0;
    return share > 0 && share < 100;
}

struct tally meter_tally(struct meter *meter, enum gpu_test test, size_t bytes)
{
    return (struct tally){{
        .test = test,
        .rank = meter->context->world_rank,
        .model = meter->device.name,
        .bytes = (int64_t)bytes,
        .memory_size =
            test == GPU_TEST_MEMORY && meter->on_gpu ? (double)meter->device.total_bytes : 0,
        .multiprocessors = gpu_test_multiplies(test) || test == GPU_TEST_MEMORY
                               ? meter->device.multiprocessors
                               : 0,
        .limited = is_limited_by_mps(),
    }};
}

void tally_add(struct tally *tally, double work, double time)
{
    tally->work += work;
    tally->time += fmax(time, 1);
    tally->best_speed = fmax(tally->best_speed, work / fmax(time, 1));
}

/* A GPU at its power limit changes its clock all the time, so only the mean says how it multiplies.
 * Everything else is steady unless it is disturbed, and the best lap is the one that was not. */
void meter_report(struct meter *meter, struct tally *tally, const char *table)
{
    struct gpu_measurement *measurement = &tally->measurement;
    bool mean = meter->on_gpu && gpu_test_multiplies(measurement->test);
    measurement->speed = mean ? tally->work / tally->time : tally->best_speed;
    meter->context->emit(meter->context, table,
                         gpu_measurement_to_json(measurement, meter->context->host));
    tally->work = tally->time = tally->best_speed = measurement->duration = 0;
    measurement->checked = 0;
    measurement->wrong = (struct wrong_words){0};
    measurement->load = (struct gpu_load){0};
}

void meter_report_untested(struct meter *meter, enum gpu_test test, const char *table,
                           const char *why)
{
    struct tally tally = meter_tally(meter, test, 0);
    tally.measurement.untested = (char *)why;
    meter_report(meter, &tally, table);
}

int meter_start(struct meter *meter, struct error *err)
{
    assert(meter->lap_count < METER_MAX_LAPS);
    return meter->backend->event_record(meter->laps[meter->lap_count].start, meter->stream, err);
}

int meter_stop(struct meter *meter, struct tally *tally, double work, struct device_output output,
               struct error *err)
{
    const struct output_hook *hook = meter->context->output_hook;
    struct lap *lap = &meter->laps[meter->lap_count++];
    lap->tally = tally;
    lap->work = work;
    if (hook)
        hook->after(hook->arg, output, meter->stream);
    return meter->backend->event_record(lap->end, meter->stream, err);
}

/* A thread that woke at every event would take the core from the one that is being timed. */
static void pause_for(const struct meter *meter)
{
    if (meter->on_gpu)
        meter->backend->pause();
    else
        clock_sleep(MICROSECONDS(500));
}

int meter_wait(struct meter *meter, struct error *err)
{
    int64_t deadline = clock_now() + meter->context->timeout;
    for (enum readiness state; (state = meter->backend->stream_query(meter->stream, err)) != READY;
         pause_for(meter)) {
        if (state == READY_FAILED)
            return -1;
        if (clock_now() > deadline)
            return error_coded(err, ERROR_TIMEOUT, "the device did not finish its work");
    }
    for (const struct lap *lap = meter->laps; lap < meter->laps + meter->lap_count; lap++) {
        int64_t elapsed;
        if (meter->backend->event_elapsed(lap->start, lap->end, &elapsed, err) < 0)
            return -1;
        if (lap->tally)
            tally_add(lap->tally, lap->work, (double)elapsed);
    }
    meter->lap_count = 0;
    board_advance(meter->context->board);
    return 0;
}

/* The sample is taken while the batch runs, and counts for each test that has a lap in it. */
static int finish_batch(struct meter *meter, int64_t began, struct error *err)
{
    struct tally *tallies[] = {meter->laps[0].tally, meter->laps[meter->lap_count - 1].tally};
    struct gpu_load load = {0};
    if (meter->sampled)
        gpu_sample(&nvml, meter->sampled, &load);
    if (meter_wait(meter, err) < 0)
        return -1;
    for (int i = 0; i < (tallies[0] == tallies[1] ? 1 : 2); i++) {
        gpu_load_merge(&tallies[i]->measurement.load, &load);
        tallies[i]->measurement.duration += to_seconds(clock_now() - began);
    }
    return 0;
}

int meter_repeat(struct meter *meter, int64_t duration, int (*once)(void *arg, struct error *err),
                 void *arg, struct error *err)
{
    if (meter_wait(meter, err) < 0)
        return -1;
    int64_t start = clock_now(), done = 0, batch = FIRST_BATCH;
    for (;;) {
        int64_t began = clock_now();
        for (int64_t i = 0; i < batch; i++, done++)
            if (once(arg, err) < 0)
                return -1;
        if (finish_batch(meter, began, err) < 0)
            return -1;
        int64_t elapsed = clock_now() - start;
        if (elapsed >= duration && done >= LEAST_REPEATS)
            return 0;
        batch = MIN_OF(duration - elapsed, BATCH_TIME) / (elapsed / done + 1) + 1;
        batch = CLAMP(batch, FIRST_BATCH, METER_MAX_LAPS / 2);
    }
}

int meter_fetch(struct meter *meter, void *to, const void *from, size_t bytes, struct error *err)
{
    if (meter_wait(meter, err) < 0 || meter->backend->copy(to, from, bytes, meter->stream, err) < 0)
        return -1;
    return meter_wait(meter, err);
}

int meter_collect_wrong(struct meter *meter, struct tally *tally, enum gpu_check check,
                        struct error *err)
{
    struct wrong_words *wrong = &tally->measurement.wrong;
    struct mismatches found;
    if (meter_fetch(meter, &found, meter->found, sizeof found, err) < 0)
        return -1;
    if (found.count == 0)
        return 0;
    if (wrong->count == 0)
        *wrong = (struct wrong_words){
            .check = check,
            .iteration = (int64_t)found.iteration,
            .offset = (int64_t)(found.position * sizeof(uint64_t)),
            .expected = found.expected_bits,
            .actual = found.actual_bits,
        };
    wrong->count += (int64_t)found.count;
    return meter->backend->set(meter->found, 0, sizeof found, meter->stream, err);
}
