/* Launchers of the kernels that make, check and disturb test data. */
#pragma once

#include <cuda_runtime_api.h>

#include "worker/backend/backend.h"

#ifdef __cplusplus
extern "C" {
#endif

/* CUDA loads a kernel at its first launch, which can wait for running kernels: for ever, if one of
 * those waits for a peer. */
cudaError_t kernels_preload(void);
cudaError_t launch_fill(void *memory, size_t count, const struct pattern *pattern,
                        cudaStream_t stream);
cudaError_t launch_verify(const void *memory, size_t count, const struct pattern *pattern,
                          struct mismatches *found, cudaStream_t stream);
cudaError_t launch_flip_bit(void *memory, size_t bit, cudaStream_t stream);
cudaError_t launch_spin(int64_t duration, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
