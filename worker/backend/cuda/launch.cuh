/* Launching kernels in which every thread strides over an array. */
#pragma once

#include <cuda_runtime_api.h>

#include "proto/util/base.h"

constexpr unsigned THREADS = 256, MAX_BLOCKS = 2048;

static __device__ size_t first_index()
{
    return size_t{blockIdx.x} * THREADS + threadIdx.x;
}

static unsigned blocks_for(size_t count)
{
    return MIN_OF(count / THREADS + 1, MAX_BLOCKS);
}

/* Unlike <<<>>>, this reports the launch's own error and no earlier one. */
template <typename... Arguments>
static cudaError_t launch(void (*kernel)(Arguments...), dim3 blocks, unsigned threads,
                          cudaStream_t stream, Arguments... arguments)
{
    void *pointers[] = {&arguments...};
    return cudaLaunchKernel(reinterpret_cast<const void *>(kernel), blocks, threads, pointers, 0,
                            stream);
}
