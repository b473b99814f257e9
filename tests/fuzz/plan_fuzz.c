/* Whatever plan is accepted must survive being sent to the daemon unchanged. */
#include "proto/plan/plan.h"
#include "tests/fuzz/fuzz.h"

static char *print_plan(const struct plan *plan)
{
    struct buf text = {0};
    cJSON *json = plan_to_json(plan);
    json_print(&text, json);
    cJSON_Delete(json);
    return buf_take(&text);
}

static void check_round_trip(const struct plan *plan)
{
    struct error err;
    char *sent = print_plan(plan);
    cJSON *received = json_parse(sent, strlen(sent), &err);
    require(received, "a printed plan is strict JSON");
    struct plan *again = plan_from_json(received, &err);
    require(again, err.text);
    require(again->step_count == plan->step_count, "a plan keeps its steps");
    for (size_t i = 0; i < plan->step_count; i++)
        require(streq(again->steps[i].name, plan->steps[i].name) &&
                    cJSON_Compare(again->steps[i].params, plan->steps[i].params, true) &&
                    cJSON_Compare(again->steps[i].env, plan->steps[i].env, true),
                "a step keeps its name, parameters and environment");
    plan_destroy(again);
    cJSON_Delete(received);
    free(sent);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct error err;
    cJSON *source = json_parse_relaxed((const char *)data, size, &err);
    struct plan *plan = source ? plan_from_json(source, &err) : NULL;
    if (plan)
        check_round_trip(plan);
    plan_destroy(plan);
    cJSON_Delete(source);
    return 0;
}
