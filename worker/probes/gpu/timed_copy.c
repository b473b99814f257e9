#include "worker/probes/gpu/timed_copy.h"

struct repeated_copy {
    struct meter *meter;
    struct tally *tally;
    void *to;
    const void *from;
    struct word_pattern pattern;
    double traffic;
};

int timed_copy(struct meter *meter, struct tally *tally, void *to, const void *from, double traffic,
               struct error *err)
{
    size_t bytes = (size_t)tally->measurement.bytes;
    tally->measurement.checked += (int64_t)bytes;
    if (meter_start(meter, err) < 0 ||
        meter->backend->copy(to, from, bytes, meter->stream, err) < 0)
        return -1;
    return meter_stop(meter, tally, traffic, (struct device_output){OUTPUT_COPY, to, bytes}, err);
}

static int copy_once(void *arg, struct error *err)
{
    const struct repeated_copy *copy = arg;
    struct meter *meter = copy->meter;
    size_t bytes = (size_t)copy->tally->measurement.bytes;
    if (meter->backend->set(copy->to, 0, bytes, meter->stream, err) < 0 ||
        timed_copy(meter, copy->tally, copy->to, copy->from, copy->traffic, err) < 0)
        return -1;
    return meter->backend->memory_tests->verify(copy->to, bytes / sizeof(uint64_t), copy->pattern,
                                                meter->found, meter->stream, err);
}

int timed_copy_repeat(struct meter *meter, struct tally *tally, void *to, const void *from,
                      struct word_pattern pattern, double traffic, int64_t duration,
                      struct error *err)
{
    struct repeated_copy copy = {meter, tally, to, from, pattern, traffic};
    if (meter_repeat(meter, duration, copy_once, &copy, err) < 0)
        return -1;
    return meter_collect_wrong(meter, tally, GPU_CHECK_PATTERN, err);
}
