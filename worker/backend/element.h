/* The elements of every data type as raw bits, for C and CUDA alike. */
#pragma once

#include "proto/plan/collective.h"

#ifdef __CUDACC__
#define PORTABLE static __host__ __device__ __forceinline__
#else
#define PORTABLE static inline __attribute__((always_inline))
#endif

/* The bits that hold a type's exponent: 0 for integers. */
PORTABLE int exponent_bits(enum data_type type)
{
    return type == TYPE_DOUBLE                           ? 11
           : type == TYPE_FLOAT || type == TYPE_BFLOAT16 ? 8
           : type == TYPE_HALF || type == TYPE_F8E5M2    ? 5
           : type == TYPE_F8E4M3                         ? 4
                                                         : 0;
}

PORTABLE int element_bits(enum data_type type)
{
    return type == TYPE_INT64 || type == TYPE_UINT64 || type == TYPE_DOUBLE  ? 64
           : type == TYPE_INT32 || type == TYPE_UINT32 || type == TYPE_FLOAT ? 32
           : type == TYPE_HALF || type == TYPE_BFLOAT16                      ? 16
                                                                             : 8;
}

PORTABLE int fraction_bits(enum data_type type)
{
    return element_bits(type) - 1 - exponent_bits(type);
}

PORTABLE int exponent_bias(enum data_type type)
{
    return (1 << exponent_bits(type)) / 2 - 1;
}

PORTABLE bool is_floating(enum data_type type)
{
    return exponent_bits(type) > 0;
}

PORTABLE bool is_unsigned(enum data_type type)
{
    return type == TYPE_UINT8 || type == TYPE_UINT32 || type == TYPE_UINT64;
}

PORTABLE uint64_t top_bit(enum data_type type)
{
    return (uint64_t)1 << (element_bits(type) - 1);
}

PORTABLE uint64_t all_bits(enum data_type type)
{
    return top_bit(type) * 2 - 1;
}

PORTABLE uint32_t float_to_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

PORTABLE float float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

PORTABLE uint64_t double_to_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

PORTABLE float power_of_two(int exponent)
{
    return float_from_bits((uint32_t)(exponent + 127) << 23);
}

/* The code of the largest finite value of a floating type of 8 or 16 bits. */
PORTABLE uint32_t largest_code(enum data_type type)
{
    uint32_t ones = (uint32_t)top_bit(type) - 1;
    return type == TYPE_F8E4M3 ? ones - 1 : ones - (1U << fraction_bits(type));
}

/* Rounds to nearest, ties to even. As in CUDA, the 8-bit types saturate. */
PORTABLE uint32_t narrow(enum data_type type, float value)
{
    int fraction = fraction_bits(type), dropped = 23 - fraction;
    int bias = exponent_bias(type);
    uint32_t sign = float_to_bits(value) >> 31 << (element_bits(type) - 1);
    uint32_t magnitude = float_to_bits(value) & 0x7fffffff;

    uint32_t rounded = magnitude + (1U << (dropped - 1)) - 1 + (magnitude >> dropped & 1);
    uint32_t code = (rounded >> dropped) - ((uint32_t)(127 - bias) << fraction);
    if (type != TYPE_BFLOAT16 && magnitude < float_to_bits(power_of_two(1 - bias))) {
        /* Subnormal: adding a number whose last place is the type's lets the hardware round. */
        float anchor = power_of_two(1 - bias + dropped);
        code = float_to_bits(float_from_bits(magnitude) + anchor) - float_to_bits(anchor);
    }
    code = MIN_OF(code, largest_code(type) + (element_bits(type) == 16));
    return magnitude > 0x7f800000 ? (uint32_t)top_bit(type) - 1 : sign | code;
}

PORTABLE float widen(enum data_type type, uint32_t bits)
{
    if (type == TYPE_BFLOAT16)
        return float_from_bits(bits << 16);
    int bias = exponent_bias(type);
    uint32_t code = bits & ((uint32_t)top_bit(type) - 1);
    float value = float_from_bits(code << (23 - fraction_bits(type))) * power_of_two(127 - bias);
    if (code > largest_code(type)) {
        bool infinite = type != TYPE_F8E4M3 && code == largest_code(type) + 1;
        value = float_from_bits(infinite ? 0x7f800000 : 0x7fc00000);
    }
    return bits & top_bit(type) ? -value : value;
}

/* For floating types. */
PORTABLE uint64_t element_from_float(enum data_type type, float value)
{
    return type == TYPE_DOUBLE  ? double_to_bits(value)
           : type == TYPE_FLOAT ? float_to_bits(value)
                                : narrow(type, value);
}

/* For floating types. */
PORTABLE uint64_t element_from_double(enum data_type type, double value)
{
    return type == TYPE_DOUBLE ? double_to_bits(value) : element_from_float(type, (float)value);
}

/* For signed integer types. */
PORTABLE int64_t element_to_signed(enum data_type type, uint64_t bits)
{
    return (int64_t)((bits ^ top_bit(type)) - top_bit(type));
}

PORTABLE double element_to_double(enum data_type type, uint64_t bits)
{
    if (!is_floating(type))
        return is_unsigned(type) ? (double)bits : (double)element_to_signed(type, bits);
    if (type != TYPE_DOUBLE)
        return type == TYPE_FLOAT ? float_from_bits((uint32_t)bits) : widen(type, (uint32_t)bits);
    double value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* NCCL averages floating types by multiplying each input by this, and then summing. */
PORTABLE double average_factor(enum data_type type, int size)
{
    return element_to_double(type, element_from_double(type, 1.0 / size));
}

/* `memory` is aligned for the type. */
PORTABLE uint64_t element_load(enum data_type type, const void *memory, size_t index)
{
    switch (element_bits(type)) {
    case 8:
        return ((const uint8_t *)memory)[index];
    case 16:
        return ((const uint16_t *)memory)[index];
    case 32:
        return ((const uint32_t *)memory)[index];
    default:
        return ((const uint64_t *)memory)[index];
    }
}

PORTABLE void element_store(enum data_type type, void *memory, size_t index, uint64_t bits)
{
    switch (element_bits(type)) {
    case 8:
        ((uint8_t *)memory)[index] = (uint8_t)bits;
        break;
    case 16:
        ((uint16_t *)memory)[index] = (uint16_t)bits;
        break;
    case 32:
        ((uint32_t *)memory)[index] = (uint32_t)bits;
        break;
    default:
        ((uint64_t *)memory)[index] = bits;
    }
}
