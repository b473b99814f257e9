/* Paths that lose the largest packets that their hosts send, and hosts whose MTU is unlike the
 * others'. */
#include <stdlib.h>

#include "daemon/rules/preflight/calls.h"

enum {
    /* RoCE's MTU is the largest power of two in this range that fits the interface's with its
     * headers. */
    SMALLEST_ROCE_MTU = 256,
    LARGEST_ROCE_MTU = 4096,
    ROCE_HEADERS = 96,
};

static bool loses_large_packets(const struct host_call *call)
{
    int passed = json_int(call->row, "packet_passed", 0);
    return passed > 0 && json_int(call->row, "packet_lost", 0) > passed;
}

/* Hosts that large packets join, and the calls of theirs that lost one. */
struct mtu_group {
    size_t hosts, losses;
};

/* Only the largest group can go on, beside hosts that send nothing large. */
static void choose_groups(const struct host_calls *calls, int passed, bool *out)
{
    size_t host_count = calls->facts->cluster->host_count;
    int *group_of = host_calls_group(calls, passed + 1), largest = 0;
    struct mtu_group *groups = xcalloc(host_count, sizeof *groups);
    for (size_t host = 0; host < host_count; host++)
        if (++groups[group_of[host]].hosts > groups[largest].hosts)
            largest = group_of[host];
    for (size_t i = 0; i < calls->count; i++) {
        groups[group_of[calls->at[i].from]].losses += loses_large_packets(&calls->at[i]);
        groups[group_of[calls->at[i].to]].losses += loses_large_packets(&calls->at[i]);
    }
    for (size_t host = 0; host < host_count; host++) {
        const struct mtu_group *own = &groups[group_of[host]];
        out[host] = own->losses && (group_of[host] != largest || own->hosts == 1);
    }
    free(groups);
    free(group_of);
}

/* A port may lose them in one direction only, and so leave its host in the group. */
static void choose_ends(const struct host_calls *calls, bool *out)
{
    size_t *losses = xcalloc(calls->facts->cluster->host_count, sizeof *losses);
    for (size_t i = 0; i < calls->count; i++) {
        losses[calls->at[i].from] += loses_large_packets(&calls->at[i]);
        losses[calls->at[i].to] += loses_large_packets(&calls->at[i]);
    }
    for (size_t i = 0; i < calls->count; i++) {
        const struct host_call *call = &calls->at[i];
        if (loses_large_packets(call) && !out[call->from] && !out[call->to])
            out[losses[call->from] > losses[call->to] ? call->from : call->to] = true;
    }
    free(losses);
}

static void choose_to_leave_out(const struct host_calls *calls, int passed, struct ranks *ranks)
{
    const struct cluster *cluster = calls->facts->cluster;
    bool *out = xcalloc(cluster->host_count, sizeof *out);
    choose_groups(calls, passed, out);
    choose_ends(calls, out);
    for (int rank = 0; rank < (int)cluster->size; rank++)
        if (out[cluster->ranks[rank].host])
            ranks_add(ranks, rank);
    free(out);
}

/* The lowest switch that has just those ranks behind it. */
static void find_switch(const struct cluster *cluster, const struct ranks *behind,
                        struct ranks *parts)
{
    for (int at = cluster->ranks[behind->at[0]].leaf; at != NO_PART && parts->count == 0;
         at = cluster->parts[at].parent)
        if (cluster->parts[at].ranks.count == behind->count &&
            ranks_contain_all(behind, &cluster->parts[at].ranks))
            ranks_add(parts, at);
}

