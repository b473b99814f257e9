/* Which of a run's findings outlive it, and which earlier ones it closes. */
#pragma once

#include "daemon/fleet/run_facts.h"
#include "daemon/fleet/state.h"

/* Whether the finding, which names the host, is a fault of that host's own. */
bool faults_is_hosts_own(const struct run_facts *run, const struct host_finding *found,
                         const struct host_facts *facts);
/* Closes the host's faults that the run has retested, and opens those that it found. Returns
 * whether it closed any. */
bool faults_update_host(struct fleet_host *host, const struct run_facts *run,
                        const struct host_facts *facts);
/* The same for paths and the fabric. */
void faults_update_shared(struct fleet *fleet, const struct run_facts *run);
