/* The data of device_tests.h, for C and CUDA alike. */
#pragma once

#include "worker/backend/device_tests.h"
#include "worker/backend/element.h"

/* Number `index` of a SplitMix64 sequence. No two of one sequence are equal. */
PORTABLE uint64_t random_word(uint64_t seed, uint64_t index)
{
    uint64_t x = ((seed << 44) + index + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

PORTABLE uint64_t pattern_word(struct word_pattern pattern, size_t index)
{
    uint64_t word = random_word(pattern.seed, pattern.first + index);
    return pattern.inverted ? ~word : word;
}

PORTABLE void note_wrong_word(struct mismatches *found, uint64_t iteration, uint64_t position,
                              uint64_t expected, uint64_t actual)
{
    found->iteration = iteration;
    found->position = position;
    found->expected_bits = expected;
    found->actual_bits = actual;
}

/* Integers from -3 to 3 keep every partial sum exact even in Hopper's fp8 units, which add with
 * 14 bits. Random values are the sum of four dice, scaled to a deviation of 1. */
PORTABLE uint64_t matrix_element(enum data_type type, enum matrix_values values, uint64_t seed,
                                 size_t index)
{
    uint64_t word = random_word(seed, index);
    int dice = -2 * 0xffff;
    for (int shift = 0; shift < 64; shift += 16)
        dice += (int)(word >> shift & 0xffff);
    int integer = (int)((uint32_t)word % 7) - 3;
    return element_from_float(type,
                              values == MATRIX_INTEGERS ? (float)integer : (float)dice * 2.643e-5F);
}

/* Odd, so that no single error can cancel in a sum modulo 2^64. */
PORTABLE uint64_t row_weight(uint64_t seed, size_t row)
{
    return random_word(seed, row) | 1;
}

/* An integer counts as itself, and anything else, NaN too, as a hash of its bits. */
PORTABLE uint64_t checksum_value(enum data_type type, uint64_t bits)
{
    float value = (float)element_to_double(type, bits);
    bool integer = value > -0x1p30F && value < 0x1p30F && (float)(int32_t)value == value;
    return integer ? (uint64_t)(int64_t)(int32_t)value : random_word(0, bits);
}
