/* Matrix products in each type that the device has. */
#include "worker/probes/gpu/products.h"
#include "worker/probes/probes.h"

enum {
    LESSER_DIVISOR = 4 /* the time of the types after the first */
};

/* 1 if it was tested. */
static int test_type(struct meter *meter, enum gpu_test test, int64_t duration, struct error *err)
{
    const cJSON *params = meter->context->params;
    struct products products;
    int usable = products_open(&products, meter, test, (size_t)json_int(params, "size", 0), err);
    if (usable == 0)
        meter_report_untested(meter, test, "compute", err->text);
    if (usable <= 0)
        return usable;
    if (products_repeat(&products, duration, err) < 0 ||
        (json_flag(params, "checksum") && products_check_exact(&products, err) < 0))
        return -1;
    meter_report(meter, &products.tally, "compute");
    products_close(&products);
    return 1;
}

static enum probe_result compute_run(struct probe_context *context, struct error *err)
{
    struct meter meter;
    if (meter_open(&meter, context, err) < 0)
        return PROBE_FAILED;
    bool all = streq(json_text(context->params, "types", NULL), "all"), any_tested = false;
    /* A GPU that is too old for bf16 gets the next type in its place. */
    for (enum gpu_test test = GPU_TEST_BF16; gpu_test_multiplies(test) && (all || !any_tested);
         test++) {
        int tested = test_type(&meter, test,
                               meter_duration(&meter) / (any_tested ? LESSER_DIVISOR : 1), err);
        if (tested < 0)
            return PROBE_FAILED;
        any_tested |= tested;
    }
    meter_close(&meter);
    return PROBE_DONE;
}

const struct probe compute_probe = {.name = "compute", .run = compute_run};
