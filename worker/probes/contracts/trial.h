/* What the three parts of the contracts probe share. They run in the order given here: the first
 * makes the communicators, and the last aborts them. */
#pragma once

#include "proto/plan/probes/contracts.h"
#include "worker/probes/held.h"

struct trial {
    struct probe_context *context;
    struct held held;
    struct group *groups[2]; /* of all ranks; indexed by blocking_wait */
    struct stream *waiter;   /* idle, and not the stream that calls are enqueued from */
};

void trial_report_text(struct trial *trial, enum contract contract, const char *expected,
                       const char *observed);
void trial_report(struct trial *trial, enum contract contract, int expected, int observed);

int try_cache(struct trial *trial, struct error *err);
int try_waits(struct trial *trial, struct error *err);
int try_watchdog(struct trial *trial, struct error *err);
