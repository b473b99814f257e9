/* The interface on which NCCL's ranks meet, and whether they can. */
#include <stdlib.h>

#include "daemon/rules/preflight/facts.h"

/* How a host's calls went. */
struct host_calls {
    int rank;             /* that spoke for it */
    int called, answered; /* by others */
    int placed_well;      /* its own calls that were answered */
    int good_callers;     /* callers that failed here, and succeeded elsewhere */
    const cJSON *failure; /* one of the calls to it */
};

static const char *column(struct facts *facts, int rank, const char *name)
{
    return json_text(facts->ranks[rank], name, NULL);
}

static bool has_interface(const cJSON *row, const char *name)
{
    size_t length = strlen(name);
    for (const char *at = json_text(row, "interfaces", ""); *at; at += strspn(at, ",")) {
        if (strcspn(at, ",") == length && strncmp(at, name, length) == 0)
            return true;
        at += strcspn(at, ",");
    }
    return false;
}

static bool all_have_interface(struct facts *facts, const char *name)
{
    for (size_t rank = 0; rank < facts->cluster->size; rank++)
        if (facts->ranks[rank] && !has_interface(facts->ranks[rank], name))
            return false;
    return true;
}

/* The interfaces that reach the daemon are known to carry traffic between hosts. */
static char *advise_interface(struct facts *facts)
{
    struct vote names = {0};
    struct buf value = {0};
    vote_column(&names, facts->cluster, facts->ranks, "daemon_interface");
    MAP_FOREACH(entry, &names.answers) {
        const char *name = map_key(entry, NULL);
        if (all_have_interface(facts, name)) {
            buf_free(&value);
            buf_puts(&value, name);
            break;
        }
        buf_printf(&value, "%s%s", value.length ? "," : "", name);
    }
    char *advice =
        xasprintf("NCCL_SOCKET_IFNAME=%s works on all hosts: it is how they reach the daemon.",
                  value.length ? value.data : "lo");
    buf_free(&value);
    vote_free(&names);
    return advice;
}

/* The cpu backend follows NCCL's choice only when NCCL_SOCKET_IFNAME makes it. */
static bool depends_on_choice(struct facts *facts, int rank)
{
    return facts->on_gpus || facts_setting(facts, rank, "NCCL_SOCKET_IFNAME") ||
           streq(column(facts, rank, "interface"), column(facts, rank, "daemon_interface"));
}

static void check_choice(struct facts *facts, int rank, const char *advice)
{
    const char *error = column(facts, rank, "interface_error");
    const char *interfaces = json_text(facts->ranks[rank], "interfaces", "");
    struct fault_report report = {
        {FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB, .cause = "interface", .advice = advice},
        .set_aside = depends_on_choice(facts, rank)};
    if (error)
        facts_report(facts, rank, report, "%s; the host has %s", error,
                     *interfaces ? interfaces : "only loopback and link-local addresses");
}

static int host_of(struct facts *facts, const cJSON *path, const char *end)
{
    int rank = json_int(path, end, -1);
    return rank >= 0 && rank < (int)facts->cluster->size ? facts->cluster->ranks[rank].host : -1;
}

static struct host_calls *count_calls(struct facts *facts)
{
    struct host_calls *hosts = xcalloc(facts->cluster->host_count, sizeof *hosts);
    const cJSON *path;
    cJSON_ArrayForEach(path, facts->paths) {
        int from = host_of(facts, path, "from_rank"), to = host_of(facts, path, "to_rank");
        if (to < 0)
            continue;
        hosts[to].rank = json_int(path, "to_rank", 0);
        hosts[to].called++;
        hosts[to].answered += json_flag(path, "reached");
        hosts[from].placed_well += json_flag(path, "reached");
        if (!json_flag(path, "reached"))
            hosts[to].failure = path;
    }
    cJSON_ArrayForEach(path, facts->paths) {
        int from = host_of(facts, path, "from_rank"), to = host_of(facts, path, "to_rank");
        if (to >= 0 && !json_flag(path, "reached") && hosts[from].placed_well)
            hosts[to].good_callers++;
    }
    return hosts;
}

static bool is_unreachable(const struct host_calls *host)
{
    return host->called && !host->answered;
}

/* A host that nobody reaches is misconfigured if its address or its interface is the wrong kind,
 * and broken if those are like everyone's. */
static bool chose_badly(struct facts *facts, const struct host_calls *host,
                        const struct answer *usual)
{
    const char *interface = column(facts, host->rank, "interface");
    return !streq(column(facts, host->rank, "address_scope"), "routable") ||
           (!streq(interface, column(facts, host->rank, "daemon_interface")) &&
            (!usual || !streq(interface, usual->text)));
}

