/* Reading the result document, which docs/results.md describes. */
#pragma once

#include "proto/util/json.h"

enum {
    RESULT_FORMAT = 1
};

/* "pass", "warn", "fail" or "inconclusive", from the steps and findings of a run that is over. */
const char *result_verdict(const cJSON *result, bool finished);
int result_exit_status(const cJSON *result, bool strict);
