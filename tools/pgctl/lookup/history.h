/* The history of launched runs, whose private daemons are gone: a folder of --out folders. */
#pragma once

#include "proto/plan/hostlist.h"

/* Zeroed fields match any run. */
struct history_filter {
    const char *pool, *gpu;
    struct hostlist hosts;
    int limit;
};

/* What the daemon would answer to a "runs" request, each run with its `folder`. */
cJSON *history_read(const char *folder, const struct history_filter *filter, struct error *err);
