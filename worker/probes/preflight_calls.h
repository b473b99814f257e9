/* Preflight's calls between hosts, which one rank of each host makes. */
#pragma once

#include "proto/plan/ranks.h"
#include "worker/host/settings.h"
#include "worker/probes/preflight_rails.h"
#include "worker/probes/probe.h"

/* Set the first three, and -1 for the fourth. */
struct caller {
    struct probe_context *context;
    const struct interface *interface; /* nameless if there is none */
    const struct nccl_settings *settings;
    int listener;
    struct rail_ends rails;
    struct error cannot_listen;
    struct ranks called; /* hosts */
    int64_t alone;       /* its place, from 1, among the hosts that reached nobody; else 0 */
};

/* Tells the others where to call, calls a few of them, and emits a row for each. */
int caller_call_peers(struct caller *caller, struct error *err);
/* Once all hosts have done that. Those that reached nobody call each other, because hosts that are
 * cut off together would otherwise pass for so many broken ones. */
int caller_call_others_alone(struct caller *caller, struct error *err);
/* Once all hosts have done that too. */
void caller_close(struct caller *caller);
