/* Whether NCCL's settings suit the RDMA ports that the hosts have. */
#include <stdlib.h>

#include "daemon/rules/preflight/facts.h"

enum {
    /* Storage ports are often a quarter as fast as the others, and NCCL prefers those by itself. */
    ODD_RATE_RATIO = 4
};

static void list_ports(struct buf *out, const cJSON *ports)
{
    const cJSON *port;
    cJSON_ArrayForEach(port, ports)
        buf_printf(out, "%s%s", out->length ? ", " : "", json_text(port, "port", "?"));
}

static bool selects_nothing(const struct facts *facts, int rank)
{
    return facts_setting(facts, rank, "NCCL_IB_HCA") &&
           streq(json_text(facts->ranks[rank], "rdma_selected", NULL), "");
}

/* NCCL then falls back to sockets, which cannot talk to a peer's RDMA port. Where no host has a
 * device, the setting is only left over from another cluster. */
static void check_selection(struct facts *facts)
{
    const struct cluster *cluster = facts->cluster;
    bool some_use_rdma = false, some_have_ports = false;
    for (int rank = 0; rank < (int)cluster->size; rank++) {
        some_use_rdma |= json_flag(facts->ranks[rank], "rdma_up");
        some_have_ports |= json_flag(facts->ranks[rank], "rdma_ports");
    }
    for (int rank = 0; rank < (int)cluster->size; rank++) {
        const cJSON *ports = facts->ports[cluster->ranks[rank].host];
        if (!selects_nothing(facts, rank) || (!ports && some_have_ports))
            continue;
        bool fatal = some_use_rdma || streq(facts_setting(facts, rank, "NCCL_NET"), "IB");
        struct buf devices = {0};
        list_ports(&devices, ports);
        facts_report(facts, rank,
                     (struct fault_report){
                         {FINDING_CONFIG,
                          fatal   ? SEVERITY_FAIL
                          : ports ? SEVERITY_WARN
                                  : SEVERITY_NOTE,
                          SCOPE_JOB, .cause = CAUSE_IB_HCA,
                          .advice = "Name the host's own devices in NCCL_IB_HCA, or unset it."},
                         .set_aside = fatal && facts->on_gpus},
                     "NCCL_IB_HCA=%s matches no device, so NCCL cannot use RDMA%s; the host has %s",
                     facts_setting(facts, rank, "NCCL_IB_HCA"),
                     some_use_rdma ? " as the others do" : "", ports ? devices.data : "none");
        buf_free(&devices);
    }
}

static void describe_port(struct buf *out, const cJSON *port)
{
    buf_printf(out, "%s at %g Gb/s", json_text(port, "link_layer", "?"),
               json_number(port, "rate", 0));
}

static bool is_odd(const cJSON *port, const cJSON *usual)
{
    return !streq(json_text(port, "link_layer", ""), json_text(usual, "link_layer", "")) ||
           json_number(port, "rate", 0) * ODD_RATE_RATIO < json_number(usual, "rate", 0);
}

/* NCCL gives a GPU its nearest ports, and of those the fastest. A slower one that is as near, as in
 * a virtual machine that hides its switches, is safe only if each GPU can have one of the others.
 */
static bool keeps_to_usual_ports(const struct facts *facts, int rank, const cJSON *usual)
{
    const struct cluster_rank *own = &facts->cluster->ranks[rank];
    const cJSON *port;
    bool has_usual = false, near_slower = false;
    int usual_count = 0;
    cJSON_ArrayForEach(port, facts->ports[own->host]) {
        if (!facts_lists(facts, rank, "rdma_selected", json_text(port, "port", "?")) ||
            !json_flag(port, "up"))
            continue;
        bool near = facts_port_is_near(facts, rank, port);
        if (!is_odd(port, usual)) {
            usual_count++;
            has_usual |= near;
        } else if (near && json_number(port, "rate", 0) >= json_number(usual, "rate", 0)) {
            return false;
        } else {
            near_slower |= near;
        }
    }
    return has_usual && (!near_slower || usual_count >= own->wiring.slot_count);
}

