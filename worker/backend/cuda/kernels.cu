#include "worker/backend/cuda/kernels.h"

#include "worker/backend/cuda/launch.cuh"
#include "worker/backend/cuda/timer.cuh"
#include "worker/backend/pattern.h"

static __global__ void pgstore_fill(void *memory, size_t count, struct pattern_constants constants)
{
    for (size_t i = first_index(); i < count; i += gridDim.x * THREADS)
        element_store(constants.type, memory, i, pattern_element(&constants, i));
}

static __global__ void pgstore_verify(const void *memory, size_t count,
                                      struct pattern_constants constants, struct mismatches *found)
{
    unsigned long long wrong = 0;
    size_t index = 0;
    uint64_t bits = 0;
    for (size_t i = first_index(); i < count; i += gridDim.x * THREADS) {
        uint64_t actual = element_load(constants.type, memory, i);
        if (actual != pattern_element(&constants, i) && wrong++ == 0) {
            index = i;
            bits = actual;
        }
    }
    if (wrong > 0 && atomicAdd(reinterpret_cast<unsigned long long *>(&found->count), wrong) == 0)
        describe_mismatch(found, &constants, index, bits);
}

static __global__ void pgstore_flip_bit(uint8_t *memory, size_t bit)
{
    memory[bit / 8] ^= 1U << bit % 8;
}

static __global__ void pgstore_spin(int64_t duration)
{
    int64_t start = device_nanoseconds();
    while (device_nanoseconds() - start < duration)
        __nanosleep(100);
}

cudaError_t kernels_preload(void)
{
    const void *kernels[] = {(void *)pgstore_fill, (void *)pgstore_verify, (void *)pgstore_flip_bit,
                             (void *)pgstore_spin};
    for (const void *kernel : kernels) {
        cudaFuncAttributes attributes;
        if (cudaError_t result = cudaFuncGetAttributes(&attributes, kernel))
            return result;
    }
    return cudaSuccess;
}

cudaError_t launch_fill(void *memory, size_t count, const struct pattern *pattern,
                        cudaStream_t stream)
{
    return launch(pgstore_fill, blocks_for(count), THREADS, stream, memory, count,
                  pattern_constants(pattern));
}

cudaError_t launch_verify(const void *memory, size_t count, const struct pattern *pattern,
                          struct mismatches *found, cudaStream_t stream)
{
    return launch(pgstore_verify, blocks_for(count), THREADS, stream, memory, count,
                  pattern_constants(pattern), found);
}

cudaError_t launch_flip_bit(void *memory, size_t bit, cudaStream_t stream)
{
    return launch(pgstore_flip_bit, 1, 1, stream, static_cast<uint8_t *>(memory), bit);
}

cudaError_t launch_spin(int64_t duration, cudaStream_t stream)
{
    return launch(pgstore_spin, 1, 1, stream, duration);
}
