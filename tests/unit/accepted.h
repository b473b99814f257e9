/* The baseline that simulated runs are held against. */
#pragma once

#include "tests/unit/simulated.h"

static struct baseline *baseline;

static inline void forget_baseline(void)
{
    baseline_destroy(baseline);
    baseline = NULL;
}

/* The last result, which that plan gave on `on`. */
static inline void accept_result(const struct sim *on, const char *plan_text)
{
    struct plan *plan = sim_plan(plan_text);
    forget_baseline();
    baseline = sim_accept(on, plan, result);
    plan_destroy(plan);
}

static inline const cJSON *first_finding(void)
{
    return cJSON_GetArrayItem(json_get(result, "findings"), 0);
}

static inline const cJSON *step_of(int index)
{
    return cJSON_GetArrayItem(json_get(result, "steps"), index);
}

static inline void assert_rests_on_baseline(double slowdown)
{
    assert_string_equal(finding_text(result, 0, "baseline"), "accepted");
    assert_float_equal(json_number(first_finding(), "slowdown", 0), slowdown, 0.05);
}
