/* The test data of `struct pattern`, for C and CUDA alike.
 *
 * Any input element, and any element of the reduction over any number of ranks, takes constant time
 * to compute, and no partial result is ever rounded, so results are compared bit for bit.
 *
 * Sums telescope. The input in seat s is middle + noise(s + 1) - noise(s), which is positive, so
 * every partial sum is an integer below the total, and the total is known from the two ends. Where
 * a type is too narrow for all ranks to add something, a window of them does, which moves with the
 * position, and the others hold zero. Wrapping integer sums need no such care.
 *
 * Products telescope in their signs, and two seats hold the magnitude. For the maximum and the
 * minimum, one seat holds the only value on the winning side of zero. */
#pragma once

#include "worker/backend/backend.h"
#include "worker/backend/element.h"

/* What is the same for all elements of a pattern. */
struct pattern_constants {
    enum data_type type;
    enum reduction reduction;
    bool reduced;
    uint32_t rank, size;
    uint32_t key;
    uint32_t seats;  /* the ranks that add to a sum at one position */
    uint32_t middle; /* a power of two, above all noise */
    double factor;   /* from a floating sum to its average */
    uint64_t iteration, offset;
};

PORTABLE uint32_t scramble(uint32_t x)
{
    x = (x ^ x >> 16) * 0x85ebca6bU;
    x = (x ^ x >> 13) * 0xc2b2ae35U;
    return x ^ x >> 16;
}

PORTABLE uint32_t noise(uint32_t hash, uint32_t seat)
{
    return scramble(hash + (seat + 1) * 0x9e3779b9U);
}

PORTABLE uint64_t wide_noise(uint32_t hash, uint32_t seat)
{
    return (uint64_t)noise(~hash, seat) << 32 | noise(hash, seat);
}

/* Every integer up to this is exact in the type, and in a float. */
PORTABLE uint32_t exact_limit(enum data_type type)
{
    int digits = fraction_bits(type) + is_floating(type);
    return 1U << MIN_OF(digits, 24);
}

static inline struct pattern_constants pattern_constants(const struct pattern *pattern)
{
    struct pattern_constants constants;
    constants.type = pattern->type;
    constants.reduction = pattern->reduction;
    constants.reduced = pattern->rank == PATTERN_REDUCED;
    constants.rank = constants.reduced ? 0 : (uint32_t)pattern->rank;
    constants.size = MAX_OF((uint32_t)pattern->size, constants.rank + 1);
    constants.iteration = pattern->iteration;
    constants.offset = pattern->offset;
    constants.key =
        noise(scramble((uint32_t)(pattern->iteration >> 32)), (uint32_t)constants.iteration);

    uint32_t limit = exact_limit(constants.type);
    constants.seats = MIN_OF(constants.size, limit / 2 - 1);
    constants.middle = 2;
    while ((constants.seats + 1) * constants.middle * 2 <= limit)
        constants.middle *= 2;

    constants.factor = 1;
    if (constants.reduction == REDUCE_AVG && is_floating(constants.type)) {
        constants.factor = average_factor(constants.type, (int)constants.size);
        if (constants.size & (constants.size - 1)) {
            /* The factor has all its digits in use: only doubling it is exact. */
            constants.seats = 2;
            constants.middle = 1;
        }
    }
    return constants;
}

/* The ranks sit in a circle, and seat 0 moves with the position. Here and in the sums, masks stand
 * in for branches, which would keep a CPU's compiler from vectorising. */
PORTABLE uint32_t seat_of(const struct pattern_constants *constants, uint32_t hash)
{
    uint32_t first = (uint32_t)((uint64_t)hash * constants->size >> 32);
    return constants->rank - first + (constants->size & -(uint32_t)(constants->rank < first));
}

