/* Machines that pass for one: to us, because their workers have one name, or to NCCL, which goes by
 * NCCL_HOSTID or else by the hostname and the boot id. NCCL joins the ranks of one host through
 * shared memory, which two machines do not have. */
#include <stdlib.h>

#include "daemon/rules/preflight/facts.h"

static bool agree(const struct facts *facts, int a, int b, const char *column)
{
    return streq(facts_text(facts, a, column), facts_text(facts, b, column));
}

/* Namespaces of one kernel have different numbers. Clones of a running machine have the same. */
static bool share_kernel(const struct facts *facts, int a, int b)
{
    return facts_same_stack(facts, a, b) ||
           (*facts_text(facts, a, "boot_id") && agree(facts, a, b, "boot_id") &&
            !agree(facts, a, b, "network_namespace"));
}

static void describe_machine(struct buf *out, const struct facts *facts, int rank)
{
    buf_printf(out, "rank %d on %s has the address %s, the hostname %s and the boot id %s", rank,
               cluster_host_of(facts->cluster, rank)->name, facts_text(facts, rank, "address"),
               facts_text(facts, rank, "kernel_hostname"), facts_text(facts, rank, "boot_id"));
}

static void report_pair(struct facts *facts, struct fault_report report, const char *claim, int a,
                        int b)
{
    struct buf both = {0};
    describe_machine(&both, facts, a);
    buf_puts(&both, "; ");
    describe_machine(&both, facts, b);
    facts_report(facts, -1, report, "%s: %s", claim, both.data);
    buf_free(&both);
}

/* One of the ranks that is not `alike` the first, or -1. */
static int find_unlike_rank(const struct facts *facts, const struct ranks *ranks,
                            bool (*alike)(const struct facts *facts, int a, int b))
{
    for (size_t i = 1; i < ranks->count; i++)
        if (facts->ranks[ranks->at[0]] && facts->ranks[ranks->at[i]] &&
            !alike(facts, ranks->at[0], ranks->at[i]))
            return ranks->at[i];
    return -1;
}

static bool are_containers_of_one_machine(const struct facts *facts, int a, int b)
{
    return facts_same_stack(facts, a, b) ||
           (share_kernel(facts, a, b) && !agree(facts, a, b, "kernel_hostname"));
}

/* Containers that are given one NCCL_HOSTID and one name are meant to be one host. */
static bool are_meant_as_one(const struct facts *facts, int a, int b)
{
    return facts_same_stack(facts, a, b) ||
           streq(facts_setting(facts, a, "NCCL_HOSTID"), facts_setting(facts, b, "NCCL_HOSTID"));
}

static void check_name(struct facts *facts, const struct part *host)
{
    struct fault_report report = {
        {FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB, &host->ranks, .cause = "shared_name",
         .advice =
             "Give each machine a hostname of its own, and each machine's workers a --name of "
             "their own. Until then, what is found of one cannot be told from the other."},
        .set_aside = true};
    char *claim = NULL;
    int other = find_unlike_rank(facts, &host->ranks, are_containers_of_one_machine);
    if (other >= 0) {
        claim = xasprintf("two or more machines share the name %s", host->name);
    } else if ((other = find_unlike_rank(facts, &host->ranks, are_meant_as_one)) >= 0) {
        claim =
            xasprintf("containers share the name %s, and are separate hosts to NCCL", host->name);
        report.draft.severity = SEVERITY_WARN;
        report.set_aside = false;
    }
    if (claim)
        report_pair(facts, report, claim, host->ranks.at[0], other);
    free(claim);
}

static void check_host_hash(struct facts *facts, const struct answer *sharers)
{
    const struct ranks *ranks = &sharers->ranks;
    bool given = facts_setting(facts, ranks->at[0], "NCCL_HOSTID") != NULL;
    int other = find_unlike_rank(facts, ranks, given ? facts_same_stack : share_kernel);
    if (other < 0 || cluster_count_hosts(facts->cluster, ranks) < 2)
        return;
    char *claim =
        xasprintf("NCCL takes different machines for one, because they share %s", sharers->text);
    report_pair(
        facts,
        (struct fault_report){
            {FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB, ranks, .cause = "host_id",
             .advice = given ? "Unset NCCL_HOSTID, or give each machine its own."
                             : "Give each machine a hostname of its own, or reboot the clones."},
            .set_aside = facts->on_gpus},
        claim, ranks->at[0], other);
    free(claim);
}

void check_identities(struct facts *facts)
{
    struct vote hashes = {0};
    for (size_t host = 0; host < facts->cluster->host_count; host++)
        check_name(facts, &facts->cluster->parts[host]);
    for (int rank = 0; rank < (int)facts->cluster->size; rank++) {
        const char *given = facts_setting(facts, rank, "NCCL_HOSTID");
        char *hashed = given ? xasprintf("NCCL_HOSTID=%s", given)
                             : xasprintf("the hostname %s and the boot id %s",
                                         facts_text(facts, rank, "kernel_hostname"),
                                         facts_text(facts, rank, "boot_id"));
        if (facts->ranks[rank])
            vote_add(&hashes, rank, hashed);
        free(hashed);
    }
    MAP_FOREACH(entry, &hashes.answers)
        check_host_hash(facts, map_value(entry));
    vote_free(&hashes);
}
