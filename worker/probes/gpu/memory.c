/* The bandwidth of a copy within the device's memory, and then patterns over most of it. */
#include "proto/util/clock.h"
#include "worker/probes/gpu/patterns.h"
#include "worker/probes/gpu/timed_copy.h"
#include "worker/probes/probes.h"

/* Far beyond any GPU's cache. */
static const size_t GPU_COPY_BYTES = 1 << 30, CPU_COPY_BYTES = 1 << 20;

static const int64_t LONGEST_SCRUBBING = SECONDS(2);
static const double RECOVERED = 0.97;

struct memory_copy {
    struct meter *meter;
    size_t bytes;
    void *from, *to;
};

static size_t choose_copy_bytes(const struct meter *meter)
{
    size_t bytes = meter->on_gpu ? GPU_COPY_BYTES : CPU_COPY_BYTES;
    while (bytes > CPU_COPY_BYTES && bytes > meter->device.free_bytes / 4)
        bytes /= 2;
    return bytes;
}

static int open_copy(struct memory_copy *copy, struct error *err)
{
    const struct meter *meter = copy->meter;
    if (!(copy->from = meter->backend->allocate(copy->bytes, false, err)) ||
        !(copy->to = meter->backend->allocate(copy->bytes, false, err)))
        return -1;
    return meter->backend->memory_tests->fill(copy->from, copy->bytes / sizeof(uint64_t),
                                              (struct word_pattern){0}, meter->stream, err);
}

/* Both the reads and the writes count, as they do in the memory's peak. */
static int time_copy(const struct memory_copy *copy, struct tally *tally, int64_t duration,
                     struct error *err)
{
    return timed_copy_repeat(copy->meter, tally, copy->to, copy->from, (struct word_pattern){0},
                             2 * (double)copy->bytes, duration, err);
}

/* The driver scrubs memory that is freed, which slows every copy on the GPU for some tenths of a
 * second. Whatever is timed next must not be blamed for that. */
static int await_scrubbing(const struct memory_copy *copy, double usual_speed, struct error *err)
{
    int64_t deadline = clock_now() + LONGEST_SCRUBBING;
    struct tally tally = meter_tally(copy->meter, GPU_TEST_MEMORY, copy->bytes);
    do {
        tally.work = tally.time = 0;
        if (time_copy(copy, &tally, 0, err) < 0)
            return -1;
    } while (tally.work / tally.time < RECOVERED * usual_speed && clock_now() < deadline);
    return 0;
}

static int check_patterns(struct meter *meter, struct gpu_measurement *measurement,
                          struct error *err)
{
    const struct probe_context *context = meter->context;
    int64_t sweeps = 2 * json_integer(context->params, "passes", 1);
    struct patterns patterns;
    if (patterns_open(&patterns, meter, json_number(context->params, "fraction", 0), err) < 0)
        return -1;
    for (int64_t i = 0; i < sweeps; i++) {
        if (patterns_sweep(&patterns, err) < 0)
            return -1;
        board_progress(context->board, i + 1, sweeps);
    }
    measurement->checked = (int64_t)(patterns.chunk_count * patterns.chunk_bytes);
    if (patterns.tally.measurement.wrong.count > 0)
        measurement->wrong = patterns.tally.measurement.wrong;
    patterns_close(&patterns);
    return 0;
}

static enum probe_result memory_run(struct probe_context *context, struct error *err)
{
    struct meter meter;
    if (meter_open(&meter, context, err) < 0)
        return PROBE_FAILED;
    struct memory_copy copy = {&meter, choose_copy_bytes(&meter)};
    struct tally tally = meter_tally(&meter, GPU_TEST_MEMORY, copy.bytes);
    tally.measurement.memory_peak = meter.device.memory_peak;
    board_phase(context->board, "timing memory");
    if (open_copy(&copy, err) < 0 || time_copy(&copy, &tally, meter_duration(&meter), err) < 0 ||
        check_patterns(&meter, &tally.measurement, err) < 0)
        return PROBE_FAILED;
    double usual_speed = tally.best_speed;
    meter_report(&meter, &tally, "memory");
    if (meter.on_gpu && await_scrubbing(&copy, usual_speed, err) < 0)
        return PROBE_FAILED;
    meter.backend->release(copy.to);
    meter.backend->release(copy.from);
    meter_close(&meter);
    return PROBE_DONE;
}

const struct probe memory_probe = {.name = "memory", .run = memory_run};
