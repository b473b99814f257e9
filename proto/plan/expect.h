/* --expect, for pgctl and pgstored alike. */
#pragma once

#include "proto/util/json.h"

/* Adds `expect` to a `submit` request. `who` is a count of ranks, a host list or @FILE. */
int expect_add(cJSON *request, const char *who, struct error *err);
