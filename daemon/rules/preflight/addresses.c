/* Addresses that two hosts claim, and those that cannot talk to each other. */
#include <stdlib.h>

#include "daemon/rules/preflight/calls.h"

static bool are_on_one_stack(const struct facts *facts, const struct ranks *ranks)
{
    for (size_t i = 1; i < ranks->count; i++)
        if (!facts_same_stack(facts, ranks->at[0], ranks->at[i]))
            return false;
    return true;
}

/* A chosen address may be the second of another host's interface. */
static void find_owners(const struct facts *facts, struct vote *owners)
{
    struct vote chosen = {0};
    vote_column(&chosen, facts->cluster, facts->ranks, "address");
    for (int rank = 0; rank < (int)facts->cluster->size; rank++) {
        char *list = xstrdup(json_text(facts->ranks[rank], "addresses", "")), *rest = list;
        for (const char *address; (address = strsep(&rest, ","));)
            if (*address && map_get_text(&chosen.answers, address))
                vote_add(owners, rank, address);
        free(list);
    }
    vote_free(&chosen);
}

/* An address that every host has belongs to a bridge for containers or virtual machines. */
static void report_duplicate(struct host_calls *calls, const struct answer *owners)
{
    struct facts *facts = calls->facts;
    struct buf hosts = {0};
    bool everywhere = facts_is_everywhere(facts, &owners->ranks);
    char *advice = xasprintf("Give each host an address of its own%s%s",
                             everywhere ? ", or choose another interface. " : ".",
                             everywhere ? calls->interface_advice : "");
    cluster_name_hosts(&hosts, facts->cluster, &owners->ranks);
    facts_report(
        facts, -1,
        (struct fault_report){{FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB,
                               everywhere ? NULL : &owners->ranks, .cause = "duplicate_address",
                               .advice = advice}},
        "%s each have the address %s on %s, which NCCL would use: between them, the caller "
        "has the same address as the host that it calls",
        hosts.data, owners->text, facts_text(facts, owners->ranks.at[0], "interface"));
    facts_set_aside_off_network(facts, &owners->ranks);
    buf_free(&hosts);
    free(advice);
}

void check_duplicate_addresses(struct host_calls *calls)
{
    struct vote owners = {0};
    struct ranks explained = {0};
    find_owners(calls->facts, &owners);
    MAP_FOREACH(entry, &owners.answers) {
        const struct answer *answer = map_value(entry);
        if (are_on_one_stack(calls->facts, &answer->ranks))
            continue;
        report_duplicate(calls, answer);
        ranks_add_all(&explained, &answer->ranks);
    }
    host_calls_explain(calls, &explained);
    ranks_free(&explained);
    vote_free(&owners);
}

/* Calls in one direction between a subnet and the others. */
struct crossings {
    size_t failed, misrouted, sound;
};

struct subnet {
    struct crossings out, in;
};

static struct subnet *subnet_of(struct map *subnets, const char *name)
{
    return map_ensure_text(subnets, name, sizeof(struct subnet));
}

static void count_crossing(struct crossings *crossings, const struct host_call *call)
{
    crossings->failed += !call->reached;
    crossings->misrouted += call->route != NULL;
    crossings->sound += call->reached && !call->route;
}

static void count_crossings(const struct host_calls *calls, struct map *subnets)
{
    for (size_t i = 0; i < calls->count; i++) {
        const struct host_call *call = &calls->at[i];
        const char *from = facts_text(calls->facts, call->from_rank, "subnet");
        const char *to = facts_text(calls->facts, call->to_rank, "subnet");
        if (streq(from, to))
            continue;
        count_crossing(&subnet_of(subnets, from)->out, call);
        count_crossing(&subnet_of(subnets, to)->in, call);
    }
}

/* Subnets are no fault, since a routed fabric has one for each switch; and where calls between them
 * have routes and fail, it is that fabric's. But not if only one host is outside the usual one. */
static bool is_cut_off(const struct subnet *subnet, bool lone)
{
    const struct crossings *out = &subnet->out, *in = &subnet->in;
    return (out->misrouted && !out->sound) || (in->misrouted && !in->sound) ||
           (lone && out->failed && in->failed && !out->sound && !in->sound);
}

