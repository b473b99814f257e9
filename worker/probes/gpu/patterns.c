/* No two words of a sweep are equal, and all are written before any is read, so a write that lands
 * at the wrong address shows as a stuck bit does. The memory comes in plain allocations: managed
 * memory would be paged, and test the host's instead. */
#include "worker/probes/gpu/patterns.h"

#include <stdlib.h>

enum {
    LARGEST_CHUNK = 1 << 30,
    LEAST_CHUNKS = 16, /* so that rounding down to whole ones loses little */
    /* Of the host's own memory, which other processes need. */
    MOST_ON_CPU = 8 << 20,
    MOST_ON_INTEGRATED_GPU = 1 << 30,
};

int patterns_open(struct patterns *patterns, struct meter *meter, double fraction,
                  struct error *err)
{
    struct device_info device;
    if (meter->backend->describe_device(meter->context->device, &device, err) < 0)
        return -1;
    size_t wanted = (size_t)(fraction * (double)device.free_bytes);
    if (device.in_host_memory)
        wanted = MIN_OF(wanted, meter->on_gpu ? MOST_ON_INTEGRATED_GPU : MOST_ON_CPU);
    size_t chunk_bytes = LARGEST_CHUNK;
    while (chunk_bytes > sizeof(uint64_t) && chunk_bytes * LEAST_CHUNKS > wanted)
        chunk_bytes /= 2;

    board_phase(meter->context->board, "checking memory");
    *patterns = (struct patterns){meter, meter_tally(meter, GPU_TEST_MEMORY, chunk_bytes),
                                  .chunk_bytes = chunk_bytes};
    do {
        uint64_t *chunk = meter->backend->allocate(chunk_bytes, false, err);
        /* Another process may have taken some since. */
        if (!chunk)
            return patterns->chunk_count > 0 && err->code != ERROR_DEVICE ? 0 : -1;
        *ARRAY_PUSH(patterns->chunks, patterns->chunk_count) = chunk;
    } while ((patterns->chunk_count + 1) * chunk_bytes <= wanted);
    return 0;
}

void patterns_close(struct patterns *patterns)
{
    for (size_t i = 0; i < patterns->chunk_count; i++)
        patterns->meter->backend->release(patterns->chunks[i]);
    free((void *)patterns->chunks);
}

int patterns_sweep(struct patterns *patterns, struct error *err)
{
    struct meter *meter = patterns->meter;
    const struct memory_test_ops *tests = meter->backend->memory_tests;
    size_t words = patterns->chunk_bytes / sizeof(uint64_t);
    size_t bytes = patterns->chunk_bytes * patterns->chunk_count;
    struct word_pattern pattern = {patterns->sweeps / 2 + 1, .inverted = patterns->sweeps % 2};
    patterns->sweeps++;
    patterns->tally.measurement.checked += (int64_t)bytes;

    if (meter_start(meter, err) < 0)
        return -1;
    for (size_t i = 0; i < patterns->chunk_count; i++, pattern.first += words)
        if (tests->fill(patterns->chunks[i], words, pattern, meter->stream, err) < 0)
            return -1;
    const struct device_output output = {OUTPUT_PATTERN, patterns->chunks[0],
                                         patterns->chunk_bytes};
    if (meter_stop(meter, &patterns->tally, (double)bytes, output, err) < 0)
        return -1;

    pattern.first = 0;
    for (size_t i = 0; i < patterns->chunk_count; i++, pattern.first += words)
        if (tests->verify(patterns->chunks[i], words, pattern, meter->found, meter->stream, err))
            return -1;
    return meter_collect_wrong(meter, &patterns->tally, GPU_CHECK_PATTERN, err);
}
