/* The little of cuBLASLt that we use. Its header is not part of every toolkit, so it is declared
 * here and loaded at run time. Every call but `version` returns CUBLAS_OK or a reason. */
#pragma once

#include <cuda_runtime_api.h>
#include <library_types.h>

#include "proto/util/error.h"

struct cublas_handle;
struct cublas_operation;
struct cublas_layout;
struct cublas_preference;

enum {
    CUBLAS_OK = 0,
    CUBLAS_COMPUTE_FLOAT = 68,
    CUBLAS_OPERATION_TRANSPOSE_A = 3,
    CUBLAS_TRANSPOSED = 1,
    CUBLAS_PREFERENCE_WORKSPACE = 1,
    CUBLAS_PREFERENCE_REDUCTIONS = 3,
    CUBLAS_REDUCTION_IN_COMPUTE_TYPE = 2,
    /* The first of an algorithm's settings take 32 bits, and the rest 16. */
    CUBLAS_WIDE_SETTINGS = 7,
    CUBLAS_SETTINGS = 9,
};

struct cublas_algorithm {
    uint64_t opaque[8];
};

struct cublas_choice {
    struct cublas_algorithm algorithm;
    size_t workspace;
    int state;
    float waves;
    int reserved[4];
};

struct cublas {
    struct cublas_handle *handle;
    size_t (*version)(void);
    int (*create)(struct cublas_handle **handle);
    const char *(*describe)(int result); /* NULL before 11.4 */

    int (*operation_create)(struct cublas_operation **operation, int compute, cudaDataType scale);
    int (*operation_set)(struct cublas_operation *operation, int attribute, const void *value,
                         size_t size);
    int (*operation_destroy)(struct cublas_operation *operation);
    int (*layout_create)(struct cublas_layout **layout, cudaDataType type, uint64_t rows,
                         uint64_t columns, int64_t stride);
    int (*layout_destroy)(struct cublas_layout *layout);
    int (*preference_create)(struct cublas_preference **preference);
    int (*preference_set)(struct cublas_preference *preference, int attribute, const void *value,
                          size_t size);
    int (*preference_destroy)(struct cublas_preference *preference);

    int (*choose)(struct cublas_handle *handle, struct cublas_operation *operation,
                  struct cublas_layout *a, struct cublas_layout *b, struct cublas_layout *c,
                  struct cublas_layout *d, struct cublas_preference *preference, int wanted,
                  struct cublas_choice *choices, int *count);
    int (*setting)(const struct cublas_algorithm *algorithm, int setting, void *value, size_t size,
                   size_t *written);
    int (*multiply)(struct cublas_handle *handle, struct cublas_operation *operation,
                    const void *alpha, const void *a, struct cublas_layout *a_layout, const void *b,
                    struct cublas_layout *b_layout, const void *beta, const void *c,
                    struct cublas_layout *c_layout, void *d, struct cublas_layout *d_layout,
                    const struct cublas_algorithm *algorithm, void *workspace,
                    size_t workspace_bytes, cudaStream_t stream);
};

extern struct cublas cublas;

/* For the open device, once for the process. */
int cublas_load(struct error *err);
/* 0 for success; otherwise -1, with `what` and the library's description in `err`. */
int cublas_check(int result, const char *what, struct error *err);
