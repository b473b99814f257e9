/* What the three parts of the contracts probe share. They run in the order given here: the first
 * makes the communicators, and the last aborts them. */
#pragma once

#include "proto/plan/probes/contracts.h"
#include "worker/probes/process_group/held_stream.h"

struct contract_test {
    struct probe_context *context;
    struct held_stream held;
    struct group *groups[2]; /* of all ranks; indexed by blocking_wait */
    struct stream *waiter;   /* idle, and not the stream that calls are enqueued from */
};

void contract_report_text(struct contract_test *test, enum contract contract, const char *expected,
                          const char *observed);
void contract_report(struct contract_test *test, enum contract contract, int expected,
                     int observed);

int contract_test_cache(struct contract_test *test, struct error *err);
int contract_test_waits(struct contract_test *test, struct error *err);
int contract_test_watchdog(struct contract_test *test, struct error *err);
