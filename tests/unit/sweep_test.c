#include "proto/plan/sweep.h"
#include "tests/unit/unit.h"

static int colour_of(const char *text, int rank)
{
    struct split split;
    struct error err;
    assert_int_equal(split_parse(text, &split, &err), 0);
    return split_colour(&split, rank, 100, 200);
}

static void splits_are_read_as_nccl_tests_reads_them(void **state)
{
    assert_int_equal(colour_of("MOD 8", 19), 3);
    assert_int_equal(colour_of("%8", 19), 3);
    assert_int_equal(colour_of("div 0b1000", 19), 2);
    assert_int_equal(colour_of("/ 010 ", 19), 1);
    assert_int_equal(colour_of("AND 0x12", 23), 18);
    assert_int_equal(colour_of("|7", 19), 23);
    assert_int_equal(colour_of("host", 19), 100);
    assert_int_equal(colour_of("rail", 19), 200);
    assert_int_equal(colour_of("none", 19), 0);
}

static void a_bad_split_is_refused(void **state)
{
    static const char *const cases[][2] = {
        {"MOD", "needs a whole number"},
        {"MOD -1", "needs a whole number"},
        {"DIV 8x", "needs a whole number"},
        {"AND 0x", "needs a whole number"},
        {"OR 0b2", "needs a whole number"},
        {"DIV 99999999999", "needs a whole number"},
        {"/0", "divides by zero"},
        {"rails", "did you mean \"rail\""},
        {"", "unknown split"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct split split;
        struct error err;
        assert_int_equal(split_parse(cases[i][0], &split, &err), -1);
        assert_contains(err.text, cases[i][1]);
    }
}

static void shares_are_cut_to_sixteen_bytes(void **state)
{
    assert_int_equal(collective_count(OP_ALL_REDUCE, TYPE_DOUBLE, 100, 3), 12);
    assert_int_equal(collective_count(OP_ALL_GATHER, TYPE_HALF, 100, 3), 16);
    assert_int_equal(collective_bytes(OP_ALL_GATHER, TYPE_HALF, 16, 3), 96);
    assert_int_equal(collective_count(OP_ALLTOALL, TYPE_INT8, 47, 3), 0);
    assert_int_equal(collective_count(OP_SCATTER, TYPE_FLOAT, (size_t)16 << 30, 2), 1U << 31);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(splits_are_read_as_nccl_tests_reads_them),
        cmocka_unit_test(a_bad_split_is_refused),
        cmocka_unit_test(shares_are_cut_to_sixteen_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