static void report_path(struct host_calls *calls, const struct host_call *example, size_t count)
{
    struct facts *facts = calls->facts;
    int passed = json_int(example->row, "packet_passed", 0);
    struct ranks behind = {0}, parts = {0};
    struct buf whose = {0};
    choose_to_leave_out(calls, passed, &behind);
    bool everywhere = facts_is_everywhere(facts, &behind);
    if (!everywhere) {
        buf_puts(&whose, "; all were from or to ");
        cluster_name_hosts(&whose, facts->cluster, &behind);
        if (behind.count > 0)
            find_switch(facts->cluster, &behind, &parts);
    }
    const char *port = json_text(example->row, "via", NULL);
    char *advice =
        xasprintf("A switch port or a link between the hosts has a smaller MTU than they "
                  "do. Raise it, or set the MTU of the hosts' interfaces to %d.",
                  passed);
    facts_report(
        facts, -1,
        (struct fault_report){{FINDING_CONFIG, SEVERITY_FAIL, SCOPE_FABRIC, .parts = &parts,
                               .affected = everywhere ? NULL : &behind, .cause = CAUSE_MTU,
                               .advice = advice}},
        "small packets pass and large ones do not: on %zu of %zu calls between hosts, those "
        "of the full MTU were lost. From %s to %s of %s, %d bytes arrive and %d do not%s",
        count, calls->count, facts->cluster->parts[example->from].name,
        port ? port : facts_text(facts, example->to_rank, "interface"),
        facts->cluster->parts[example->to].name, passed, json_int(example->row, "packet_lost", 0),
        buf_text(&whose));
    if (!port)
        facts_set_aside_off_network(facts, &behind);
    else if (facts->on_gpus)
        ranks_add_all(&facts->unfit, &behind);
    free(advice);
    buf_free(&whose);
    ranks_free(&behind);
    ranks_free(&parts);
}

/* False if none loses large packets. */
static bool check_paths(struct host_calls *calls)
{
    const struct host_call *example = NULL;
    size_t count = 0;
    for (size_t i = 0; i < calls->count; i++) {
        const struct host_call *call = &calls->at[i];
        if (loses_large_packets(call) &&
            (!count++ ||
             json_int(call->row, "packet_passed", 0) > json_int(example->row, "packet_passed", 0)))
            example = call;
    }
    if (example)
        report_path(calls, example, count);
    return example != NULL;
}

/* Of the host's fastest ports that NCCL may use, the RoCE port with the smallest MTU, or NULL. */
static const cJSON *tightest_roce_port(const struct facts *facts, size_t host)
{
    const cJSON *port, *tightest = NULL;
    double fastest = 0;
    cJSON_ArrayForEach(port, facts->ports[host])
        if (facts_port_in_use(facts, host, port))
            fastest = MAX_OF(fastest, json_number(port, "rate", 0));
    cJSON_ArrayForEach(port, facts->ports[host])
        if (facts_port_in_use(facts, host, port) && json_number(port, "rate", 0) >= fastest &&
            facts_port_is_roce(port) && json_int(port, "mtu", 0) > 0 &&
            (!tightest || json_int(port, "mtu", 0) < json_int(tightest, "mtu", 0)))
            tightest = port;
    return tightest;
}

static int roce_mtu(int interface_mtu)
{
    int mtu = LARGEST_ROCE_MTU;
    while (mtu > SMALLEST_ROCE_MTU && mtu + ROCE_HEADERS > interface_mtu)
        mtu /= 2;
    return mtu;
}

/* Not if it is for storage: slower than others, of the lesser link layer, or near no GPU. */
static bool is_on_a_gpus_rail(const struct facts *facts, const struct host_call *call)
{
    const struct ranks *ranks = &facts->cluster->parts[call->from].ranks;
    const cJSON *usual = facts_main_port(facts, (size_t)call->from), *port;
    cJSON_ArrayForEach(port, facts->ports[call->from])
        if (streq(json_text(port, "port", NULL), json_text(call->row, "via", "")))
            break;
    if (!port || !facts_port_is_roce(usual) ||
        json_number(port, "rate", 0) < json_number(usual, "rate", 0))
        return false;
    for (size_t i = 0; i < ranks->count; i++)
        if (!facts->cluster->ranks[ranks->at[i]].wiring.near_nics ||
            facts_port_is_near(facts, ranks->at[i], port))
            return true;
    return false;
}

