/* Which connections a rank gets depends on the others in its task. In a ring through whole hosts,
 * most ranks touch no network, and one that only sends may lack GPUDirect by design. So ranks are
 * compared one by one only from tasks in which each was alone on its host, and both sent and
 * received through its own port. Otherwise a host answers with the best that any of its ranks got,
 * and is held against hosts whose GPUs are all wired as its own are. The same goes for the paths
 * between a host's own GPUs. */
#include "daemon/analysis/transports.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/analysis/majority.h"
#include "proto/model/transport.h"

enum {
    NETWORK_SIZE = 48
};

static const char P2P[] = "P2P", SHM[] = "SHM";

enum network_grade {
    GRADE_NONE,
    GRADE_SOCKETS,
    GRADE_STAGED, /* through the host's memory */
    GRADE_GPUDIRECT,
};

struct rank_transport {
    char network[NETWORK_SIZE]; /* "NET/IB/GDRDMA"; empty if it used none */
    bool alone;
    bool inspected; /* the rank itself looked at its ports and settings */
    bool needed;    /* it was not only for our turning NVLink off that it used the network */
    enum rdma_offer offer;
    const char *chosen_by;
    const char *inside; /* the best that it used within its host: P2P, SHM or NULL */
};

static enum network_grade grade_of(const char *network)
{
    if (!*network)
        return GRADE_NONE;
    if (starts_with(network, TRANSPORT_SOCKETS))
        return GRADE_SOCKETS;
    return strstr(network, "/GDRDMA") || streq(network, P2P) ? GRADE_GPUDIRECT : GRADE_STAGED;
}

/* Keeps the best network of a list such as "P2P/CUMEM,NET/IBext_v8/GDRDMA". A plug-in's name
 * changes with its release, and hosts on different releases work together. */
static void keep_best_network(char best[NETWORK_SIZE], const char *list)
{
    for (const char *item = list; *item; item += strspn(item, ",")) {
        char network[NETWORK_SIZE];
        size_t length = strcspn(item, ",");
        snprintf(network, sizeof network, "%.*s", (int)MIN_OF(length, sizeof network), item);
        item += length;
        if (!starts_with(network, "NET/") || grade_of(network) <= grade_of(best))
            continue;
        const char *family = starts_with(network, "NET/IBext")           ? "NET/IBext"
                             : starts_with(network, "NET/AWS Libfabric") ? "NET/Libfabric"
                                                                         : NULL;
        snprintf(best, NETWORK_SIZE, "%s%s", family ? family : network,
                 family && grade_of(network) == GRADE_GPUDIRECT ? "/GDRDMA" : "");
    }
}

static bool we_changed(const struct transport_task *task, const char *variable)
{
    const char *value = json_text(task->env, variable, NULL);
    return value && !streq(value, json_text(task->step_env, variable, NULL));
}

/* Our own experiments and workarounds say nothing of what the user's jobs will get. */
static bool network_is_our_doing(const struct transport_task *task)
{
    static const char *const variables[] = {"NCCL_NET", "NCCL_IB_DISABLE", "NCCL_IB_HCA",
                                            "NCCL_NET_GDR_LEVEL"};
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (we_changed(task, variables[i]))
            return true;
    return false;
}

/* How many of its host's ranks are in the task, itself included. */
static size_t count_on_host(const struct cluster *cluster, const struct ranks *task, int rank)
{
    const struct ranks *host = &cluster_host_of(cluster, rank)->ranks;
    size_t count = 0;
    for (size_t i = 0; i < host->count; i++)
        count += ranks_contain(task, host->at[i]);
    return count;
}

/* With others of its host, a rank also sends through its neighbours' ports. */
static void learn_port(struct cluster *cluster, int rank, bool alone, const char *ports)
{
    bool likely = !cluster->ranks[rank].endpoint.interface && !strchr(ports, ',');
    if (*ports && strlen(ports) < MAX_INTERFACE_LIST && (alone || likely))
        cluster_learn_endpoint(cluster,
                               &(struct endpoint){.rank = rank, .interface = (char *)ports});
}

/* A row of collective_setup only counts the ports that are up, and knows no settings. */
static void learn_alternatives(struct rank_transport *own, const cJSON *env, const cJSON *row)
{
    if (json_get(row, "rdma")) {
        own->inspected = true;
        own->offer = json_choice(row, "rdma", rdma_offer_names, RDMA_NONE);
        int choice = json_choice(row, "chosen_by", transport_choices, -1);
        own->chosen_by = choice < 0 ? NULL : transport_choices[choice];
    } else if (!own->inspected) {
        own->offer = json_int(row, "rdma_up", 0) > 0 ? RDMA_FASTER : RDMA_NONE;
        own->chosen_by = transport_chosen_by(json_text(env, "NCCL_NET", NULL),
                                             json_text(env, "NCCL_IB_DISABLE", NULL));
    }
}

