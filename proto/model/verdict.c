#include "proto/model/verdict.h"

static bool any_step(const struct result *result, enum verdict verdict)
{
    for (size_t i = 0; i < result->step_count; i++)
        if (result->steps[i].verdict == verdict)
            return true;
    return false;
}

static bool any_finding(const struct result *result, enum severity severity)
{
    for (size_t i = 0; i < result->findings.count; i++)
        if (result->findings.at[i].severity == severity)
            return true;
    return false;
}

static const char *why_inconclusive(const struct result *result)
{
    for (size_t i = 0; i < result->step_count; i++)
        if (result->steps[i].verdict == VERDICT_INCONCLUSIVE)
            return result->steps[i].reason ? result->steps[i].reason : "a step was inconclusive";
    if (!any_step(result, VERDICT_PASS) && !any_step(result, VERDICT_WARN))
        return "nothing was tested: every step was skipped";
    return NULL;
}

void verdict_decide(struct result *result, const char *shortfall)
{
    strings_free(&result->exclude);
    strings_free(&result->avoid);
    for (size_t i = 0; i < result->findings.count; i++) {
        const struct finding *finding = &result->findings.at[i];
        if (finding->severity == SEVERITY_FAIL && finding->scope == SCOPE_HOST)
            strings_add_all(&result->exclude, &finding->hosts);
    }
    strings_add_all(&result->avoid, &result->exclude);
    if (result->state != RESULT_DONE)
        return;

    const char *doubt = shortfall ? shortfall : why_inconclusive(result);
    if (any_finding(result, SEVERITY_FAIL) || any_step(result, VERDICT_FAIL)) {
        result->verdict = VERDICT_FAIL;
    } else if (doubt) {
        result->verdict = VERDICT_INCONCLUSIVE;
        text_replace(&result->reason, doubt);
    } else {
        bool warned = any_finding(result, SEVERITY_WARN) || any_step(result, VERDICT_WARN);
        result->verdict = warned ? VERDICT_WARN : VERDICT_PASS;
    }
}

int verdict_exit_status(const struct result *result, bool strict)
{
    if (result->verdict == VERDICT_FAIL)
        return EXIT_FAIL;
    if (result->verdict != VERDICT_PASS && result->verdict != VERDICT_WARN)
        return EXIT_INCONCLUSIVE;
    bool flawed = result->verdict == VERDICT_WARN || any_step(result, VERDICT_SKIPPED);
    return strict && flawed ? EXIT_FAIL : EXIT_PASS;
}
