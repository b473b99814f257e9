/* Three checks, because each misses something:
 *
 * - Every product must equal the first, bit for bit. That misses a unit which is always wrong
 *   alike. The factors change places each time, so that a result which was never written shows.
 * - The first products have a digest, which the daemon compares between GPUs. That needs peers.
 * - A product of small integers is exact, so for any weights u and v
 *
 *       u (A B') v  =  (u A) . (v B)      modulo 2^64
 *
 *   which takes only a pass over each matrix. That leaves the low bits of the factors unused. */
#include "worker/probes/gpu/products.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/log.h"
#include "worker/backend/test_data.h"

enum {
    GPU_SIDE = 8192,
    CPU_SIDE = 64,
    LEAST_GPU_SIDE = 1024,
    BYTES_PER_ELEMENT = 24, /* of all five matrices in float, and room for the library */
};

enum seed {
    SEED_A = 1,
    SEED_B,
    SEED_U,
    SEED_V,
};

/* Of the factors, and of the result. */
static const enum data_type types[][2] = {
    [GPU_TEST_BF16] = {TYPE_BFLOAT16, TYPE_BFLOAT16},
    [GPU_TEST_FP32] = {TYPE_FLOAT, TYPE_FLOAT},
    [GPU_TEST_FP8] = {TYPE_F8E4M3, TYPE_BFLOAT16},
};

static size_t bytes_of(struct matrix matrix)
{
    return matrix.side * matrix.side * data_type_size(matrix.type);
}

/* Without tensor cores a product of the full size would take a tenth of a short test. */
static size_t choose_side(const struct meter *meter, enum gpu_test test, size_t wanted)
{
    size_t side = wanted ? wanted : meter->on_gpu ? GPU_SIDE : CPU_SIDE;
    while (!wanted && side > LEAST_GPU_SIDE &&
           side * side * BYTES_PER_ELEMENT > meter->device.free_bytes)
        side /= 2;
    return test == GPU_TEST_FP32 ? side / 2 : side;
}

/* The result has room for the exact product, which is in float. */
static int allocate(struct products *products, struct error *err)
{
    const struct backend *backend = products->meter->backend;
    size_t side = products->a.side;
    if (side * side * BYTES_PER_ELEMENT > products->meter->device.free_bytes)
        return error_set(err, "too little memory is free for matrices of side %zu", side);
    if (!(products->a.memory = backend->allocate(bytes_of(products->a), false, err)) ||
        !(products->b.memory = backend->allocate(bytes_of(products->b), false, err)) ||
        !(products->result.memory = backend->allocate(side * side * sizeof(float), false, err)) ||
        !(products->references[0] = backend->allocate(bytes_of(products->result), false, err)) ||
        !(products->references[1] = backend->allocate(bytes_of(products->result), false, err)) ||
        !(products->sums = backend->allocate(side * sizeof(uint64_t), false, err)))
        return -1;
    return 0;
}

void products_close(struct products *products)
{
    const struct backend *backend = products->meter->backend;
    void *all[] = {products->a.memory,      products->b.memory,      products->result.memory,
                   products->references[0], products->references[1], products->sums};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        backend->release(all[i]);
    backend->matrices->product_destroy(products->product);
}

static int fill_factors(struct products *products, enum matrix_values values, struct error *err)
{
    const struct meter *meter = products->meter;
    if (meter->backend->matrices->fill(products->a, values, SEED_A, meter->stream, err) < 0)
        return -1;
    return meter->backend->matrices->fill(products->b, values, SEED_B, meter->stream, err);
}

/* `tally` is NULL for a product whose time is not to count. */
static int multiply(struct products *products, struct product *product, bool swapped,
                    struct matrix result, struct tally *tally, struct error *err)
{
    struct meter *meter = products->meter;
    const void *a = products->a.memory, *b = products->b.memory;
    double side = (double)result.side;
    products->done++;
    products->tally.measurement.checked += (int64_t)bytes_of(result);
    if (meter_start(meter, err) < 0 ||
        meter->backend->matrices->multiply(product, swapped ? b : a, swapped ? a : b, result.memory,
                                           meter->stream, err) < 0)
        return -1;
    return meter_stop(meter, tally, 2 * side * side * side / 1e3,
                      (struct device_output){OUTPUT_PRODUCT, result.memory, bytes_of(result)}, err);
}

