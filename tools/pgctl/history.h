/* The history of launched runs, whose private daemons are gone: a folder of --out folders. */
#pragma once

#include "proto/util/json.h"

/* NULL fields match any run. */
struct history_filter {
    const char *pool, *host, *gpu;
    int limit;
};

/* What the daemon would answer to a "runs" request, each with its `folder`. */
cJSON *history_read(const char *folder, const struct history_filter *filter, struct error *err);