/* False if the calls do not show whose fault it is. */
static bool report_unreachable(struct facts *facts, const struct host_calls *host,
                               const struct answer *usual, const char *advice)
{
    const cJSON *row = facts->ranks[host->rank];
    const char *scope = json_text(row, "address_scope", "");
    struct fault_report report = {{FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB,
                                   &cluster_host_of(facts->cluster, host->rank)->ranks,
                                   .cause = "interface", .advice = advice},
                                  .set_aside = depends_on_choice(facts, host->rank)};
    if (!chose_badly(facts, host, usual)) {
        if (host->good_callers < 2)
            return false;
        report.draft.kind = FINDING_BROKEN_HOST;
        report.draft.scope = SCOPE_HOST;
        /* If its own calls are answered, its link carries packets both ways. */
        report.draft.confirmed = !host->placed_well;
        report.draft.cause = host->placed_well ? "firewall" : "unreachable";
        report.draft.advice =
            host->placed_well ? "Its own calls are answered, so a firewall keeps its peers out. "
                                "NCCL listens on random ports: open all of them to the other hosts."
                              : "Check that interface's cable, switch port, routes and firewall.";
    }
    facts_report(facts, -1, report,
                 "NCCL would use %s, with the %s%saddress %s, and peers cannot reach it: %d of %d "
                 "calls failed (%s)",
                 json_text(row, "interface", "?"), streq(scope, "routable") ? "" : scope,
                 streq(scope, "routable") ? "" : " ", json_text(row, "address", "?"), host->called,
                 host->called, json_text(host->failure, "error", ""));
    return true;
}

/* Every step would only wait for hosts that are known not to meet. */
static void set_aside_unreached(struct facts *facts, const struct host_calls *hosts)
{
    for (size_t i = 0; i < facts->cluster->host_count; i++)
        if (is_unreachable(&hosts[i]) && depends_on_choice(facts, hosts[i].rank))
            ranks_add_all(&facts->unfit, &facts->cluster->parts[i].ranks);
}

/* Single paths are for the pair tests to confirm. But if no call at all succeeded, no job can
 * start. */
static void report_failed_calls(struct facts *facts, const struct host_calls *hosts,
                                const bool *explained, const char *advice)
{
    const cJSON *path, *example = NULL;
    int calls = 0, failed = 0;
    cJSON_ArrayForEach(path, facts->paths) {
        int from = host_of(facts, path, "from_rank"), to = host_of(facts, path, "to_rank");
        if (to < 0 || explained[from] || explained[to])
            continue;
        calls++;
        if (json_flag(path, "reached"))
            continue;
        example = failed++ ? example : path;
        ranks_add(&facts->unreached, json_int(path, "from_rank", 0));
        ranks_add(&facts->unreached, json_int(path, "to_rank", 0));
    }
    if (!example)
        return;
    int rank = json_int(example, "to_rank", 0);
    const char *interface = json_text(facts->ranks[rank], "interface", "?");
    struct fault_report report = {{FINDING_CONFIG, SEVERITY_NOTE, SCOPE_PATH,
                                   .cause = "unreachable",
                                   .advice = "Plan locate tests every pair of hosts."}};
    if (failed == calls) {
        bool filtered = streq(interface, column(facts, rank, "daemon_interface"));
        report.draft = (struct finding_draft){
            FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB, .cause = filtered ? "firewall" : "interface",
            .advice = filtered
                          ? "NCCL listens on random ports: let the hosts reach each other on all "
                            "of them. Look for a firewall, or ports isolated on the switch."
                          : advice};
        set_aside_unreached(facts, hosts);
    }
    facts_report(facts, -1, report,
                 "%d of %d calls between hosts failed, such as from %s to %s of %s at %s (%s)",
                 failed, calls, json_text(example, "from", "?"), interface,
                 json_text(example, "to", "?"), json_text(example, "address", "?"),
                 json_text(example, "error", ""));
}

static void check_reach(struct facts *facts, const char *advice)
{
    const struct cluster *cluster = facts->cluster;
    struct host_calls *hosts = count_calls(facts);
    bool *explained = xcalloc(cluster->host_count, sizeof *explained);
    struct vote interfaces = {0};
    vote_column(&interfaces, cluster, facts->ranks, "interface");
    const struct answer *usual = vote_close(&interfaces, cluster);
    for (size_t i = 0; i < cluster->host_count; i++)
        explained[i] =
            is_unreachable(&hosts[i]) && report_unreachable(facts, &hosts[i], usual, advice);
    report_failed_calls(facts, hosts, explained, advice);
    vote_free(&interfaces);
    free(explained);
    free(hosts);
}

/* NCCL does not mind, but Gloo, MPI and torchrun hand that address to their peers. Where every host
 * is so, as Debian installs them, the site has evidently learnt to live with it. */
static void check_own_names(struct facts *facts)
{
    const struct cluster *cluster = facts->cluster;
    struct ranks affected = {0};
    size_t remote = 0;
    for (int rank = 0; rank < (int)cluster->size; rank++) {
        remote += column(facts, rank, "daemon_interface") != NULL;
        if (column(facts, rank, "daemon_interface") && column(facts, rank, "loopback_name"))
            ranks_add(&affected, rank);
    }
    struct fault_report report = {
        {FINDING_CONFIG, SEVERITY_WARN, SCOPE_HOST, .cause = "host_name",
         .advice = "Map the name to the host's real address in /etc/hosts."}};
    for (size_t i = 0; cluster->host_count > 1 && affected.count < remote && i < affected.count;
         i++)
        facts_report(facts, affected.at[i], report,
                     "/etc/hosts resolves %s, but the host connects from %s",
                     column(facts, affected.at[i], "loopback_name"),
                     cluster_host_of(cluster, affected.at[i])->address);
    ranks_free(&affected);
}

void check_network(struct facts *facts)
{
    char *advice = advise_interface(facts);
    for (int rank = 0; rank < (int)facts->cluster->size; rank++)
        check_choice(facts, rank, advice);
    check_reach(facts, advice);
    check_own_names(facts);
    free(advice);
}