PORTABLE uint32_t bounded_term(const struct pattern_constants *constants, uint32_t hash)
{
    uint32_t from = constants->reduced ? 0 : seat_of(constants, hash);
    uint32_t to = constants->reduced ? constants->seats : from + 1;
    uint32_t mask = constants->middle - 1;
    uint32_t term =
        (to - from) * constants->middle + (noise(hash, to) & mask) - (noise(hash, from) & mask);
    return term & -(uint32_t)(from < constants->seats);
}

/* A sign and a power of two, common to all ranks, spread the few values of a narrow type. */
PORTABLE float floating_term(const struct pattern_constants *constants, uint32_t hash)
{
    int32_t term = (int32_t)bounded_term(constants, hash), sign = 1 - (int32_t)(hash >> 1 & 2);
    return (float)(sign * term) * power_of_two((int)(hash & 3));
}

PORTABLE uint64_t sum_element(const struct pattern_constants *constants, uint32_t hash)
{
    if (is_floating(constants->type))
        return element_from_float(constants->type, floating_term(constants, hash));
    uint32_t to = constants->reduced ? constants->size : constants->rank + 1;
    return wide_noise(hash, to) - wide_noise(hash, constants->rank);
}

PORTABLE uint64_t average_element(const struct pattern_constants *constants, uint32_t hash)
{
    if (!is_floating(constants->type))
        return bounded_term(constants, hash) / (constants->reduced ? constants->size : 1);
    double term = floating_term(constants, hash);
    /* A factor that underflowed gives zeros of both signs, which add up to a positive one. */
    return element_from_double(constants->type,
                               constants->reduced ? term * constants->factor + 0.0 : term);
}

PORTABLE uint64_t product_element(const struct pattern_constants *constants, uint32_t hash)
{
    uint32_t from = constants->reduced ? 0 : seat_of(constants, hash);
    uint32_t to = constants->reduced ? constants->size : from + 1;
    int32_t product = (noise(hash, from) ^ noise(hash, to)) & 1 ? -1 : 1;
    if (from == 0)
        product *= (int32_t)(hash & (exact_limit(constants->type) - 1)) + 1;
    if (from <= 1 && to > 1)
        product *= 2;
    return is_floating(constants->type) ? element_from_float(constants->type, (float)product)
                                        : (uint64_t)(int64_t)product;
}

PORTABLE uint64_t extreme_element(const struct pattern_constants *constants, uint32_t hash)
{
    enum data_type type = constants->type;
    uint32_t seat = constants->reduced ? 0 : seat_of(constants, hash);
    uint64_t bits = wide_noise(hash, seat) & (top_bit(type) - 1);
    if (is_floating(type)) /* finite and normal */
        bits = (bits & ~(top_bit(type) >> 1)) | (uint64_t)1 << fraction_bits(type);
    bool high = (seat == 0) == (constants->reduction == REDUCE_MAX);
    return high == is_unsigned(type) ? bits | top_bit(type) : bits;
}

PORTABLE uint64_t pattern_element(const struct pattern_constants *constants, uint64_t index)
{
    uint64_t position = constants->offset + index;
    uint32_t folded = (uint32_t)position * 0x9e3779b9U + (uint32_t)(position >> 32);
    uint32_t hash = scramble(folded ^ constants->key);
    uint64_t bits = constants->reduction == REDUCE_SUM    ? sum_element(constants, hash)
                    : constants->reduction == REDUCE_AVG  ? average_element(constants, hash)
                    : constants->reduction == REDUCE_PROD ? product_element(constants, hash)
                                                          : extreme_element(constants, hash);
    return bits & all_bits(constants->type);
}

/* Fills in everything but the count. */
PORTABLE void describe_mismatch(struct mismatches *found, const struct pattern_constants *constants,
                                uint64_t index, uint64_t actual_bits)
{
    found->position = constants->offset + index;
    found->iteration = constants->iteration;
    found->expected_bits = pattern_element(constants, index);
    found->actual_bits = actual_bits;
    found->expected = element_to_double(constants->type, found->expected_bits);
    found->actual = element_to_double(constants->type, actual_bits);
}
