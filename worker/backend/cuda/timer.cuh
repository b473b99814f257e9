#pragma once

#include <stdint.h>

/* Unlike the cycle counter, it keeps its pace when the clock is throttled or the kernel is
 * switched out. */
static __device__ __forceinline__ int64_t device_nanoseconds()
{
    int64_t now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}
