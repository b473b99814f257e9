/* What the tests of a device itself share: each piece of work is timed on the device's clock, apart
 * from the check that follows it, and the GPU's load is sampled while it runs. */
#pragma once

#include "proto/model/gpu_measurement.h"
#include "worker/backend/device_tests.h"
#include "worker/host/nvml.h"
#include "worker/probes/probe.h"

enum {
    METER_MAX_LAPS = 64
};

/* One test's measurement so far. It borrows its texts. */
struct tally {
    struct gpu_measurement measurement;
    double work, time, best_speed; /* in nanoseconds, the first at a speed of 1 */
};

/* One timed piece of work, until the stream has been waited for. */
struct lap {
    struct event *start, *end;
    struct tally *tally;
    double work;
};

struct meter {
    struct probe_context *context;
    const struct backend *backend;
    struct stream *stream;
    bool on_gpu;
    struct device_info device;
    struct nvml_device *sampled; /* NULL if NVML does not know it */
    struct mismatches *found;    /* on the device, for checks to add to */
    struct lap laps[METER_MAX_LAPS];
    size_t lap_count;
};

int meter_open(struct meter *meter, struct probe_context *context, struct error *err);
void meter_close(struct meter *meter);
/* The step's, as this backend takes it. */
int64_t meter_duration(const struct meter *meter);

struct tally meter_tally(struct meter *meter, enum gpu_test test, size_t bytes);
void tally_add(struct tally *tally, double work, double time);
/* Sends its row, and starts it afresh. */
void meter_report(struct meter *meter, struct tally *tally, const char *table);
void meter_report_untested(struct meter *meter, enum gpu_test test, const char *table,
                           const char *why);

/* What is enqueued between these two is timed. `work` is in bytes, or thousands of operations. */
int meter_start(struct meter *meter, struct error *err);
int meter_stop(struct meter *meter, struct tally *tally, double work, struct device_output output,
               struct error *err);
/* Waits for the stream, and adds the laps to their tallies. */
int meter_wait(struct meter *meter, struct error *err);
/* Calls `once`, which may time two laps, for as long as `duration`, and keeps the stream fed. */
int meter_repeat(struct meter *meter, int64_t duration, int (*once)(void *arg, struct error *err),
                 void *arg, struct error *err);
/* Waits for the stream, then copies from the device. */
int meter_fetch(struct meter *meter, void *to, const void *from, size_t bytes, struct error *err);
/* Moves what the checks have found since the last call to the tally. */
int meter_collect_wrong(struct meter *meter, struct tally *tally, enum gpu_check check,
                        struct error *err);
