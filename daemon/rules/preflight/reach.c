/* Hosts that nobody could call, and the other calls that failed.
 *
 * Each host calls only a few, so one behind a switch that is cut off may have had no caller from
 * its own side, and look as dead as one without a cable. Answered calls join the hosts into groups.
 * A failed call between two groups of several hosts shows that the network is split, and then no
 * host is named: the pair tests find the cut. */
#include <stdlib.h>

#include "daemon/rules/preflight/calls.h"

struct callee {
    int called, answered;
    int good_callers; /* that failed here, and reach others */
    int own_callers;  /* those of them that are in its own group */
    const struct host_call *failure;
    bool reaches_others; /* its group has other hosts */
};

struct reach {
    struct callee *hosts;
    bool *leaf_works; /* by part: some host of the leaf reaches others */
    bool split;
};

static void note_reaches_others(struct reach *reach, const struct cluster *cluster, int rank)
{
    reach->hosts[cluster->ranks[rank].host].reaches_others = true;
    if (cluster->ranks[rank].leaf != NO_PART)
        reach->leaf_works[cluster->ranks[rank].leaf] = true;
}

static struct reach survey_calls(const struct host_calls *calls)
{
    const struct cluster *cluster = calls->facts->cluster;
    struct reach reach = {xcalloc(cluster->host_count, sizeof *reach.hosts),
                          xcalloc(cluster->part_count, sizeof *reach.leaf_works)};
    int *groups = host_calls_group(calls, 0);
    for (size_t i = 0; i < calls->count; i++)
        if (calls->at[i].reached) {
            note_reaches_others(&reach, cluster, calls->at[i].from_rank);
            note_reaches_others(&reach, cluster, calls->at[i].to_rank);
        }
    for (size_t i = 0; i < calls->count; i++) {
        const struct host_call *call = &calls->at[i];
        struct callee *from = &reach.hosts[call->from], *to = &reach.hosts[call->to];
        to->called++;
        to->answered += call->reached;
        if (call->reached)
            continue;
        to->failure = call;
        to->good_callers += from->reaches_others;
        to->own_callers += groups[call->from] == groups[call->to];
        reach.split |=
            from->reaches_others && to->reaches_others && groups[call->from] != groups[call->to];
    }
    free(groups);
    return reach;
}

static void reach_free(struct reach *reach)
{
    free(reach->hosts);
    free(reach->leaf_works);
}

static bool is_unreachable(const struct callee *host)
{
    return host->failure && !host->answered;
}

static void report_unreachable(struct facts *facts, const struct callee *host,
                               struct finding_draft draft)
{
    int rank = host->failure->to_rank;
    const char *scope = facts_text(facts, rank, "address_scope");
    bool routable = streq(scope, "routable");
    facts_report(
        facts, -1, (struct fault_report){draft},
        "NCCL would use %s, with the %s%saddress %s%s, and peers cannot reach it: %d of %d "
        "calls failed (%s)",
        facts_text(facts, rank, "interface"), routable ? "" : scope, routable ? "" : " ",
        facts_text(facts, rank, "address"),
        json_flag(facts->ranks[rank], "no_carrier") ? " and no carrier" : "", host->called,
        host->called, json_text(host->failure->row, "error", ""));
    facts_set_aside_off_network(facts, draft.ranks);
}

/* Its address or its interface is of the wrong kind. */
static bool chose_badly(const struct facts *facts, int rank, const struct answer *usual, bool split)
{
    const char *interface = facts_text(facts, rank, "interface");
    return !streq(facts_text(facts, rank, "address_scope"), "routable") ||
           json_flag(facts->ranks[rank], "no_carrier") ||
           (!split && usual && !streq(interface, usual->text) &&
            !streq(interface, facts_text(facts, rank, "daemon_interface")));
}

void check_unreachable_choices(struct host_calls *calls)
{
    struct facts *facts = calls->facts;
    struct reach reach = survey_calls(calls);
    struct vote interfaces = {0};
    struct ranks accused = {0};
    const struct callee *example = NULL;
    vote_column(&interfaces, facts->cluster, facts->ranks, "interface");
    const struct answer *usual = vote_close(&interfaces, facts->cluster);
    for (size_t i = 0; i < facts->cluster->host_count; i++) {
        const struct callee *host = &reach.hosts[i];
        if (is_unreachable(host) &&
            chose_badly(facts, host->failure->to_rank, usual, reach.split)) {
            ranks_add_all(&accused, &facts->cluster->parts[i].ranks);
            example = example ? example : host;
        }
    }
    if (example)
        report_unreachable(facts, example,
                           (struct finding_draft){FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB,
                                                  &accused, .cause = "interface",
                                                  .advice = calls->interface_advice});
    host_calls_explain(calls, &accused);
    ranks_free(&accused);
    vote_free(&interfaces);
    reach_free(&reach);
}

