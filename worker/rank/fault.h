/* The argument of --inject: KIND[=VALUE][:OPTION=VALUE,...]. See docs/reference/workers.md. */
#pragma once

#include "proto/util/error.h"

enum fault_kind {
    FAULT_CORRUPT,
    FAULT_SKIP,
    FAULT_MISMATCH,
    FAULT_DELAY,
    FAULT_CRASH,
    FAULT_HANG_UNLESS,
    FAULT_SLOW_START,
    /* These affect the tests of the device itself. */
    FAULT_WRONG_PRODUCT,
    FAULT_ALWAYS_WRONG,
    FAULT_BAD_WORD,
    FAULT_SLOW_GPU,
};

struct fault {
    enum fault_kind kind;
    char workaround[128]; /* hang-unless: "NAME" or "NAME=VALUE" */
    char condition[128];  /* likewise: it affects only ranks that have this; empty for any */
    int64_t delay;
    int rank, local;   /* in the run and in the worker; -1 for any */
    const char *probe; /* NULL for any */
    int call, every;   /* the first call affected, from 1, and the distance to the next */
    int times, runs;   /* how many calls of a process and runs of a worker; INT_MAX for all */
};

int fault_parse(const char *text, struct fault *fault, struct error *err);
