/* Assertions on a result. */
#pragma once

#include "proto/util/json.h"
#include "tests/unit/unit.h"

/* "slow_host fail host 2,3; dead fail host 5": each finding's kind, severity, scope and ranks. */
static inline void assert_findings(const cJSON *result, const char *expected)
{
    struct buf text = {0};
    for (const cJSON *finding = json_get(result, "findings")->child; finding;
         finding = finding->next) {
        buf_printf(&text, "%s%s %s %s", text.length ? "; " : "", json_text(finding, "kind", ""),
                   json_text(finding, "severity", ""), json_text(finding, "scope", ""));
        const cJSON *first = json_get(finding, "ranks")->child;
        for (const cJSON *rank = first; rank; rank = rank->next)
            buf_printf(&text, "%c%d", rank == first ? ' ' : ',', rank->valueint);
    }
    assert_string_equal(buf_text(&text), expected);
    buf_free(&text);
}

static inline const char *finding_text(const cJSON *result, int index, const char *field)
{
    return json_text(cJSON_GetArrayItem(json_get(result, "findings"), index), field, "");
}

static inline const char *step_text(const cJSON *result, int index, const char *field)
{
    return json_text(cJSON_GetArrayItem(json_get(result, "steps"), index), field, "");
}