/* RoCE's packets are smaller than TCP's, and may fit where those do not. */
static bool loses_roce_packets(const struct host_call *call)
{
    return loses_large_packets(call) &&
           json_int(call->row, "packet_passed", 0) <
               roce_mtu(json_int(call->row, "packet_lost", 0)) + ROCE_HEADERS;
}

/* A call that fails says nothing, since a RoCE fabric need not carry TCP. Only the calls of rails
 * with a loss are kept, because the others would join the hosts that it divides. */
static bool check_rail_paths(struct facts *facts)
{
    struct host_calls calls = host_calls_read(facts, true);
    struct map lossy = {0};
    size_t kept = 0;
    for (const struct host_call *call = calls.at; call < calls.at + calls.count; call++)
        if (loses_roce_packets(call) && is_on_a_gpus_rail(facts, call))
            map_put_text(&lossy, json_text(call->row, "via", ""), facts);
    for (const struct host_call *call = calls.at; call < calls.at + calls.count; call++)
        if (map_get_text(&lossy, json_text(call->row, "via", "")) &&
            loses_roce_packets(call) == loses_large_packets(call))
            calls.at[kept++] = *call;
    calls.count = kept;
    bool found = check_paths(&calls);
    map_clear(&lossy, NULL);
    host_calls_free(&calls);
    return found;
}

static struct fault_report differing_mtu(const char *advice)
{
    return (struct fault_report){
        {FINDING_CONFIG, SEVERITY_WARN, SCOPE_JOB, .cause = CAUSE_MTU, .advice = advice}};
}

/* Interfaces that give RoCE one MTU are alike, so the first of them labels the answer. Returns
 * whether any differ. */
static bool check_roce_ports(struct facts *facts)
{
    struct vote vote = {0};
    struct map labels = {0};
    for (size_t host = 0; host < facts->cluster->host_count; host++) {
        const struct ranks *ranks = &facts->cluster->parts[host].ranks;
        const cJSON *port = tightest_roce_port(facts, host);
        int mtu = roce_mtu(json_int(port, "mtu", 0));
        if (port && !map_get(&labels, &mtu, sizeof mtu))
            map_put(&labels, &mtu, sizeof mtu,
                    xasprintf("%d (%s of %s, so %d for RoCE)", json_int(port, "mtu", 0),
                              json_text(port, "netdev", "?"), json_text(port, "port", "?"), mtu));
        for (size_t i = 0; port && i < ranks->count; i++)
            vote_add(&vote, ranks->at[i], map_get(&labels, &mtu, sizeof mtu));
    }
    facts_report_dissent(facts, &vote, "the MTU",
                         differing_mtu("Give the RoCE ports' interfaces one MTU on all hosts. At "
                                       "best the smaller holds for both ends, and some releases of "
                                       "NCCL fail."));
    bool differ = map_count(&labels) > 1;
    map_clear(&labels, free);
    vote_free(&vote);
    return differ;
}

static void check_interfaces(const struct host_calls *calls)
{
    struct facts *facts = calls->facts;
    cJSON **callers = xcalloc(facts->cluster->size, sizeof(cJSON *));
    struct vote vote = {0};
    for (size_t i = 0; i < calls->count; i++) {
        const struct ranks *ranks = &facts->cluster->parts[calls->at[i].from].ranks;
        for (size_t j = 0; calls->at[i].reached && j < ranks->count && !callers[ranks->at[j]]; j++)
            callers[ranks->at[j]] = facts->ranks[calls->at[i].from_rank];
    }
    vote_column(&vote, facts->cluster, callers, "mtu");
    facts_report_dissent(facts, &vote, "the MTU of NCCL's interface",
                         differing_mtu("Give the interface one MTU on all hosts: TCP keeps to the "
                                       "smaller, and other protocols lose their large packets."));
    vote_free(&vote);
    free(callers);
}

/* One wrong MTU may show in all four. */
void check_mtu(struct host_calls *calls)
{
    if (!check_paths(calls) && !check_rail_paths(calls->facts) && !check_roce_ports(calls->facts))
        check_interfaces(calls);
}
