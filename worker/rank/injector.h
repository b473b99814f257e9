/* Makes a rank misbehave as --inject asks. It leaves no mark that a real fault would not leave. */
#pragma once

#include "worker/probes/probe.h"
#include "worker/rank/fault.h"

/* Lasts as long as the process, so that calls are counted across tasks. */
struct injector {
    struct fault fault;
    const struct probe_context *context;
    struct pg_hooks hooks;
    struct output_hook output_hook;
    int64_t calls, injected;
    bool flipped;      /* the call under way has a bit to flip back */
    bool blocks_after; /* its stream is to be blocked once it is enqueued */
    size_t bit;
};

/* Sets the hooks that the fault needs, if it affects this task of the worker's rank `index`. */
void injector_arm(struct injector *injector, const char *probe, int index,
                  struct probe_context *context, struct pg_config *config);
