#include "tests/unit/unit.h"

#include "proto/util/clock.h"
#include "proto/util/units.h"

static void sizes_are_read_as_people_write_them(void **state)
{
    static const struct {
        const char *text;
        int64_t bytes;
    } cases[] = {
        {"0", 0},           {"8B", 8},
        {"1G", 1 << 30},    {"1GiB", 1 << 30},
        {"1.5 g", 3 << 29}, {" 16 MB ", 16 << 20},
        {"1T", 1LL << 40},  {"1e3", 1000},
        {"1_024", 1024},    {"4\xc2\xa0K", 4096},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        int64_t bytes;
        assert_int_equal(units_parse_bytes(cases[i].text, &bytes, &err), 0);
        assert_int_equal(bytes, cases[i].bytes);
    }
}

static void what_is_no_size_is_refused(void **state)
{
    static const char *const cases[] = {"",    "G",    "-1",   "1.5", "1Gbit", "1 2",
                                        "inf", "0x10", "1e99", "1G1", "1,5G"};
    struct error err;
    int64_t bytes;
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(units_parse_bytes(cases[i], &bytes, &err), -1);
    assert_contains(err.text, "ambiguous");
}

static void durations_add_up_and_default_to_seconds(void **state)
{
    struct error err;
    int64_t duration;
    assert_int_equal(units_parse_duration("1m30s", &duration, &err), 0);
    assert_int_equal(duration, SECONDS(90));
    assert_int_equal(units_parse_duration("0.25", &duration, &err), 0);
    assert_int_equal(duration, MILLISECONDS(250));
    assert_int_equal(units_parse_duration("1.5 min", &duration, &err), 0);
    assert_int_equal(duration, SECONDS(90));
    static const char *const bad[] = {"", "1m30", "-1s", "5 parsecs", "1e30", "1:30"};
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        assert_int_equal(units_parse_duration(bad[i], &duration, &err), -1);
}

static void integers_are_whole_and_in_range(void **state)
{
    struct error err;
    int64_t value;
    assert_int_equal(units_parse_integer("80_000_000", 0, INT64_MAX, &value, &err), 0);
    assert_int_equal(value, 80000000);
    assert_int_equal(units_parse_integer("2.5", 0, 9, &value, &err), -1);
    assert_int_equal(units_parse_integer("10", 0, 9, &value, &err), -1);
    assert_contains(err.text, "maximum of 9");
    assert_int_equal(units_parse_integer("9007199254740993", 0, INT64_MAX, &value, &err), -1);
}

static void quantities_print_in_their_natural_unit(void **state)
{
    char text[UNITS_TEXT_SIZE];
    assert_string_equal(units_format_bytes(1023, text), "1023 B");
    assert_string_equal(units_format_bytes(600 << 10, text), "600 KiB");
    assert_string_equal(units_format_bytes(3 << 29, text), "1.5 GiB");
    assert_string_equal(units_format_duration(0, text), "0 s");
    assert_string_equal(units_format_duration(MILLISECONDS(1500), text), "1.5 s");
    assert_string_equal(units_format_duration(SECONDS(600), text), "10 min");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sizes_are_read_as_people_write_them),
        cmocka_unit_test(what_is_no_size_is_refused),
        cmocka_unit_test(durations_add_up_and_default_to_seconds),
        cmocka_unit_test(integers_are_whole_and_in_range),
        cmocka_unit_test(quantities_print_in_their_natural_unit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
