#include "proto/report/result.h"

/* Whether some entry of the result's array `list` has this text in `field`. */
static bool any(const cJSON *result, const char *list, const char *field, const char *text)
{
    const cJSON *entry;
    cJSON_ArrayForEach(entry, json_get(result, list)) {
        if (streq(json_text(entry, field, NULL), text))
            return true;
    }
    return false;
}

static bool any_step(const cJSON *result, const char *verdict)
{
    return any(result, "steps", "verdict", verdict);
}

static bool any_finding(const cJSON *result, const char *severity)
{
    return any(result, "findings", "severity", severity);
}

const char *result_verdict(const cJSON *result, bool finished)
{
    /* A fault that was found stays found, however the run ended. */
    if (any_finding(result, "fail") || any_step(result, "fail"))
        return "fail";
    bool tested = any_step(result, "pass") || any_step(result, "warn");
    if (!finished || !tested || any_step(result, "inconclusive"))
        return "inconclusive";
    return any_finding(result, "warn") || any_step(result, "warn") ? "warn" : "pass";
}

int result_exit_status(const cJSON *result, bool strict)
{
    const char *verdict = json_text(result, "verdict", NULL);
    if (streq(verdict, "fail"))
        return EXIT_FAIL;
    if (!streq(verdict, "pass") && !streq(verdict, "warn"))
        return EXIT_INCONCLUSIVE;
    bool flawed = streq(verdict, "warn") || any_step(result, "skipped");
    return strict && flawed ? EXIT_FAIL : EXIT_PASS;
}
