#include <stdio.h>
#include <stdlib.h>

#include "worker/backend/cuda/cublas.h"
#include "worker/backend/cuda/device_tests.h"
#include "worker/backend/cuda/runtime.h"
#include "worker/backend/cuda/test_kernels.h"

/* What NVIDIA advises from Hopper on. It bears on the choice of algorithm. */
static const size_t WORKSPACE_BYTES = 32 << 20;

struct product {
    struct cublas_operation *operation;
    struct cublas_layout *factors, *result;
    struct cublas_choice choice;
    void *workspace;
};

static cudaDataType cuda_type_of(enum data_type type)
{
    const cudaDataType e4m3 = 28; /* which older toolkits lack */
    return type == TYPE_BFLOAT16 ? CUDA_R_16BF : type == TYPE_F8E4M3 ? e4m3 : CUDA_R_32F;
}

static void product_destroy(struct product *product)
{
    if (!product)
        return;
    cuda_release(product->workspace);
    if (product->result)
        cublas.layout_destroy(product->result);
    if (product->factors)
        cublas.layout_destroy(product->factors);
    if (product->operation)
        cublas.operation_destroy(product->operation);
    free(product);
}

/* The first factor is transposed, which is the only form that fp8 has. */
static int describe(struct product *product, enum data_type factors, enum data_type result,
                    size_t side)
{
    const int32_t transposed = CUBLAS_TRANSPOSED;
    int status = cublas.operation_create(&product->operation, CUBLAS_COMPUTE_FLOAT, CUDA_R_32F);
    if (status == CUBLAS_OK)
        status = cublas.operation_set(product->operation, CUBLAS_OPERATION_TRANSPOSE_A, &transposed,
                                      sizeof transposed);
    if (status == CUBLAS_OK)
        status = cublas.layout_create(&product->factors, cuda_type_of(factors), side, side,
                                      (int64_t)side);
    if (status == CUBLAS_OK)
        status =
            cublas.layout_create(&product->result, cuda_type_of(result), side, side, (int64_t)side);
    return status;
}

/* Partial sums may only be added in a fixed order, and in float. */
static int choose(struct product *product, int *count)
{
    const uint32_t reductions = CUBLAS_REDUCTION_IN_COMPUTE_TYPE;
    struct cublas_preference *preference;
    int status = cublas.preference_create(&preference);
    if (status != CUBLAS_OK)
        return status;
    status = cublas.preference_set(preference, CUBLAS_PREFERENCE_WORKSPACE, &WORKSPACE_BYTES,
                                   sizeof WORKSPACE_BYTES);
    if (status == CUBLAS_OK)
        status = cublas.preference_set(preference, CUBLAS_PREFERENCE_REDUCTIONS, &reductions,
                                       sizeof reductions);
    if (status == CUBLAS_OK)
        status =
            cublas.choose(cublas.handle, product->operation, product->factors, product->factors,
                          product->result, product->result, preference, 1, &product->choice, count);
    cublas.preference_destroy(preference);
    return status;
}

static void name_method(const struct product *product, struct product_method *method)
{
    char *end = method->algorithm;
    snprintf(method->library, sizeof method->library, "cuBLASLt %zu", cublas.version());
    for (int setting = 0; setting < CUBLAS_SETTINGS; setting++) {
        uint32_t value = 0; /* little-endian wherever CUDA runs */
        size_t written;
        cublas.setting(&product->choice.algorithm, setting, &value,
                       setting < CUBLAS_WIDE_SETTINGS ? 4 : 2, &written);
        end += snprintf(end, sizeof "-4294967295", "%s%u", setting ? "-" : "", value);
    }
}

static int prepare(struct product *product, enum data_type factors, enum data_type result,
                   size_t side, struct error *err)
{
    int count = 0;
    if (cublas_load(err) < 0 ||
        cublas_check(describe(product, factors, result, side), "cuBLASLt", err) < 0 ||
        cublas_check(choose(product, &count), "cuBLASLt has no such product here", err) < 0)
        return -1;
    if (count == 0)
        return error_set(err, "cuBLASLt has no such product here");
    product->workspace = cuda_allocate(WORKSPACE_BYTES, false, err);
    return product->workspace ? 0 : -1;
}

static struct product *product_create(enum data_type factors, enum data_type result, size_t side,
                                      struct product_method *method, struct error *err)
{
    struct product *product = xcalloc(1, sizeof *product);
    if (prepare(product, factors, result, side, err) < 0) {
        product_destroy(product);
        return NULL;
    }
    name_method(product, method);
    return product;
}

/* The library keeps columns in one piece where we keep rows, so the factors change places. */
static int multiply(struct product *product, const void *a, const void *b, void *result,
                    struct stream *stream, struct error *err)
{
    const float one = 1, zero = 0;
    return cublas_check(cublas.multiply(cublas.handle, product->operation, &one, b,
                                        product->factors, a, product->factors, &zero, result,
                                        product->result, result, product->result,
                                        &product->choice.algorithm, product->workspace,
                                        WORKSPACE_BYTES, as_cuda_stream(stream)),
                        "cublasLtMatmul", err);
}

static int fill(struct matrix matrix, enum matrix_values values, uint64_t seed,
                struct stream *stream, struct error *err)
{
    return cuda_check(launch_fill_matrix(matrix, values, seed, as_cuda_stream(stream)),
                      "fill a matrix", err);
}

static int sum_columns(struct matrix matrix, uint64_t seed, uint64_t *sums, struct stream *stream,
                       struct error *err)
{
    return cuda_check(launch_sum_columns(matrix, seed, sums, as_cuda_stream(stream)),
                      "sum a matrix", err);
}

const struct matrix_ops cuda_matrices = {
    .product_create = product_create,
    .product_destroy = product_destroy,
    .multiply = multiply,
    .fill = fill,
    .sum_columns = sum_columns,
};