static bool all_keep_to_usual_ports(const struct facts *facts, size_t host, const cJSON *usual)
{
    const struct ranks *ranks = &facts->cluster->parts[host].ranks;
    for (size_t i = 0; i < ranks->count; i++)
        if (!keeps_to_usual_ports(facts, ranks->at[i], usual))
            return false;
    return true;
}

/* NCCL takes every port that is up, and refuses to connect InfiniBand to RoCE. */
static void check_odd_ports(struct facts *facts, size_t host, const cJSON *usual)
{
    struct buf odd = {0}, others = {0};
    const cJSON *port;
    cJSON_ArrayForEach(port, facts->ports[host]) {
        if (!facts_port_in_use(facts, host, port))
            continue;
        if (!is_odd(port, usual)) {
            buf_printf(&others, "%s%s", others.length ? "," : "", json_text(port, "port", "?"));
        } else if (!ranks_contain(&facts->degraded_hosts, (int)host)) {
            buf_printf(&odd, "%s%s is ", odd.length ? ", " : "", json_text(port, "port", "?"));
            describe_port(&odd, port);
        }
    }
    if (odd.length) {
        bool unused = all_keep_to_usual_ports(facts, host, usual);
        char *advice = xasprintf("NCCL_IB_HCA==%s keeps NCCL to the others.", buf_text(&others));
        buf_puts(&odd, ", beside ");
        describe_port(&odd, usual);
        facts_report(
            facts, -1,
            (struct fault_report){{FINDING_CONFIG, unused ? SEVERITY_NOTE : SEVERITY_WARN,
                                   SCOPE_JOB, &facts->cluster->parts[host].ranks,
                                   .cause = "odd_port", .advice = advice}},
            "%s: %s",
            unused
                ? "NCCL is allowed mixed ports, but every GPU has a nearer or faster one"
                : "NCCL may use ports of different kinds, and then be slow or fail to connect them",
            odd.data);
        free(advice);
    }
    buf_free(&odd);
    buf_free(&others);
}

/* Whether ports that have been reported as down may be why `usual` is of its layer. */
static bool has_lost_a_layer(const struct facts *facts, size_t host, const cJSON *usual)
{
    const cJSON *port;
    if (!usual || !ranks_contain(&facts->degraded_hosts, (int)host))
        return false;
    cJSON_ArrayForEach(port, facts->ports[host])
        if (!json_flag(port, "up") && facts_port_is_roce(port) != facts_port_is_roce(usual))
            return true;
    return false;
}

/* Such a host needs no second finding, but cannot work with the others. */
static void set_aside_lost_layers(struct facts *facts, const struct answer *majority)
{
    for (size_t i = 0; majority && facts->on_gpus && i < facts->degraded_hosts.count; i++) {
        size_t host = (size_t)facts->degraded_hosts.at[i];
        const cJSON *usual = facts_main_port(facts, host);
        if (usual && !streq(json_text(usual, "link_layer", ""), majority->text))
            ranks_add_all(&facts->unfit, &facts->cluster->parts[host].ranks);
    }
}

static void check_link_layers(struct facts *facts)
{
    struct vote layers = {0};
    for (size_t host = 0; host < facts->cluster->host_count; host++) {
        const struct ranks *ranks = &facts->cluster->parts[host].ranks;
        const cJSON *usual = facts_main_port(facts, host);
        const char *layer = json_text(usual, "link_layer", "");
        if (usual)
            check_odd_ports(facts, host, usual);
        if (has_lost_a_layer(facts, host, usual))
            continue;
        for (size_t i = 0; *layer && i < ranks->count; i++)
            vote_add(&layers, ranks->at[i], layer);
    }
    facts_report_dissent(facts, &layers, "the link layer of the RDMA ports",
                         (struct fault_report){
                             {FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB, .cause = "link_layer",
                              .advice = "NCCL cannot connect InfiniBand to RoCE. Choose ports of "
                                        "one kind with NCCL_IB_HCA, or change the adapters' mode."},
                             .set_aside = facts->on_gpus});
    set_aside_lost_layers(facts, vote_close(&layers, facts->cluster));
    vote_free(&layers);
}

