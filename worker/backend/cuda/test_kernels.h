/* Launchers of the kernels behind device_tests.h. */
#pragma once

#include <cuda_runtime_api.h>

#include "worker/backend/device_tests.h"

#ifdef __cplusplus
extern "C" {
#endif

cudaError_t launch_fill_words(uint64_t *words, size_t count, struct word_pattern pattern,
                              cudaStream_t stream);
cudaError_t launch_verify_words(const uint64_t *words, size_t count, struct word_pattern pattern,
                                struct mismatches *found, cudaStream_t stream);
cudaError_t launch_compare_words(const uint64_t *words, const uint64_t *expected, size_t count,
                                 uint64_t iteration, struct mismatches *found, cudaStream_t stream);
cudaError_t launch_fill_matrix(struct matrix matrix, enum matrix_values values, uint64_t seed,
                               cudaStream_t stream);
cudaError_t launch_sum_columns(struct matrix matrix, uint64_t seed, uint64_t *sums,
                               cudaStream_t stream);

#ifdef __cplusplus
}
#endif
