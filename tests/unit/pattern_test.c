#include <math.h>
#include <stdlib.h>

#include "tests/unit/unit.h"
#include "worker/backend/cpu/compute.h"
#include "worker/backend/element.h"

enum {
    COUNT = 150,
    NOBODY = -1
};

typedef uint64_t buffer[COUNT];

static uint64_t wrong_elements(const void *data, struct pattern pattern)
{
    struct mismatches found = {0};
    compute_verify(data, COUNT, &pattern, &found);
    return found.count;
}

/* Visits the ranks `stride` apart, which must be coprime to their number. */
static void reduce_ranks(buffer result, struct pattern pattern, int stride, int dropped,
                         int doubled)
{
    struct arithmetic how = {pattern.type, pattern.reduction, pattern.size};
    const void *partial = NULL;
    for (int i = 0; i < pattern.size; i++) {
        buffer input;
        pattern.rank = i * stride % pattern.size;
        compute_fill(input, COUNT, &pattern);
        int times = pattern.rank == dropped ? 0 : pattern.rank == doubled ? 2 : 1;
        for (; times > 0; times--, partial = result)
            compute_reduce(&how, result, partial, input, COUNT);
    }
    compute_finish(&how, result, COUNT);
}

static void for_every_pattern(int size, void (*check)(struct pattern reduced))
{
    for (int type = 0; data_type_names[type]; type++)
        for (int reduction = 0; reduction_names[reduction]; reduction++)
            check((struct pattern){type, reduction, size, PATTERN_REDUCED, 7, (1ULL << 32) - 70});
}

static void expect(bool holds, struct pattern pattern, const char *what)
{
    if (!holds)
        fail_msg("%s %s on %d ranks: %s", data_type_names[pattern.type],
                 reduction_names[pattern.reduction], pattern.size, what);
}

static void check_exact(struct pattern pattern)
{
    static const int strides[] = {1, 11};
    for (size_t i = 0; i < COUNT_OF(strides); i++) {
        buffer result;
        reduce_ranks(result, pattern, strides[i], NOBODY, NOBODY);
        expect(wrong_elements(result, pattern) == 0, pattern, "not exact");
    }
}

static void reductions_are_exact_in_any_order(void **state)
{
    static const int sizes[] = {1, 2, 3, 4, 7, 8, 41, 128, 129, 1024, 3000};
    for (size_t i = 0; i < COUNT_OF(sizes); i++)
        for_every_pattern(sizes[i], check_exact);
}

static void check_faulty_ranks(struct pattern pattern)
{
    bool idempotent = pattern.reduction == REDUCE_MAX || pattern.reduction == REDUCE_MIN;
    for (int rank = 0; rank < pattern.size; rank++) {
        buffer result;
        reduce_ranks(result, pattern, 1, rank, NOBODY);
        expect(wrong_elements(result, pattern) > 0, pattern, "a dropped rank is missed");
        reduce_ranks(result, pattern, 1, NOBODY, rank);
        expect(idempotent || wrong_elements(result, pattern) > 0, pattern,
               "a doubled rank is missed");
    }
}

static void a_dropped_or_doubled_rank_shows(void **state)
{
    for_every_pattern(2, check_faulty_ranks);
    for_every_pattern(5, check_faulty_ranks);
    for_every_pattern(8, check_faulty_ranks);
}

static void check_distinct(struct pattern reduced)
{
    for (int rank = PATTERN_REDUCED; rank < reduced.size; rank++) {
        struct pattern pattern = reduced;
        pattern.rank = rank;
        struct pattern shifted = pattern, stale = pattern, other = pattern;
        shifted.offset++;
        stale.iteration--;
        other.rank = (rank + 1) % reduced.size;

        buffer data;
        compute_fill(data, COUNT, &pattern);
        expect(wrong_elements(data, shifted) > COUNT / 4, pattern, "a shift is missed");
        expect(wrong_elements(data, stale) > COUNT / 4, pattern, "stale data is missed");
        expect(wrong_elements(data, other) > COUNT / 4, pattern, "another rank's data is missed");
    }
}

static void data_differs_by_position_iteration_and_rank(void **state)
{
    for_every_pattern(4, check_distinct);
}

static void check_flipped_bits(struct pattern pattern)
{
    for (int bit = 0; bit < element_bits(pattern.type); bit++) {
        buffer data;
        compute_fill(data, COUNT, &pattern);
        uint64_t right = element_load(pattern.type, data, 140), wrong = right ^ 1ULL << bit;
        element_store(pattern.type, data, 140, wrong);

        struct mismatches found = {0};
        compute_verify(data, COUNT, &pattern, &found);
        assert_int_equal(found.count, 1);
        assert_int_equal(found.position, pattern.offset + 140);
        assert_int_equal(found.iteration, pattern.iteration);
        assert_int_equal(found.expected_bits, right);
        assert_int_equal(found.actual_bits, wrong);
    }
}

static void any_flipped_bit_is_located(void **state)
{
    for_every_pattern(4, check_flipped_bits);
}

static void narrow_types_have_their_published_values(void **state)
{
    static const struct {
        enum data_type type;
        float value;
        uint32_t bits;
        bool exact;
    } cases[] = {
        {TYPE_HALF, 1, 0x3c00, true},
        {TYPE_HALF, -65504, 0xfbff, true},
        {TYPE_HALF, 0x1p-24F, 1, true},
        {TYPE_HALF, 65520, 0x7c00, false},
        {TYPE_HALF, 2049, 0x6800, false},
        {TYPE_HALF, 2051, 0x6802, false},
        {TYPE_BFLOAT16, -2, 0xc000, true},
        {TYPE_BFLOAT16, 1.0F / 3, 0x3eab, false},
        {TYPE_BFLOAT16, INFINITY, 0x7f80, true},
        {TYPE_F8E4M3, 448, 0x7e, true},
        {TYPE_F8E4M3, 1000, 0x7e, false},
        {TYPE_F8E4M3, 0x1p-9F, 1, true},
        {TYPE_F8E5M2, 57344, 0x7b, true},
        {TYPE_F8E5M2, -0x1p-16F, 0x81, true},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_int_equal(narrow(cases[i].type, cases[i].value), cases[i].bits);
        assert_int_equal(widen(cases[i].type, cases[i].bits) == cases[i].value, cases[i].exact);
    }
    assert_true(isnan(widen(TYPE_F8E4M3, narrow(TYPE_F8E4M3, NAN))));
    assert_true(isnan(widen(TYPE_HALF, narrow(TYPE_HALF, NAN))));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reductions_are_exact_in_any_order),
        cmocka_unit_test(a_dropped_or_doubled_rank_shows),
        cmocka_unit_test(data_differs_by_position_iteration_and_rank),
        cmocka_unit_test(any_flipped_bit_is_located),
        cmocka_unit_test(narrow_types_have_their_published_values),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
