/* What it takes to clear a fault: a pass of the test that found it. */
#pragma once

#include "daemon/fleet/run_facts.h"
#include "proto/model/open_fault.h"

/* For a finding against `host` or, if that is NULL, against a path or the fabric. */
struct retest retest_for(const struct run_facts *run, const struct finding *finding,
                         const struct host_facts *host);
/* Whether the run repeated the test on this host, and would have seen the fault. The other hosts
 * that a path or the fabric needs are the caller's to check. */
bool retest_passed(const struct open_fault *fault, const struct run_facts *run,
                   const struct host_facts *host);
