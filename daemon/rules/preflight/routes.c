/* Hosts whose traffic to their peers does not leave by the interface that NCCL chose. NCCL binds no
 * socket to an interface, so the routing table has the last word. */
#include <stdlib.h>

#include "daemon/rules/preflight/calls.h"

/* Of one host's calls. */
struct routing {
    size_t made, misrouted, answered; /* the last counts only the misrouted */
    const struct host_call *example;
};

static struct routing *count_routes(const struct host_calls *calls)
{
    struct routing *hosts = xcalloc(calls->facts->cluster->host_count, sizeof *hosts);
    for (size_t i = 0; i < calls->count; i++) {
        const struct host_call *call = &calls->at[i];
        struct routing *host = &hosts[call->from];
        host->made++;
        if (!call->route)
            continue;
        host->misrouted++;
        host->answered += call->reached;
        host->example = call;
    }
    return hosts;
}

/* A route that rejects one host of its own subnet cuts one path, which the pair tests name. */
static bool is_single_path(const struct facts *facts, const struct routing *host)
{
    const struct host_call *call = host->example;
    return streq(call->route, "none") && host->misrouted == 1 && host->made > 1 &&
           streq(facts_text(facts, call->from_rank, "subnet"),
                 facts_text(facts, call->to_rank, "subnet"));
}

static void report_route(struct facts *facts, const struct routing *host)
{
    const struct host_call *call = host->example;
    const char *interface = facts_text(facts, call->from_rank, "interface");
    char *advice = xasprintf(
        "See ip route get with a peer's address. Give %s the first route to the other hosts: by a "
        "lower metric, or a subnet of its own.",
        interface);
    enum severity severity =
        host->answered ? facts_weigh_detour(facts, call->from_rank) : SEVERITY_FAIL;
    struct fault_report report = {{FINDING_CONFIG, severity, SCOPE_JOB,
                                   &facts->cluster->parts[call->from].ranks, .cause = CAUSE_ROUTE,
                                   .advice = advice}};
    if (streq(call->route, "none"))
        facts_report(facts, -1, report, "NCCL would use %s, which has no route to %sother hosts",
                     interface, host->misrouted < host->made ? "some " : "");
    else
        facts_report(facts, -1, report,
                     "NCCL would use %s, but traffic to other hosts leaves by %s%s", interface,
                     call->route, host->answered ? "" : ", and does not arrive");
    free(advice);
}

void check_routes(struct host_calls *calls)
{
    struct facts *facts = calls->facts;
    struct routing *hosts = count_routes(calls);
    struct ranks cut_off = {0};
    for (size_t i = 0; i < facts->cluster->host_count; i++) {
        if (!hosts[i].example || is_single_path(facts, &hosts[i]))
            continue;
        report_route(facts, &hosts[i]);
        if (!hosts[i].answered)
            ranks_add_all(&cut_off, &facts->cluster->parts[i].ranks);
    }
    facts_set_aside_off_network(facts, &cut_off);
    host_calls_explain(calls, &cut_off);
    ranks_free(&cut_off);
    free(hosts);
}
