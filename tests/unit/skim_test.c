/* Whatever the short cut accepts, it must read exactly as json_parse does. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/run/skim.h"
#include "tests/unit/unit.h"

static struct skimmer skimmer;

/* Not cJSON_Compare, which lets numbers differ by a little. */
static void assert_same(const cJSON *a, const cJSON *b)
{
    for (; a && b; a = a->next, b = b->next) {
        assert_int_equal(a->type, b->type);
        assert_memory_equal(&a->valuedouble, &b->valuedouble, sizeof(double));
        assert_true(a->string == b->string || streq(a->string, b->string));
        assert_true(a->valuestring == b->valuestring || streq(a->valuestring, b->valuestring));
        assert_same(a->child, b->child);
    }
    assert_ptr_equal(a, b);
}

static bool skims(const char *line, size_t length)
{
    const cJSON *skimmed = skim(&skimmer, line, length);
    if (!skimmed)
        return false;
    struct error err;
    cJSON *parsed = json_parse(line, length, &err);
    if (!parsed)
        fail_msg("%s: %s", line, err.text);
    assert_same(skimmed, parsed);
    cJSON_Delete(parsed);
    return true;
}

static uint64_t next_random(void)
{
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state >> 33;
}

static void numbers_are_exact(void **state)
{
    for (int i = 0; i < 100000; i++) {
        char line[64];
        double number = ((double)next_random() - 1e9) / (double)(next_random() % 100000 + 1);
        int digits = (int)(next_random() % 18);
        int length = snprintf(line, sizeof line, i % 2 ? "[%.*f]" : "[%.*g]", digits, number);
        assert_true(skims(line, (size_t)length));
    }
}

static void damaged_lines_are_read_alike_or_left_alone(void **state)
{
    static const char sound[] = "{\"type\":\"row\",\"seq\":12,\"data\":{\"a\":[1.5,-0,2e-3,[],{}],"
                                "\"b\":true,\"c\":false,\"d\":null,\"e\":\"all reduce\"}}";
    static const char damage[] = "{}[]\",:.-+eEx09 \\\n\x7f\xc3";
    assert_true(skims(sound, sizeof sound - 1));
    int accepted = 0;
    for (int i = 0; i < 100000; i++) {
        char line[sizeof sound];
        memcpy(line, sound, sizeof sound);
        for (int changes = 0; changes <= i % 2; changes++)
            line[next_random() % (sizeof sound - 1)] = damage[next_random() % sizeof damage];
        accepted += skims(line, sizeof sound - 1 - (i % 50 == 0));
    }
    assert_in_range(accepted, 1000, 99000);
}

static void what_is_too_deep_or_too_large_is_left_alone(void **state)
{
    for (size_t depth = JSON_MAX_DEPTH; depth <= JSON_MAX_DEPTH + 1; depth++) {
        char line[2 * JSON_MAX_DEPTH + 3] = {0};
        memset(line, '[', depth);
        memset(line + depth, ']', depth);
        assert_int_equal(skims(line, 2 * depth), depth == JSON_MAX_DEPTH);
    }
    struct buf line = {0};
    for (int i = 0; i < SKIM_MAX_VALUES; i++)
        buf_puts(&line, i ? ",0" : "[0");
    buf_puts(&line, "]");
    assert_false(skims(line.data, line.length));
    buf_free(&line);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(numbers_are_exact),
        cmocka_unit_test(damaged_lines_are_read_alike_or_left_alone),
        cmocka_unit_test(what_is_too_deep_or_too_large_is_left_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