/* Where only slower ports lack the entry, NCCL may never choose them. Without an index, a
 * port that was not opened may belong to another container. */
static void report_empty_gid(struct facts *facts, int rank, const char *index)
{
    const cJSON *row = facts->ranks[rank];
    bool fatal = streq(facts_text(facts, rank, "gid_kind"), "empty") &&
                 (index || json_flag(row, "rdma_openable"));
    struct buf advice = {0};
    if (index)
        buf_puts(&advice,
                 "Unset NCCL_IB_GID_INDEX: the tables may differ between hosts, and from 2.21 "
                 "NCCL chooses by itself. ");
    if (index && json_get(row, "gid_best"))
        buf_printf(&advice, "Here it would take entry %d.", json_int(row, "gid_best", 0));
    else
        buf_puts(&advice, "Give each port's interface an address, where the job can see it.");
    facts_report(facts, rank,
                 (struct fault_report){{FINDING_CONFIG, fatal ? SEVERITY_FAIL : SEVERITY_WARN,
                                        SCOPE_JOB, .cause = "gid", .advice = advice.data},
                                       .set_aside = fatal && facts->on_gpus},
                 "%s%s%s of the GID table is empty on %s", index ? "NCCL_IB_GID_INDEX=" : "",
                 index ? index : "", index ? ", and that entry" : "every entry",
                 facts_text(facts, rank, "gid_empty"));
    buf_free(&advice);
}

/* RoCE v1 cannot talk to v2, nor IPv4 to IPv6. */
static void check_gids(struct facts *facts)
{
    struct vote kinds = {0};
    bool chosen = false;
    for (int rank = 0; rank < (int)facts->cluster->size; rank++) {
        const char *index = facts_setting(facts, rank, "NCCL_IB_GID_INDEX");
        const char *kind = json_text(facts->ranks[rank], "gid_kind", NULL);
        chosen |= index != NULL;
        if (*facts_text(facts, rank, "gid_empty"))
            report_empty_gid(facts, rank, index);
        if (!streq(kind, "empty"))
            vote_add(&kinds, rank, kind);
    }
    facts_report_dissent(
        facts, &kinds, chosen ? "the GID entry that NCCL_IB_GID_INDEX names" : "the best GID entry",
        (struct fault_report){
            {FINDING_CONFIG, chosen ? SEVERITY_FAIL : SEVERITY_WARN, SCOPE_JOB, .cause = "gid",
             .advice = "Both ends need one version of RoCE and one family. Give the ports' "
                       "interfaces addresses of one kind, and leave NCCL_IB_GID_INDEX unset."},
            .set_aside = chosen && facts->on_gpus});
    vote_free(&kinds);
}

/* Where few hosts have it or none, dma-buf has taken its place. */
static void check_peer_memory(struct facts *facts)
{
    struct ranks with = {0}, without = {0};
    for (int rank = 0; rank < (int)facts->cluster->size; rank++)
        if (json_get(facts->ranks[rank], "peer_memory"))
            ranks_add(json_flag(facts->ranks[rank], "peer_memory") ? &with : &without, rank);
    size_t hosts_with = cluster_count_hosts(facts->cluster, &with);
    if (without.count && hosts_with >= cluster_count_hosts(facts->cluster, &without))
        facts_report(facts, -1,
                     (struct fault_report){{FINDING_CONFIG, SEVERITY_WARN, SCOPE_HOST, &without,
                                            .cause = CAUSE_PEER_MEMORY,
                                            .advice = "Run modprobe nvidia-peermem there, and load "
                                                      "it at boot."}},
                     "the peer-memory module (nvidia_peermem) is not loaded, as it is on %zu other "
                     "host%s; without it or dma-buf there is no GPUDirect RDMA",
                     hosts_with, hosts_with == 1 ? "" : "s");
    ranks_free(&with);
    ranks_free(&without);
}

void check_rdma_settings(struct facts *facts)
{
    if (facts->cluster->host_count < 2)
        return;
    check_selection(facts);
    check_link_layers(facts);
    check_gids(facts);
    check_peer_memory(facts);
}
