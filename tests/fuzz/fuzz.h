/* What libFuzzer calls, and how a target reports a broken promise. */
#pragma once

#include <stdio.h>
#include <stdlib.h>

#include "proto/util/base.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static inline void require(bool holds, const char *promise)
{
    if (!holds) {
        fprintf(stderr, "does not hold: %s\n", promise);
        abort();
    }
}
