#include <stdlib.h>

#include "worker/backend/cpu/device_tests.h"
#include "worker/backend/cpu/stream.h"
#include "worker/backend/test_data.h"

/* What a `struct product` is here. */
struct cpu_product {
    enum data_type factors, result;
    size_t side;
};

/* The arguments of any job below. */
struct matrix_job {
    struct stream_job job;
    struct matrix matrix, a, b;
    enum matrix_values values;
    uint64_t seed, *sums;
};

static int submit(struct stream *stream, struct matrix_job arguments)
{
    struct matrix_job *own = xcalloc(1, sizeof *own);
    *own = arguments;
    cpu_stream_submit(stream, &own->job);
    return 0;
}

static struct product *product_create(enum data_type factors, enum data_type result, size_t side,
                                      struct product_method *method, struct error *err)
{
    struct cpu_product *product = xcalloc(1, sizeof *product);
    *product = (struct cpu_product){factors, result, side};
    *method = (struct product_method){"pgstore " PGSTORE_VERSION, "rows"};
    return (struct product *)product;
}

static void product_destroy(struct product *product)
{
    free(product);
}

/* A product of two floats is exact in a double, so that fused and separate multiply-adds agree. */
static double *widen_matrix(struct matrix matrix)
{
    double *values = xcalloc(matrix.side * matrix.side, sizeof *values);
    for (size_t i = 0; i < matrix.side * matrix.side; i++)
        values[i] = element_to_double(matrix.type, element_load(matrix.type, matrix.memory, i));
    return values;
}

static void run_multiply(struct stream_job *job)
{
    const struct matrix_job *own = (struct matrix_job *)job;
    const struct matrix result = own->matrix;
    double *a = widen_matrix(own->a), *b = widen_matrix(own->b);
    for (size_t i = 0; i < result.side; i++) {
        for (size_t j = 0; j < result.side; j++) {
            double sum = 0;
            for (size_t k = 0; k < result.side; k++)
                sum += a[i * result.side + k] * b[j * result.side + k];
            element_store(result.type, result.memory, i * result.side + j,
                          element_from_double(result.type, sum));
        }
    }
    free(a);
    free(b);
}

static int multiply(struct product *handle, const void *a, const void *b, void *result,
                    struct stream *stream, struct error *err)
{
    const struct cpu_product *product = (struct cpu_product *)handle;
    return submit(stream, (struct matrix_job){{run_multiply},
                                              {product->result, product->side, result},
                                              {product->factors, product->side, (void *)a},
                                              {product->factors, product->side, (void *)b}});
}

static void run_fill(struct stream_job *job)
{
    const struct matrix_job *own = (struct matrix_job *)job;
    const struct matrix matrix = own->matrix;
    for (size_t i = 0; i < matrix.side * matrix.side; i++)
        element_store(matrix.type, matrix.memory, i,
                      matrix_element(matrix.type, own->values, own->seed, i));
}

static int fill(struct matrix matrix, enum matrix_values values, uint64_t seed,
                struct stream *stream, struct error *err)
{
    return submit(stream, (struct matrix_job){{run_fill}, matrix, .values = values, .seed = seed});
}

static void run_sum_columns(struct stream_job *job)
{
    const struct matrix_job *own = (struct matrix_job *)job;
    const struct matrix matrix = own->matrix;
    for (size_t i = 0; i < matrix.side * matrix.side; i++)
        own->sums[i % matrix.side] +=
            row_weight(own->seed, i / matrix.side) *
            checksum_value(matrix.type, element_load(matrix.type, matrix.memory, i));
}

static int sum_columns(struct matrix matrix, uint64_t seed, uint64_t *sums, struct stream *stream,
                       struct error *err)
{
    return submit(stream,
                  (struct matrix_job){{run_sum_columns}, matrix, .seed = seed, .sums = sums});
}

const struct matrix_ops cpu_matrices = {
    .product_create = product_create,
    .product_destroy = product_destroy,
    .multiply = multiply,
    .fill = fill,
    .sum_columns = sum_columns,
};
