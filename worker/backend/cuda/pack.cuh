/* Packs: the 16 bytes that a thread loads, sums and stores at a time. */
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "worker/backend/cuda/peer_kernels.h"

#define DEVICE static __device__ __forceinline__

using Pack = uint4;

/* For the end of a message, and for buffers that are aligned only for their type. */
static __device__ __noinline__ Pack load_halfwords(const char *from, uint32_t bytes)
{
    uint32_t words[4] = {};
#pragma unroll
    for (uint32_t i = 0; i < 8; i++)
        if (2 * i < bytes)
            words[i / 2] |= uint32_t{__ldcg(reinterpret_cast<const uint16_t *>(from) + i)}
                            << i % 2 * 16;
    return {words[0], words[1], words[2], words[3]};
}

static __device__ __noinline__ void store_halfwords(char *to, uint32_t bytes, Pack pack)
{
    uint32_t words[4] = {pack.x, pack.y, pack.z, pack.w};
#pragma unroll
    for (uint32_t i = 0; i < 8; i++)
        if (2 * i < bytes)
            reinterpret_cast<uint16_t *>(to)[i] = words[i / 2] >> i % 2 * 16;
}

/* Whether this pack of the buffer, and so every one before it, can be moved in one access. */
DEVICE bool is_whole_pack(const char *buffer, uint32_t bytes, uint32_t index)
{
    return index < bytes / PACK_BYTES && reinterpret_cast<uintptr_t>(buffer) % PACK_BYTES == 0;
}

/* Bypasses the L1 cache, which is not coherent with peers. Beyond the end it reads zeros. */
template <bool KNOWN_WHOLE = false>
DEVICE Pack load_pack(const char *buffer, uint32_t bytes, uint32_t index)
{
    uint32_t offset = index * PACK_BYTES;
    if (KNOWN_WHOLE || is_whole_pack(buffer, bytes, index))
        return __ldcg(reinterpret_cast<const Pack *>(buffer + offset));
    return load_halfwords(buffer + offset, bytes - min(offset, bytes));
}

template <bool KNOWN_WHOLE = false>
DEVICE void store_pack(char *buffer, uint32_t bytes, uint32_t index, Pack pack)
{
    uint32_t offset = index * PACK_BYTES;
    if (KNOWN_WHOLE || is_whole_pack(buffer, bytes, index))
        *reinterpret_cast<Pack *>(buffer + offset) = pack;
    else
        store_halfwords(buffer + offset, bytes - min(offset, bytes), pack);
}

/* The types, as conversions between a 32-bit word and the one or two numbers in it. */
struct Float {
    DEVICE float2 widen(uint32_t word)
    {
        return {__uint_as_float(word), 0};
    }
    DEVICE uint32_t narrow(float2 sum)
    {
        return __float_as_uint(sum.x);
    }
};

struct Half {
    DEVICE float2 widen(uint32_t word)
    {
        return __half22float2(reinterpret_cast<__half2 &>(word));
    }
    DEVICE uint32_t narrow(float2 sum)
    {
        __half2 pair = __float22half2_rn(sum);
        return reinterpret_cast<uint32_t &>(pair);
    }
};

struct Bfloat16 {
    DEVICE float2 widen(uint32_t word)
    {
        return {__uint_as_float(word << 16), __uint_as_float(word & 0xffff0000)};
    }
    DEVICE uint32_t narrow(float2 sum)
    {
        __nv_bfloat162 pair = __float22bfloat162_rn(sum);
        return reinterpret_cast<uint32_t &>(pair);
    }
};

template <typename Type, int RANKS>
DEVICE uint32_t sum_word(const Pack (&packs)[RANKS], int size, uint32_t Pack::*word)
{
    float2 sum = Type::widen(packs[0].*word);
#pragma unroll
    for (int rank = 1; rank < RANKS; rank++) {
        if (rank < size) {
            float2 term = Type::widen(packs[rank].*word);
            sum = {sum.x + term.x, sum.y + term.y};
        }
    }
    return Type::narrow(sum);
}

template <typename Type, int RANKS> DEVICE Pack sum_as(const Pack (&packs)[RANKS], int size)
{
    return {sum_word<Type>(packs, size, &Pack::x), sum_word<Type>(packs, size, &Pack::y),
            sum_word<Type>(packs, size, &Pack::z), sum_word<Type>(packs, size, &Pack::w)};
}

/* In rank order and in fp32, rounded once, so whoever computes it gets the same bits. */
template <int RANKS> DEVICE Pack sum_packs(const Pack (&packs)[RANKS], int size, data_type type)
{
    return type == TYPE_BFLOAT16 ? sum_as<Bfloat16>(packs, size)
           : type == TYPE_HALF   ? sum_as<Half>(packs, size)
                                 : sum_as<Float>(packs, size);
}