static struct rank_transport *transport_of(struct transport_log *log, int rank)
{
    if (!log->ranks)
        log->ranks = xcalloc(log->cluster->size, sizeof *log->ranks);
    return &log->ranks[rank];
}

static void learn_inside(struct rank_transport *own, const struct transport_task *task,
                         const char *list)
{
    if (strstr(list, P2P))
        own->inside = P2P;
    else if (!own->inside && strstr(list, SHM) && !we_changed(task, "NCCL_P2P_DISABLE"))
        own->inside = SHM;
}

void transport_log_row(struct transport_log *log, const struct transport_task *task, int rank,
                       const cJSON *row)
{
    struct cluster *cluster = log->cluster;
    const char *list = json_text(row, "transport", NULL);
    if (!list || !cluster->on_gpus || network_is_our_doing(task))
        return;
    size_t on_host = count_on_host(cluster, task->ranks, rank);
    bool alone = on_host == 1, whole_host = on_host == cluster_host_of(cluster, rank)->ranks.count;
    bool by_network = strstr(list, "NET/");
    if (by_network)
        learn_port(cluster, rank, alone, json_text(row, "interface", ""));
    if (json_flag(row, "partial") || cluster->ranks[rank].shares_gpu || !(alone || whole_host))
        return;
    struct rank_transport *own = transport_of(log, rank);
    if (!alone)
        learn_inside(own, task, list);
    if (!by_network || on_host == task->ranks->count)
        return;
    if (alone && !own->alone)
        *own = (struct rank_transport){.alone = true, .needed = own->needed, .inside = own->inside};
    own->needed |= !we_changed(task, "NCCL_MNNVL_ENABLE");
    if (alone == own->alone)
        keep_best_network(own->network, list);
    learn_alternatives(own, task->step_env, row);
}

bool transport_log_uses_tcp(const struct transport_log *log, int rank)
{
    return !log->cluster->on_gpus ||
           (log->ranks && grade_of(log->ranks[rank].network) == GRADE_SOCKETS);
}

static void append_class(struct buf *class, const struct cluster_rank *own)
{
    const struct wiring *wiring = &own->wiring;
    buf_printf(class, "%d/%s/%s/%d;", own->rail, wiring->model ? wiring->model : "",
               wiring->nic_model ? wiring->nic_model : "", wiring->nic_distance);
}

static void answer_in_class(struct map *votes, const struct buf *class, int rank,
                            const char *network)
{
    vote_add(map_ensure_text(votes, class->data, sizeof(struct vote)), rank, network);
}

static void answer_for_host(const struct transport_log *log, const struct ranks *ranks,
                            struct map *votes)
{
    struct buf host_class = {0};
    char best[NETWORK_SIZE] = "";
    buf_puts(&host_class, "host ");
    for (const int *rank = ranks->at; rank < ranks->at + ranks->count; rank++) {
        const struct rank_transport *own = &log->ranks[*rank];
        append_class(&host_class, &log->cluster->ranks[*rank]);
        if (!own->chosen_by && !own->alone)
            keep_best_network(best, own->network);
        if (own->chosen_by || !own->alone || !*own->network)
            continue;
        struct buf class = {0};
        append_class(&class, &log->cluster->ranks[*rank]);
        answer_in_class(votes, &class, *rank, own->network);
        buf_free(&class);
    }
    for (size_t i = 0; *best && i < ranks->count; i++)
        answer_in_class(votes, &host_class, ranks->at[i], best);
    buf_free(&host_class);
}

/* Whether GPUs can reach each other depends on the board, so hosts whose wiring is unknown abstain.
 */
static void answer_for_inside(const struct transport_log *log, const struct ranks *ranks,
                              struct map *votes)
{
    struct buf class = {0};
    const char *best = NULL;
    bool known = true;
    for (const int *rank = ranks->at; rank < ranks->at + ranks->count; rank++) {
        const struct wiring *wiring = &log->cluster->ranks[*rank].wiring;
        append_class(&class, &log->cluster->ranks[*rank]);
        buf_printf(&class, "%d/%d/%d;", wiring->nvlink_group, wiring->pci_switch, wiring->socket);
        known &= wiring->slot > 0;
        if (best != P2P && log->ranks[*rank].inside)
            best = log->ranks[*rank].inside;
    }
    for (size_t i = 0; known && best && i < ranks->count; i++)
        answer_in_class(votes, &class, ranks->at[i], best);
    buf_free(&class);
}

