#include "tests/unit/unit.h"

#include <math.h>
#include <stdlib.h>

#include "proto/plan/ranks.h"
#include "proto/util/clock.h"
#include "proto/util/json.h"
#include "proto/util/map.h"
#include "proto/util/options.h"
#include "proto/util/stats.h"

static void json_refuses_what_cjson_would_mangle(void **state)
{
    static const char *const cases[][2] = {
        {"{} x", "line 1, column 4"},
        {"[\"a\\u0000b\"]", "\\u0000"},
        {"[\"\\uZZZZ\"]", "hexadecimal"},
        {"[\"\xff\"]", "not UTF-8"},
        {"[\"\x1b\"]", "control character"},
        {"{\n \"a\": \"b}", "line 2, column 7: this quote"},
        {"[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[[1", "nested too deeply"},
        {"{'a': 1}", "double quotes"},
        {"[1,]", "not valid JSON"},
        {" ", "no JSON"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        assert_null(json_parse(cases[i][0], strlen(cases[i][0]), &err));
        assert_contains(err.text, cases[i][1]);
    }
}

static void relaxed_json_drops_comments_but_not_their_likes_in_text(void **state)
{
    const char *text = "// it's\n{\"a\": \"x//y#,]\", /* \" */ \"b\": [1, # one\n],}";
    struct error err;
    struct buf printed = {0};
    cJSON *value = json_parse_relaxed(text, strlen(text), &err);
    json_print(&printed, value);
    assert_string_equal(printed.data, "{\"a\":\"x//y#,]\",\"b\":[1]}");
    buf_free(&printed);
    cJSON_Delete(value);
}

static void json_set_keeps_the_fields_place(void **state)
{
    struct buf printed = {0};
    cJSON *object = json_object();
    json_add_integer(object, "a", 1);
    json_add_text(object, "b", "\xff");
    json_set(object, "a", json_array());
    json_set(object, "c", json_object());
    json_set(object, "c", json_array());
    json_add_number(object, "d", INFINITY);
    json_print(&printed, object);
    assert_string_equal(printed.data, "{\"a\":[],\"b\":\"\xef\xbf\xbd\",\"c\":[],\"d\":null}");
    buf_free(&printed);
    cJSON_Delete(object);
}

static void other_peoples_text_stays_text(void **state)
{
    const char *hostile = "é\x1b[2J\n\xc2\x9b";
    struct buf out = {0};
    text_append_printable(&out, hostile, strlen(hostile));
    text_append_shell_word(&out, "it's $(x)");
    assert_string_equal(out.data, "é\\x1b[2J\\x0a\\xc2\\x9b'it'\\''s $(x)'");
    buf_free(&out);
}

static void numbers_in_names_sort_by_value(void **state)
{
    static const char *const ordered[] = {"gpu", "gpu02", "gpu2", "gpu2a", "gpu10", "gpua"};
    for (size_t i = 0; i < COUNT_OF(ordered); i++)
        for (size_t j = 0; j < COUNT_OF(ordered); j++)
            assert_int_equal(text_compare_natural(ordered[i], ordered[j]) < 0, i < j);
}

static void map_keys_are_bytes_and_keep_their_order(void **state)
{
    struct map map = {0};
    char a, b;
    map_put(&map, "k\0b", 3, &b);
    map_put(&map, "k\0a", 3, &a);
    assert_ptr_equal(map_put(&map, "k\0b", 3, &a), &b);
    assert_null(map_get_text(&map, "k"));
    char expected = 'b';
    MAP_FOREACH(entry, &map) {
        assert_int_equal(map_key(entry, NULL)[2], expected--);
        assert_ptr_equal(map_remove(&map, map_key(entry, NULL), 3), &a);
    }
    assert_int_equal(map_count(&map), 0);
}

static void rank_sets_fold_into_ranges(void **state)
{
    struct ranks set = {0}, unwanted = {0};
    struct buf text = {0};
    for (int rank = 31; rank >= 0; rank--)
        ranks_add(&set, rank);
    ranks_add(&set, 5);
    ranks_add(&unwanted, 17);
    ranks_add(&unwanted, 30);
    ranks_remove_all(&set, &unwanted);
    ranks_format(&text, &set);
    assert_string_equal(text.data, "0-16,18-29,31");
    assert_int_equal(ranks_find(&set, 18), 17);
    ranks_free(&set);
    ranks_free(&unwanted);
    buf_free(&text);
}

static void quantiles_interpolate(void **state)
{
    struct samples samples = {0};
    assert_true(isnan(samples_median(&samples)));
    static const double values[] = {40, 10, NAN, 30, 20};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        samples_add(&samples, values[i]);
    assert_float_equal(samples_median(&samples), 25, 1e-6);
    assert_float_equal(samples_quantile(&samples, 0.95), 38.5, 1e-6);
    assert_float_equal(samples_deviation(&samples), 12.909944, 1e-5);
    samples_free(&samples);
}

struct settings {
    int ranks;
    int64_t wait;
    const char *pool;
};

static enum options_result parse(struct settings *settings, struct error *err, const char *first,
                                 const char *second)
{
    static const struct option_spec specs[] = {
        {"ranks", 'n', OPTION_INT, offsetof(struct settings, ranks), "N", .min = -1},
        {"wait", 0, OPTION_DURATION, offsetof(struct settings, wait), "TIME"},
        {"pool", 0, OPTION_TEXT, offsetof(struct settings, pool), "NAME", "UTIL_TEST_POOL"},
        {0},
    };
    const struct option_group groups[] = {{NULL, specs, settings}, {0}};
    const char *argv[] = {"test", first, second};
    return options_parse(&(struct command_line){.usage = "test", .groups = groups}, 3,
                         (char *const *)argv, NULL, err);
}

static void options_beat_the_environment(void **state)
{
    struct settings settings = {0};
    struct error err;
    setenv("UTIL_TEST_POOL", "inherited", 1);
    assert_int_equal(parse(&settings, &err, "-n4", "--wait=2s"), OPTIONS_PARSED);
    assert_true(settings.ranks == 4 && settings.wait == SECONDS(2));
    assert_string_equal(settings.pool, "inherited");
    assert_int_equal(parse(&settings, &err, "--pool", "given"), OPTIONS_PARSED);
    assert_string_equal(settings.pool, "given");
    assert_int_equal(parse(&settings, &err, "-n", "-1"), OPTIONS_PARSED);
    assert_int_equal(settings.ranks, -1);
}

static void bad_options_name_the_cause(void **state)
{
    static const char *const cases[][3] = {
        {"--rnaks", "4", "unknown option \"--rnaks\"; did you mean \"--ranks\"?"},
        {"--ranks", "four", "--ranks: \"four\" is not a whole number"},
        {"--pool", "--wait", "--pool needs NAME"},
        {"--pool", "", "--pool is empty"},
        {"-n1", "stray", "unexpected argument \"stray\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct settings settings = {0};
        struct error err;
        assert_int_equal(parse(&settings, &err, cases[i][0], cases[i][1]), OPTIONS_BAD);
        assert_contains(err.text, cases[i][2]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(json_refuses_what_cjson_would_mangle),
        cmocka_unit_test(relaxed_json_drops_comments_but_not_their_likes_in_text),
        cmocka_unit_test(json_set_keeps_the_fields_place),
        cmocka_unit_test(other_peoples_text_stays_text),
        cmocka_unit_test(numbers_in_names_sort_by_value),
        cmocka_unit_test(map_keys_are_bytes_and_keep_their_order),
        cmocka_unit_test(rank_sets_fold_into_ranges),
        cmocka_unit_test(quantiles_interpolate),
        cmocka_unit_test(options_beat_the_environment),
        cmocka_unit_test(bad_options_name_the_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
