#pragma once

#include "daemon/analysis/vary_log.h"

/* Appends the figures so far. `shortfall` says why there will be no outcome, or is NULL. */
void vary_figures(const struct vary_log *log, const char *shortfall, cJSON *figures);
