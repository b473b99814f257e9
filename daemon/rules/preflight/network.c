/* The interface on which NCCL's ranks meet, and whether they can. */

#include "daemon/rules/preflight/calls.h"

static bool all_have_interface(struct facts *facts, const char *name)
{
    for (size_t rank = 0; rank < facts->cluster->size; rank++)
        if (facts->ranks[rank] && !facts_lists(facts, (int)rank, "interfaces", name))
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

static void check_choice(struct facts *facts, int rank, const char *advice)
{
    const char *error = json_text(facts->ranks[rank], "interface_error", NULL);
    const char *interfaces = json_text(facts->ranks[rank], "interfaces", "");
    struct fault_report report = {
        {FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB, .cause = "interface", .advice = advice},
        .set_aside = facts_depends_on_choice(facts, rank)};
    if (error)
        facts_report(facts, rank, report, "%s; the host has %s", error,
                     *interfaces ? interfaces : "only loopback and link-local addresses");
}

/* NCCL does not mind, but Gloo, MPI and torchrun hand that address to their peers. Where every host
 * is so, as Debian installs them, the site has evidently learnt to live with it. */
static void check_own_names(struct facts *facts)
{
    const struct cluster *cluster = facts->cluster;
    struct ranks affected = {0};
    size_t remote = 0;
    for (int rank = 0; rank < (int)cluster->size; rank++) {
        remote += json_text(facts->ranks[rank], "daemon_interface", NULL) != NULL;
        if (json_text(facts->ranks[rank], "daemon_interface", NULL) &&
            json_text(facts->ranks[rank], "loopback_name", NULL))
            ranks_add(&affected, rank);
    }
    struct fault_report report = {
        {FINDING_CONFIG, SEVERITY_WARN, SCOPE_HOST, .cause = "host_name",
         .advice = "Map the name to the host's real address in /etc/hosts."}};
    for (size_t i = 0; cluster->host_count > 1 && affected.count < remote && i < affected.count;
         i++)
        facts_report(facts, affected.at[i], report,
                     "/etc/hosts resolves %s, but the host connects from %s",
                     json_text(facts->ranks[affected.at[i]], "loopback_name", NULL),
                     cluster_host_of(cluster, affected.at[i])->address);
    ranks_free(&affected);
}

void check_network(struct facts *facts)
{
    struct host_calls calls = host_calls_read(facts, false);
    calls.interface_advice = advise_interface(facts);
    for (int rank = 0; rank < (int)facts->cluster->size; rank++)
        check_choice(facts, rank, calls.interface_advice);
    check_duplicate_addresses(&calls);
    check_unreachable_choices(&calls);
    check_subnets(&calls);
    check_routes(&calls);
    check_unreachable_hosts(&calls);
    check_mtu(&calls);
    check_failed_calls(&calls);
    check_own_names(facts);
    host_calls_free(&calls);
}
