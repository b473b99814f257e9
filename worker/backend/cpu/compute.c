/* The work goes in blocks of a fixed length, through inline functions that are given constants for
 * the commonest types, which is what lets the compiler vectorise them. */
#include "worker/backend/cpu/compute.h"

#include "worker/backend/pattern.h"

#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#else
#define VECTORISED
#endif

enum {
    BLOCK = 64
};

union block {
    uint8_t of8[BLOCK];
    uint16_t of16[BLOCK];
    uint32_t of32[BLOCK];
    uint64_t of64[BLOCK];
};

PORTABLE void generate_sums(union block *block, struct pattern_constants constants,
                            enum data_type type, bool reduced)
{
    constants.type = type;
    constants.reduction = REDUCE_SUM;
    constants.reduced = reduced;
    for (size_t i = 0; i < BLOCK; i++)
        element_store(type, block, i, pattern_element(&constants, i));
}

VECTORISED static void generate(union block *block, struct pattern_constants constants,
                                size_t first, size_t count)
{
    constants.offset += first;
    bool sums = constants.reduction == REDUCE_SUM;
    if (sums && constants.type == TYPE_FLOAT && constants.reduced)
        generate_sums(block, constants, TYPE_FLOAT, true);
    else if (sums && constants.type == TYPE_FLOAT)
        generate_sums(block, constants, TYPE_FLOAT, false);
    else if (sums && constants.type == TYPE_BFLOAT16 && constants.reduced)
        generate_sums(block, constants, TYPE_BFLOAT16, true);
    else if (sums && constants.type == TYPE_BFLOAT16)
        generate_sums(block, constants, TYPE_BFLOAT16, false);
    else
        for (size_t i = 0; i < count; i++)
            element_store(constants.type, block, i, pattern_element(&constants, i));
}

void compute_fill(void *memory, size_t count, const struct pattern *pattern)
{
    struct pattern_constants constants = pattern_constants(pattern);
    size_t width = data_type_size(constants.type);
    for (size_t first = 0; first < count; first += BLOCK) {
        union block block;
        size_t length = MIN_OF(BLOCK, count - first);
        generate(&block, constants, first, length);
        memcpy((char *)memory + first * width, &block, length * width);
    }
}

void compute_verify(const void *memory, size_t count, const struct pattern *pattern,
                    struct mismatches *found)
{
    struct pattern_constants constants = pattern_constants(pattern);
    size_t width = data_type_size(constants.type);
    for (size_t first = 0; first < count; first += BLOCK) {
        union block block;
        size_t length = MIN_OF(BLOCK, count - first);
        generate(&block, constants, first, length);
        if (memcmp((const char *)memory + first * width, &block, length * width) == 0)
            continue;
        for (size_t i = 0; i < length; i++) {
            uint64_t actual = element_load(constants.type, memory, first + i);
            if (actual != element_load(constants.type, &block, i) && found->count++ == 0)
                describe_mismatch(found, &constants, first + i, actual);
        }
    }
}

static uint64_t combine_integers(const struct arithmetic *how, uint64_t a, uint64_t b)
{
    uint64_t bias = is_unsigned(how->type) ? 0 : top_bit(how->type);
    switch (how->reduction) {
    case REDUCE_PROD:
        return a * b;
    case REDUCE_MAX:
        return (a ^ bias) > (b ^ bias) ? a : b;
    case REDUCE_MIN:
        return (a ^ bias) < (b ^ bias) ? a : b;
    default:
        return a + b;
    }
}

static double combine_reals(enum reduction reduction, double a, double b)
{
    switch (reduction) {
    case REDUCE_PROD:
        return a * b;
    case REDUCE_MAX:
        return MAX_OF(a, b);
    case REDUCE_MIN:
        return MIN_OF(a, b);
    default:
        return a + b;
    }
}

static uint64_t combine(const struct arithmetic *how, uint64_t a, uint64_t b)
{
    enum data_type type = how->type;
    if (!is_floating(type))
        return combine_integers(how, a, b);
    return element_from_double(type, combine_reals(how->reduction, element_to_double(type, a),
                                                   element_to_double(type, b)));
}

PORTABLE float load_float(enum data_type type, const void *memory, size_t index)
{
    uint32_t bits = (uint32_t)element_load(type, memory, index);
    return type == TYPE_FLOAT ? float_from_bits(bits) : widen(type, bits);
}

PORTABLE size_t add_blocks_of(enum data_type type, char *out, const void *a, const void *b,
                              size_t count)
{
    size_t width = (size_t)element_bits(type) / 8, first = 0;
    for (; first + BLOCK <= count; first += BLOCK) {
        union block block;
        for (size_t i = 0; i < BLOCK; i++) {
            float sum = load_float(type, a, first + i) + load_float(type, b, first + i);
            element_store(type, &block, i, element_from_float(type, sum));
        }
        memcpy(out + first * width, &block, BLOCK * width);
    }
    return first;
}

/* Returns how many elements it took on. */
VECTORISED static size_t add_blocks(enum data_type type, void *out, const void *a, const void *b,
                                    size_t count)
{
    return type == TYPE_FLOAT      ? add_blocks_of(TYPE_FLOAT, out, a, b, count)
           : type == TYPE_BFLOAT16 ? add_blocks_of(TYPE_BFLOAT16, out, a, b, count)
                                   : 0;
}

void compute_reduce(const struct arithmetic *how, void *out, const void *partial, const void *input,
                    size_t count)
{
    enum data_type type = how->type;
    bool scales = how->reduction == REDUCE_AVG && is_floating(type);
    if (!partial && !scales) {
        memmove(out, input, count * data_type_size(type));
        return;
    }
    double factor = scales ? average_factor(type, how->size) : 1;
    size_t done = how->reduction == REDUCE_SUM ? add_blocks(type, out, partial, input, count) : 0;
    for (size_t i = done; i < count; i++) {
        uint64_t bits = element_load(type, input, i);
        if (scales)
            bits = element_from_double(type, element_to_double(type, bits) * factor);
        if (partial)
            bits = combine(how, element_load(type, partial, i), bits);
        element_store(type, out, i, bits);
    }
}

void compute_finish(const struct arithmetic *how, void *partial, size_t count)
{
    enum data_type type = how->type;
    if (how->reduction != REDUCE_AVG || is_floating(type))
        return;
    for (size_t i = 0; i < count; i++) {
        uint64_t sum = element_load(type, partial, i);
        element_store(type, partial, i,
                      is_unsigned(type) ? sum / (uint64_t)how->size
                                        : (uint64_t)(element_to_signed(type, sum) / how->size));
    }
}