static bool is_to_blame(const struct reach *reach, const struct cluster *cluster,
                        const struct callee *host)
{
    if (!is_unreachable(host))
        return false;
    if (host->reaches_others)
        return host->own_callers >= 2 && !reach->split;
    int leaf = cluster->ranks[host->failure->to_rank].leaf;
    return host->good_callers >= 2 && !reach->split && (leaf == NO_PART || reach->leaf_works[leaf]);
}

void check_unreachable_hosts(struct host_calls *calls)
{
    const struct cluster *cluster = calls->facts->cluster;
    struct reach reach = survey_calls(calls);
    struct ranks accused = {0};
    for (size_t i = 0; i < cluster->host_count; i++) {
        const struct callee *host = &reach.hosts[i];
        if (!is_to_blame(&reach, cluster, host))
            continue;
        /* If its own calls are answered, its link carries packets both ways. */
        bool filtered = host->reaches_others;
        report_unreachable(
            calls->facts, host,
            (struct finding_draft){
                FINDING_BROKEN_HOST, SEVERITY_FAIL, SCOPE_HOST, &cluster->parts[i].ranks,
                .cause = filtered ? "firewall" : "unreachable", .confirmed = !filtered,
                .advice = filtered
                              ? "Its own calls are answered, so a firewall keeps its peers out. "
                                "NCCL listens on random ports: open all of them to the other hosts."
                              : "Check that interface's cable, switch port, routes and firewall."});
        ranks_add_all(&accused, &cluster->parts[i].ranks);
    }
    host_calls_explain(calls, &accused);
    ranks_free(&accused);
    reach_free(&reach);
}

/* Every step would only wait for hosts that are known not to meet. */
static struct finding_draft blame_all_calls(struct host_calls *calls, int example_rank)
{
    struct facts *facts = calls->facts;
    struct ranks everyone = {0};
    for (size_t i = 0; i < facts->unreached.count; i++)
        ranks_add_all(&everyone, &cluster_host_of(facts->cluster, facts->unreached.at[i])->ranks);
    facts_set_aside_off_network(facts, &everyone);
    ranks_free(&everyone);
    bool filtered = streq(facts_text(facts, example_rank, "interface"),
                          facts_text(facts, example_rank, "daemon_interface"));
    return (struct finding_draft){
        FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB, .cause = filtered ? "firewall" : "interface",
        .advice = filtered ? "NCCL listens on random ports: let the hosts reach each other on all "
                             "of them. Look for a firewall, or ports isolated on the switch."
                           : calls->interface_advice};
}

/* Single paths and cuts are for the pair tests. But if no call at all succeeded, no job can start.
 */
void check_failed_calls(struct host_calls *calls)
{
    struct facts *facts = calls->facts;
    const struct host_call *example = NULL;
    size_t failed = 0;
    for (size_t i = 0; i < calls->count; i++) {
        const struct host_call *call = &calls->at[i];
        if (call->reached)
            continue;
        example = failed++ ? example : call;
        ranks_add(&facts->unreached, call->from_rank);
        ranks_add(&facts->unreached, call->to_rank);
    }
    if (!example)
        return;
    struct fault_report report = {{FINDING_CONFIG, SEVERITY_NOTE, SCOPE_PATH,
                                   .cause = CAUSE_FAILED_CALLS,
                                   .advice = "Use pgctl run locate to test every pair of hosts."}};
    if (failed == calls->count)
        report.draft = blame_all_calls(calls, example->to_rank);
    facts_report(facts, -1, report,
                 "%zu of %zu calls between hosts failed, such as from %s to %s of %s at %s (%s)",
                 failed, calls->count, facts->cluster->parts[example->from].name,
                 facts_text(facts, example->to_rank, "interface"),
                 facts->cluster->parts[example->to].name, json_text(example->row, "address", "?"),
                 json_text(example->row, "error", ""));
}
