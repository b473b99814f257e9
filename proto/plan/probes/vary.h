#pragma once

#include "proto/plan/catalog.h"

enum {
    VARY_MOST_SIZES = 64
};

/* The parameters of the `collective` that each trial runs, or NULL if they cannot be used. */
cJSON *vary_trial_params(const cJSON *given, struct error *err);
