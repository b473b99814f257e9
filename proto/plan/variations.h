/* The variables that a step varies: an object that gives each a list of texts. */
#pragma once

#include "proto/util/json.h"

enum {
    MOST_VARIED_VARIABLES = 8,
    MOST_COMBINATIONS = 64,
};

/* Checks an object of lists, or text such as "NCCL_ALGO=Ring,Tree NCCL_PROTO=[LL,Simple],LL128". */
cJSON *variations_resolve(const cJSON *given, struct error *err);
/* Adds one "NAME=A,B". */
int variations_add(cJSON *variations, const char *text, struct error *err);
/* Fails if `env` fixes one of the variables. */
int variations_check_env(const cJSON *variations, const cJSON *env, struct error *err);

/* Of combinations. */
size_t variations_count(const cJSON *variations);
/* One combination, as an object of texts. The last variable changes fastest. */
cJSON *variations_pick(const cJSON *variations, size_t index);