/* What the hardware of a class has shown that it can do. */
static const struct answer *best_answer(const struct vote *vote)
{
    const struct answer *best = NULL;
    MAP_FOREACH(entry, &vote->answers) {
        const struct answer *answer = map_value(entry);
        int lead = best ? (int)grade_of(answer->text) - (int)grade_of(best->text) : 1;
        if (lead > 0 || (lead == 0 && answer->hosts > best->hosts))
            best = answer;
    }
    return best;
}

static struct finding *find_cause(const struct findings *findings, const char *cause)
{
    for (size_t i = 0; i < findings->count; i++)
        if (findings->at[i].kind == FINDING_CONFIG && streq(findings->at[i].cause, cause))
            return &findings->at[i];
    return NULL;
}

/* In an earlier step. That finding may have gained evidence since. */
static bool is_reported(const struct findings *findings, const struct finding_draft *draft)
{
    for (const struct finding *old = findings->at; old < findings->at + findings->count; old++)
        if (streq(old->cause, draft->cause) && old->severity >= draft->severity &&
            ranks_contain_all(&old->ranks, draft->ranks))
            return true;
    return false;
}

static const char *advice_for(const char *network)
{
    if (streq(network, SHM))
        return "Compare the hosts' NCCL_P2P_DISABLE and NCCL_P2P_LEVEL, what `nvidia-smi topo -p2p "
               "r` says, and whether each rank can see the other GPUs.";
    if (grade_of(network) == GRADE_SOCKETS)
        return "Check that the job can see libibverbs or its network plug-in and /dev/infiniband "
               "there, that the ports are up, and that NCCL_IB_HCA selects them.";
    if (grade_of(network) == GRADE_STAGED)
        return "Compare the hosts' network plug-ins, their nvidia-peermem module or dma-buf "
               "support, and NCCL_NET_GDR_LEVEL.";
    return "Compare the hosts' network plug-ins, and NCCL_NET_PLUGIN.";
}

/* Those who did better are never accused, however few. Where most hosts are on sockets, the
 * finding about sockets says it. */
static void report_class(struct vote *vote, const char *step, struct findings *findings,
                         struct ranks *odd)
{
    vote_close(vote, findings->cluster);
    const struct answer *best = best_answer(vote);
    MAP_FOREACH(entry, &vote->answers) {
        const struct answer *answer = map_value(entry);
        bool worse = grade_of(answer->text) < grade_of(best->text);
        bool few = answer->hosts < best->hosts || (worse && answer->hosts == best->hosts);
        if (!few && (!worse || grade_of(answer->text) == GRADE_SOCKETS))
            continue;
        const struct finding *earlier = find_cause(findings, CAUSE_ODD_TRANSPORT);
        cJSON *details = json_object();
        json_add_text(details, "transport", answer->text);
        const struct finding_draft draft = {FINDING_CONFIG,
                                            few ? SEVERITY_FAIL : SEVERITY_WARN,
                                            SCOPE_JOB,
                                            &answer->ranks,
                                            .step = earlier ? earlier->step : step,
                                            .cause = CAUSE_ODD_TRANSPORT,
                                            .advice = advice_for(answer->text),
                                            .details = details};
        if (!is_reported(findings, &draft))
            findings_add(
                findings, &draft,
                "NCCL used %s%s, where hosts of the same model and wiring used %s", answer->text,
                grade_of(answer->text) == GRADE_STAGED && worse ? " without GPUDirect" : "",
                best->text);
        cJSON_Delete(details);
        if (!streq(answer->text, SHM))
            ranks_add_all(odd, &answer->ranks);
    }
}

static void report_odd_hosts(const struct transport_log *log, const char *step,
                             struct findings *findings, struct ranks *odd)
{
    struct map votes = {0};
    for (size_t host = 0; host < log->cluster->host_count; host++) {
        answer_for_host(log, &log->cluster->parts[host].ranks, &votes);
        answer_for_inside(log, &log->cluster->parts[host].ranks, &votes);
    }
    MAP_FOREACH(entry, &votes) {
        report_class(map_value(entry), step, findings, odd);
        vote_free(map_value(entry));
    }
    map_clear(&votes, free);
}

struct socket_users {
    struct ranks by_choice, by_offer[RDMA_FASTER + 1], unasked;
    const char *chosen_by;
    bool others_do_better;
    bool needed; /* jobs on these hosts would use them too */
};

static bool is_one_nvlink_domain(const struct cluster *cluster)
{
    int domain = cluster->ranks[0].domain;
    return domain != NO_PART && cluster->parts[domain].ranks.count == cluster->size;
}

