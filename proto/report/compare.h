/* One run's figures against another's. */
#pragma once

#include "proto/util/json.h"

/* Appends a "regression" finding wherever `result` is slower than `baseline` beyond the noise, and
 * returns how many figures could be compared. Both are result documents. */
size_t compare_find_regressions(const cJSON *baseline, const cJSON *result, cJSON *findings);
