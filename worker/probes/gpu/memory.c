/* The bandwidth of a copy within the device's memory, and then patterns over most of it. */
#include "worker/probes/gpu/patterns.h"
#include "worker/probes/gpu/timed_copy.h"
#include "worker/probes/probes.h"

/* Far beyond any GPU's cache. */
static const size_t GPU_COPY_BYTES = (size_t)2 << 30, CPU_COPY_BYTES = 1 << 20;

static size_t choose_copy_bytes(const struct meter *meter)
{
    size_t bytes = meter->on_gpu ? GPU_COPY_BYTES : CPU_COPY_BYTES;
    while (bytes > CPU_COPY_BYTES && bytes > meter->device.free_bytes / 4)
        bytes /= 2;
    return bytes;
}

/* Both the reads and the writes count, as they do in the memory's peak. */
static int measure_bandwidth(struct meter *meter, struct tally *tally, struct error *err)
{
    const struct backend *backend = meter->backend;
    const struct word_pattern pattern = {0};
    size_t bytes = (size_t)tally->measurement.bytes;
    board_phase(meter->context->board, "timing memory");
    void *from = backend->allocate(bytes, false, err);
    void *to = from ? backend->allocate(bytes, false, err) : NULL;
    if (!to ||
        backend->memory_tests->fill(from, bytes / sizeof(uint64_t), pattern, meter->stream, err) ||
        timed_copy_repeat(meter, tally, to, from, pattern, 2 * (double)bytes, meter_duration(meter),
                          err) < 0)
        return -1;
    backend->release(to);
    backend->release(from);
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
    struct tally tally = meter_tally(&meter, GPU_TEST_MEMORY, choose_copy_bytes(&meter));
    tally.measurement.memory_peak = meter.device.memory_peak;
    if (measure_bandwidth(&meter, &tally, err) < 0 ||
        check_patterns(&meter, &tally.measurement, err) < 0)
        return PROBE_FAILED;
    meter_report(&meter, &tally, "memory");
    meter_close(&meter);
    return PROBE_DONE;
}

const struct probe memory_probe = {.name = "memory", .run = memory_run};