static struct socket_users list_socket_users(const struct transport_log *log,
                                             const struct ranks *odd)
{
    struct socket_users users = {.needed = !is_one_nvlink_domain(log->cluster)};
    for (int rank = 0; rank < (int)log->cluster->size; rank++) {
        const struct rank_transport *own = &log->ranks[rank];
        users.others_do_better |= grade_of(own->network) > GRADE_SOCKETS;
        if (grade_of(own->network) != GRADE_SOCKETS || ranks_contain(odd, rank))
            continue;
        users.needed |= own->needed;
        ranks_add(own->chosen_by ? &users.by_choice : &users.unasked, rank);
        if (own->chosen_by)
            users.chosen_by = own->chosen_by;
        else
            ranks_add(&users.by_offer[own->offer], rank);
    }
    return users;
}

static void explain_sockets(struct buf *evidence, const struct cluster *cluster,
                            const struct socket_users *users)
{
    static const char *const reasons[] = {
        [RDMA_NONE] = "there is no RDMA port",
        [RDMA_DOWN] = "no RDMA port is active",
        [RDMA_UNOPENABLE] = "the ranks cannot open an active RDMA port in /dev/infiniband",
        [RDMA_NO_FASTER] = "no RDMA port is faster than the sockets' interface",
        [RDMA_FASTER] = "the ranks could have opened a faster RDMA port",
    };
    const char *separator = ": ";
    buf_puts(evidence, "NCCL sent the data between hosts over sockets");
    for (size_t offer = 0; offer < COUNT_OF(reasons); offer++) {
        if (users->by_offer[offer].count == 0)
            continue;
        buf_printf(evidence, "%s%s on ", separator, reasons[offer]);
        cluster_name_hosts(evidence, cluster, &users->by_offer[offer]);
        separator = "; ";
    }
    if (users->chosen_by) {
        buf_printf(evidence, "%s%s is set on ", separator, users->chosen_by);
        cluster_name_hosts(evidence, cluster, &users->by_choice);
    }
}

static struct finding_draft weigh_sockets(const struct socket_users *users)
{
    struct finding_draft draft = {
        FINDING_CONFIG,  SEVERITY_WARN,          SCOPE_JOB,
        &users->unasked, .cause = CAUSE_SOCKETS, .advice = advice_for(TRANSPORT_SOCKETS)};
    if (users->unasked.count == 0) {
        draft.severity = SEVERITY_NOTE;
        draft.ranks = &users->by_choice;
        draft.advice = "Unset it to test the RDMA network, if there is one.";
    } else if (!users->needed) {
        draft.severity = SEVERITY_NOTE;
        draft.advice = "The test turned NVLink between hosts off to try their NICs. This matters "
                       "only to jobs that reach beyond this NVLink domain.";
    } else if (users->by_offer[RDMA_NONE].count == users->unasked.count) {
        draft.advice = "If jobs use a faster network, give the test its devices and its plug-in, "
                       "such as TCPX's, or the pod's RDMA resource. If sockets are right, say so "
                       "with NCCL_NET=Socket.";
    } else if (users->by_offer[RDMA_FASTER].count == users->unasked.count && !users->chosen_by) {
        draft.severity = SEVERITY_FAIL;
    }
    return draft;
}

/* The run keeps one such finding, the gravest. */
static void report_sockets(const struct socket_users *users, const char *step,
                           struct findings *findings)
{
    const struct cluster *cluster = findings->cluster;
    const struct finding *earlier = find_cause(findings, CAUSE_SOCKETS);
    struct finding_draft draft = weigh_sockets(users);
    if (draft.ranks->count == 0 || (earlier && earlier->severity >= draft.severity))
        return;
    if (earlier)
        findings_remove(findings, (size_t)(earlier - findings->at));
    draft.step = step;
    /* That some hosts sat the step out must not set the others apart. */
    if (!users->others_do_better && cluster_count_hosts(cluster, draft.ranks) < cluster->host_count)
        draft.ranks = NULL;
    struct buf evidence = {0};
    explain_sockets(&evidence, cluster, users);
    findings_add(findings, &draft, "%s", buf_text(&evidence));
    buf_free(&evidence);
}

void transport_log_report(const struct transport_log *log, const char *step,
                          struct findings *findings)
{
    if (!log->ranks)
        return;
    struct ranks odd = {0};
    report_odd_hosts(log, step, findings, &odd);
    struct socket_users users = list_socket_users(log, &odd);
    report_sockets(&users, step, findings);
    for (size_t offer = 0; offer < COUNT_OF(users.by_offer); offer++)
        ranks_free(&users.by_offer[offer]);
    ranks_free(&users.by_choice);
    ranks_free(&users.unasked);
    ranks_free(&odd);
}

void transport_log_free(struct transport_log *log)
{
    free(log->ranks);
}
