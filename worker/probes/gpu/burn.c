/* Products, a sweep of the memory and all-reduces follow each other several times a second, as in
 * training, so that the GPU stays hot and each of the three can be timed by itself. A row of each
 * goes out at every point of the chart. Rank 0's clock decides when, so that all keep in step. */
#include "proto/util/clock.h"
#include "worker/probes/gpu/all_reduce.h"
#include "worker/probes/gpu/patterns.h"
#include "worker/probes/gpu/products.h"
#include "worker/probes/probes.h"

enum {
    POINTS = 40
};

static const int64_t GPU_PRODUCT_TIME = MILLISECONDS(200), CPU_PRODUCT_TIME = MILLISECONDS(2);
static const int64_t LONGEST_STRETCH = SECONDS(10);

struct burn {
    struct meter meter;
    struct products products;
    struct patterns patterns;
    struct all_reduce reduce;
    bool multiplies, reduces;
    int64_t start, duration, cycles;
};

/* A GPU that is too old for bf16 burns in fp32. */
static int open_products(struct burn *burn, struct error *err)
{
    int usable = products_open(&burn->products, &burn->meter, GPU_TEST_BF16, 0, err);
    if (usable == 0)
        usable = products_open(&burn->products, &burn->meter, GPU_TEST_FP32, 0, err);
    if (usable == 0)
        meter_report_untested(&burn->meter, GPU_TEST_BF16, "burn", err->text);
    burn->multiplies = usable > 0;
    return usable;
}

/* Ranks that share a GPU all look at its free memory at once, after NCCL has taken its part. */
static int set_up(struct burn *burn, struct probe_context *context, struct error *err)
{
    double fraction = json_number(context->params, "fraction", 0);
    size_t bytes = (size_t)json_integer(context->params, "bytes", 0);
    burn->reduces = context->size > 1;
    if (meter_open(&burn->meter, context, err) < 0 || open_products(burn, err) < 0 ||
        (burn->reduces && all_reduce_open(&burn->reduce, &burn->meter, bytes, err) < 0))
        return -1;
    return patterns_open(&burn->patterns, &burn->meter,
                         context->shares_gpu ? fraction / context->size : fraction, err);
}

static int cycle(struct burn *burn, struct error *err)
{
    int64_t product_time = burn->meter.on_gpu ? GPU_PRODUCT_TIME : CPU_PRODUCT_TIME;
    if ((burn->multiplies && products_repeat(&burn->products, product_time, err) < 0) ||
        patterns_sweep(&burn->patterns, err) < 0 ||
        (burn->reduces && all_reduce_batch(&burn->reduce, product_time / 10, err) < 0))
        return -1;
    burn->cycles++;
    board_progress(burn->meter.context->board,
                   MIN_OF(clock_now() - burn->start, burn->duration) >> 20, burn->duration >> 20);
    return 0;
}

/* At least one cycle, unless `end` has passed. */
static int run_until(struct burn *burn, int64_t end, struct error *err)
{
    for (;;) {
        int64_t elapsed = clock_now() - burn->start, stretch = 0;
        if (burn->cycles == 0)
            stretch = 1;
        else if (elapsed < end)
            stretch = MIN_OF(end - elapsed, LONGEST_STRETCH) / (elapsed / burn->cycles + 1) + 1;
        if (burn->reduces && bench_follow_first(&burn->reduce.bench, &stretch, err) < 0)
            return -1;
        if (stretch <= 0)
            return 0;
        while (stretch-- > 0)
            if (cycle(burn, err) < 0)
                return -1;
    }
}

static void report_point(struct burn *burn)
{
    struct tally *tallies[] = {&burn->products.tally, &burn->patterns.tally, &burn->reduce.tally};
    for (size_t i = 0; i < COUNT_OF(tallies); i++) {
        tallies[i]->measurement.elapsed = to_seconds(clock_now() - burn->start);
        if (tallies[i]->measurement.checked > 0)
            meter_report(&burn->meter, tallies[i], "burn");
    }
}

static enum probe_result burn_run(struct probe_context *context, struct error *err)
{
    struct burn burn = {.duration = from_seconds(json_number(context->params, "duration", 0))};
    if (set_up(&burn, context, err) < 0)
        return PROBE_FAILED;
    board_phase(context->board, "burning");
    burn.start = clock_now();
    for (int point = 1; point <= POINTS; point++) {
        if (run_until(&burn, burn.duration / POINTS * point, err) < 0)
            return PROBE_FAILED;
        report_point(&burn);
    }
    /* While it is still hot, and twice, so that a lasting fault is seen to recur. */
    for (int i = 0; burn.multiplies && i < 2; i++) {
        if (products_check_exact(&burn.products, err) < 0)
            return PROBE_FAILED;
        report_point(&burn);
    }

    patterns_close(&burn.patterns);
    if (burn.reduces)
        all_reduce_close(&burn.reduce);
    if (burn.multiplies)
        products_close(&burn.products);
    meter_close(&burn.meter);
    return PROBE_DONE;
}

const struct probe burn_probe = {.name = "burn", .run = burn_run};
