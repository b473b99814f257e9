#include "tests/unit/unit.h"

#include "proto/plan/plan.h"
#include "proto/util/clock.h"

static void assert_survives_a_round_trip(const struct plan *plan)
{
    struct error err;
    cJSON *first = plan_to_json(plan);
    struct plan *copy = plan_from_json(first, &err);
    if (!copy)
        fail_msg("%s: %s", plan->name, err.text);
    cJSON *second = plan_to_json(copy);
    assert_true(cJSON_Compare(first, second, true));
    cJSON_Delete(first);
    cJSON_Delete(second);
    plan_destroy(copy);
}

static void assert_loads(const char *name)
{
    struct error err;
    struct plan *plan = plan_load(name, NULL, &err);
    if (!plan) {
        fail_msg("%s", err.text);
        return;
    }
    assert_string_equal(plan->name, name);
    assert_survives_a_round_trip(plan);
    plan_destroy(plan);
}

static void every_builtin_plan_and_every_probe_is_a_plan(void **state)
{
    for (const struct builtin_plan *plan = builtin_plans; plan->name; plan++)
        assert_loads(plan->name);
    for (const struct probe_spec *const *probe = catalog; *probe; probe++)
        assert_loads((*probe)->name);
}

static void plans_are_read_as_people_write_them(void **state)
{
    struct error err;
    struct plan *plan =
        plan_parse("\xef\xbb\xbf// nightly\r\n{\"timeout\": \"30s\", \"steps\": [\r\n"
                   "{\"probe\": \"collective\", \"min_bytes\": \"8\",\r\n"
                   " \"max_bytes\": \"1.5 g\", \"env\": {\"NCCL_P2P_DISABLE\": true,"
                   " \"NCCL_IB_TC\": 41},},]}",
                   &err);
    assert_non_null(plan);
    const struct step *step = &plan->steps[0];
    assert_string_equal(step->name, "collective");
    assert_int_equal(step->timeout, SECONDS(30));
    assert_int_equal(json_integer(step->params, "min_bytes", 0), 8);
    assert_int_equal(json_integer(step->params, "max_bytes", 0), 3 << 29);
    assert_string_equal(json_text(step->env, "NCCL_P2P_DISABLE", ""), "1");
    assert_string_equal(json_text(step->env, "NCCL_IB_TC", ""), "41");
    plan_destroy(plan);
}

static void errors_name_the_line_the_step_and_the_cause(void **state)
{
    static const char *const cases[][2] = {
        {"{\"probe\":\n\"maping\"}", "line 3: step 2: unknown probe \"maping\"; did you mean"},
        {"{\"probe\": \"collective\",\n\n\"max_byte\": 1}", "line 5: step 2 (collective): unknown"},
        {"{\"probe\": \"collective\",\n\"max_bytes\": \"1,5G\"}",
         "line 4: step 2 (collective): max"},
        {"{\"probe\": \"mapping\"}", "step 1 has this name too"},
        {"{\"probe\": \"soak\", \"name\": \"../x\"}", "the name must be"},
        {"{\"probe\": \"soak\",\n\"probe\": \"soak\"}", "line 4: \"probe\" is given twice"},
        {"{\"probe\": \"soak\", \"env\": {\"LD_PRELOAD\": \"x\"}}", "tuning variables only"},
        {"{\"probe\": \"soak\", \"env\": {\"NCCL_NET_PLUGIN\": \"x\"}}", "tuning variables only"},
        {"{\"probe\": \"soak\", \"env\": {\"NCCL_DEBUG_FILE\": \"x\"}}", "tuning variables only"},
        {"{\"probe\": \"soak\", \"timeout\": 0}", "timeout: 0 is below the minimum"},
        {"7", "line 3: step 2: must be an object"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct error err;
        struct buf text = {0};
        buf_printf(&text, "{\"steps\": [\n{\"probe\": \"mapping\", \"env\": {}},\n%s]}",
                   cases[i][0]);
        assert_null(plan_parse(text.data, &err));
        assert_contains(err.text, cases[i][1]);
        buf_free(&text);
    }
}

static void the_command_line_overrides_the_plan(void **state)
{
    char *assignments[] = {"collective.min_bytes=4G", "collective.max_bytes=8G",
                           "mapping.env.NCCL_ALGO=Ring", "colective.op=reduce"};
    struct plan_overrides overrides = {assignments, 3, SECONDS(7)};
    struct error err;
    struct plan *plan = plan_load("check", &overrides, &err);
    assert_non_null(plan);
    assert_string_equal(json_text(plan->steps[1].env, "NCCL_ALGO", ""), "Ring");
    assert_int_equal(json_integer(plan->steps[2].params, "max_bytes", 0), 8LL << 30);
    assert_int_equal(plan->steps[0].timeout, SECONDS(7));
    plan_destroy(plan);

    overrides.assignment_count = 4;
    assert_null(plan_load("check", &overrides, &err));
    assert_contains(err.text, "did you mean \"collective\"");
    assert_null(plan_load("chekc", NULL, &err));
    assert_contains(err.text, "did you mean \"check\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_builtin_plan_and_every_probe_is_a_plan),
        cmocka_unit_test(plans_are_read_as_people_write_them),
        cmocka_unit_test(errors_name_the_line_the_step_and_the_cause),
        cmocka_unit_test(the_command_line_overrides_the_plan),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
