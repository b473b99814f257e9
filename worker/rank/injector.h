/* Makes a rank misbehave as --inject asks. It leaves no mark that a real fault would not leave. */
#pragma once

#include "worker/probes/probe.h"
#include "worker/rank/fault.h"

/* Lasts as long as the process, so that calls are counted across tasks. */
struct injector {
    struct fault fault;
    const struct probe_context *context;
    struct pg_hooks hooks;
    int64_t calls, injected;
    bool flipped;      /* the call under way has a bit to flip back */
    bool blocks_after; /* its stream is to be blocked once it is enqueued */
    size_t bit;
};

/* The hooks for a task of the worker's rank number `index`, or NULL if the fault spares it. */
const struct pg_hooks *injector_hooks(struct injector *injector, const char *probe, int index,
                                      const struct probe_context *context);