static void describe_example(struct buf *out, const struct host_calls *calls,
                             const struct ranks *cut_off)
{
    const struct facts *facts = calls->facts;
    for (size_t i = 0; i < calls->count; i++) {
        const struct host_call *call = &calls->at[i];
        if (!ranks_contain(cut_off, call->from_rank) || (call->reached && !call->route))
            continue;
        buf_printf(out, ". From %s (%s on %s) to %s (%s), ", facts->cluster->parts[call->from].name,
                   facts_text(facts, call->from_rank, "address"),
                   facts_text(facts, call->from_rank, "interface"),
                   facts->cluster->parts[call->to].name,
                   facts_text(facts, call->to_rank, "address"));
        if (!call->route)
            buf_printf(out, "a call failed (%s)", json_text(call->row, "error", ""));
        else if (streq(call->route, "none"))
            buf_puts(out, "there is no route");
        else
            buf_printf(out, "traffic leaves by %s", call->route);
        return;
    }
}

static bool has_both_families(const struct vote *subnets)
{
    size_t v6 = 0;
    MAP_FOREACH(entry, &subnets->answers)
        v6 += strchr(map_key(entry, NULL), ':') != NULL;
    return v6 > 0 && v6 < map_count(&subnets->answers);
}

static enum severity weigh_detours(const struct facts *facts, const struct ranks *ranks)
{
    enum severity worst = SEVERITY_NOTE;
    for (size_t i = 0; i < ranks->count; i++)
        worst = MAX_OF(worst, facts_weigh_detour(facts, ranks->at[i]));
    return worst;
}

static void report_subnets(struct host_calls *calls, const struct vote *subnets,
                           const struct ranks *cut_off, bool fatal)
{
    struct facts *facts = calls->facts;
    struct buf text = {0};
    bool families = has_both_families(subnets);
    char *advice = xasprintf(
        "%s %s",
        families ? "Give NCCL's interface an address of one family on all hosts, and set "
                   "NCCL_SOCKET_FAMILY to it; or choose another interface."
                 : "Correct the addresses or their prefix lengths, add routes between the "
                   "subnets, or choose another interface.",
        calls->interface_advice);
    vote_describe(&text, facts->cluster, subnets);
    describe_example(&text, calls, cut_off);
    facts_report(facts, -1,
                 (struct fault_report){
                     {FINDING_CONFIG, fatal ? SEVERITY_FAIL : weigh_detours(facts, cut_off),
                      SCOPE_JOB, facts_is_everywhere(facts, cut_off) ? NULL : cut_off,
                      .cause = CAUSE_SUBNET, .advice = advice}},
                 "NCCL would use addresses %s that %s: %s",
                 families ? "of both families, IPv4 and IPv6," : "in subnets",
                 fatal ? "cannot reach each other" : "reach each other only by another interface",
                 text.data);
    if (fatal)
        facts_set_aside_off_network(facts, cut_off);
    buf_free(&text);
    free(advice);
}

void check_subnets(struct host_calls *calls)
{
    const struct cluster *cluster = calls->facts->cluster;
    struct vote vote = {0};
    struct map subnets = {0};
    struct ranks cut_off = {0};
    bool fatal = false;
    vote_column(&vote, cluster, calls->facts->ranks, "subnet");
    const struct answer *usual = vote_close(&vote, cluster);
    count_crossings(calls, &subnets);
    MAP_FOREACH(entry, &vote.answers) {
        const struct answer *answer = map_value(entry);
        const struct subnet *subnet = subnet_of(&subnets, answer->text);
        bool lone = answer->hosts == 1 && usual && 2 * usual->hosts > cluster->host_count;
        if (answer == usual || !is_cut_off(subnet, lone))
            continue;
        ranks_add_all(&cut_off, &answer->ranks);
        fatal |= subnet->out.failed || subnet->in.failed;
    }
    if (cut_off.count)
        report_subnets(calls, &vote, &cut_off, fatal);
    if (fatal)
        host_calls_explain(calls, &cut_off);
    else
        host_calls_explain_routes(calls, &cut_off);
    ranks_free(&cut_off);
    map_clear(&subnets, free);
    vote_free(&vote);
}