/* The caller frees them. NULL on failure. */
static uint64_t *sum_columns(struct products *products, struct matrix matrix, enum seed seed,
                             struct error *err)
{
    struct meter *meter = products->meter;
    size_t bytes = matrix.side * sizeof(uint64_t);
    uint64_t *sums = xcalloc(1, bytes);
    if (meter->backend->set(products->sums, 0, bytes, meter->stream, err) == 0 &&
        !meter->backend->matrices->sum_columns(matrix, seed, products->sums, meter->stream, err) &&
        meter_fetch(meter, sums, products->sums, bytes, err) == 0)
        return sums;
    free(sums);
    return NULL;
}

/* u M v */
static int weighted_sum(struct products *products, struct matrix matrix, uint64_t *total,
                        struct error *err)
{
    uint64_t *sums = sum_columns(products, matrix, SEED_U, err);
    if (!sums)
        return -1;
    *total = 0;
    for (size_t j = 0; j < matrix.side; j++)
        *total += sums[j] * row_weight(SEED_V, j);
    free(sums);
    return 0;
}

static int make_references(struct products *products, struct error *err)
{
    uint64_t totals[2];
    if (fill_factors(products, MATRIX_RANDOM, err) < 0)
        return -1;
    for (int order = 0; order < 2; order++) {
        struct matrix first = {products->result.type, products->a.side,
                               products->references[order]};
        if (multiply(products, products->product, order, first, NULL, err) < 0 ||
            weighted_sum(products, first, &totals[order], err) < 0)
            return -1;
    }
    snprintf(products->digest, sizeof products->digest, "%016" PRIx64, 2 * totals[0] + totals[1]);
    products->tally.measurement.library = products->method.library;
    products->tally.measurement.algorithm = products->method.algorithm;
    products->tally.measurement.digest = products->digest;
    return 0;
}

int products_open(struct products *products, struct meter *meter, enum gpu_test test, size_t side,
                  struct error *err)
{
    side = choose_side(meter, test, side);
    const struct matrix factor = {types[test][0], side};
    *products = (struct products){meter, meter_tally(meter, test, bytes_of(factor)), .a = factor,
                                  .b = factor, .result = {types[test][1], side}};
    board_phase(meter->context->board, "multiplying in %s", gpu_test_names[test]);
    products->product = meter->backend->matrices->product_create(factor.type, types[test][1], side,
                                                                 &products->method, err);
    if (products->product && allocate(products, err) == 0)
        return make_references(products, err) < 0 ? -1 : 1;
    if (err->code == ERROR_DEVICE)
        return -1;
    products_close(products);
    return 0;
}

static int repeat_once(void *arg, struct error *err)
{
    struct products *products = arg;
    struct meter *meter = products->meter;
    bool swapped = products->done % 2;
    if (multiply(products, products->product, swapped, products->result, &products->tally, err) < 0)
        return -1;
    return meter->backend->memory_tests->compare(products->result.memory,
                                                 products->references[swapped],
                                                 bytes_of(products->result) / sizeof(uint64_t),
                                                 products->done, meter->found, meter->stream, err);
}

int products_repeat(struct products *products, int64_t duration, struct error *err)
{
    if (meter_repeat(products->meter, duration, repeat_once, products, err) < 0)
        return -1;
    return meter_collect_wrong(products->meter, &products->tally, GPU_CHECK_REPEAT, err);
}

/* (u A) . (v B) */
static int predict_total(struct products *products, uint64_t *total, struct error *err)
{
    uint64_t *a = sum_columns(products, products->a, SEED_U, err);
    uint64_t *b = a ? sum_columns(products, products->b, SEED_V, err) : NULL;
    int status = b ? 0 : -1;
    *total = 0;
    for (size_t k = 0; b && k < products->a.side; k++)
        *total += a[k] * b[k];
    free(a);
    free(b);
    return status;
}

int products_check_exact(struct products *products, struct error *err)
{
    const struct matrix_ops *matrices = products->meter->backend->matrices;
    const struct matrix result = {TYPE_FLOAT, products->a.side, products->result.memory};
    struct wrong_words *wrong = &products->tally.measurement.wrong;
    struct product_method method;
    uint64_t expected, actual;
    struct product *exact =
        matrices->product_create(products->a.type, result.type, result.side, &method, err);
    if (!exact && err->code != ERROR_DEVICE) {
        log_warn("no exact product is checked: %s", err->text);
        return 0;
    }
    if (!exact || fill_factors(products, MATRIX_INTEGERS, err) < 0 ||
        multiply(products, exact, false, result, NULL, err) < 0 ||
        weighted_sum(products, result, &actual, err) < 0 ||
        predict_total(products, &expected, err) < 0)
        return -1;
    matrices->product_destroy(exact);
    if (actual != expected && wrong->count++ == 0)
        *wrong = (struct wrong_words){1, GPU_CHECK_CHECKSUM, (int64_t)products->done,
                                      .expected = expected, .actual = actual};
    return 0;
}
