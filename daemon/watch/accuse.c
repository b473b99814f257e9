#include "daemon/watch/accuse.h"

#include <inttypes.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"

enum {
    NAME_SHOWN = 8,
    LONGEST_RANK_LIST = 60,
};

void accuse_numbers(const struct roster *roster, const struct ranks *positions,
                    struct ranks *numbers)
{
    for (size_t i = 0; i < positions->count; i++)
        ranks_add(numbers, roster->ranks[positions->at[i]]->number);
}

/* A data-parallel group has every 128th rank, which is no list to read. */
static void name_numbers(struct buf *out, const struct roster *roster,
                         const struct ranks *positions)
{
    struct ranks numbers = {0};
    struct buf list = {0};
    accuse_numbers(roster, positions, &numbers);
    ranks_name(&list, &numbers);
    if (list.length <= LONGEST_RANK_LIST)
        buf_puts(out, buf_text(&list));
    else
        buf_printf(out, "%zu ranks (%d, %d, ... %d)", numbers.count, numbers.at[0], numbers.at[1],
                   numbers.at[numbers.count - 1]);
    buf_free(&list);
    ranks_free(&numbers);
}

void accuse_name(struct buf *out, const struct roster *roster, const struct ranks *positions)
{
    struct map seen = {0};
    struct strings hosts = {0};
    struct buf list = {0};
    for (size_t i = 0; i < positions->count; i++) {
        char *host = roster->ranks[positions->at[i]]->part->host;
        if (!map_put_text(&seen, host, host))
            strings_add(&hosts, host);
    }
    strings_sort(&hosts);
    hostlist_format(&list, &hosts);
    name_numbers(out, roster, positions);
    if (hosts.count == 1 || list.length <= LONGEST_RANK_LIST)
        buf_printf(out, " on %s", buf_text(&list));
    else
        buf_printf(out, " on %zu hosts", hosts.count);
    buf_free(&list);
    strings_free(&hosts);
    map_clear(&seen, NULL);
}

void accuse_name_communicator(struct buf *out, const struct roster *roster, const char *name)
{
    const struct job_communicator *communicator = map_get_text(&roster->communicators, name);
    struct ranks positions = {0};
    buf_printf(out, "communicator %.*s", NAME_SHOWN, name);
    if (communicator)
        job_communicator_positions(communicator, &positions);
    if (positions.count > 0) {
        buf_puts(out, " (");
        name_numbers(out, roster, &positions);
        buf_puts(out, (size_t)communicator->size > positions.count ? ", and others)" : ")");
    }
    ranks_free(&positions);
}

const struct cluster *accuse_cluster(struct roster *roster)
{
    struct cluster *cluster = &roster->cluster;
    if (cluster->size > 0)
        return cluster;
    for (size_t i = 0; i < roster->size; i++) {
        struct job_rank *rank = roster->ranks[i];
        cluster_add_rank(cluster, rank->part->host, false);
        cluster_learn_endpoint(
            cluster,
            &(struct endpoint){.rank = (int)i, .uuid = rank->seen.uuid, .pci = rank->seen.pci});
    }
    cluster->on_gpus = true;
    if (roster->topology)
        cluster->topology = topology_copy(roster->topology);
    cluster_finish(cluster);
    return cluster;
}

static void renumber(const struct roster *roster, struct ranks *ranks)
{
    for (size_t i = 0; i < ranks->count; i++)
        ranks->at[i] = roster->ranks[ranks->at[i]]->number;
}

struct finding *accuse(struct roster *roster, struct findings *list, struct finding_draft draft,
                       struct buf *evidence)
{
    struct findings made = {accuse_cluster(roster)};
    draft.step = WATCH_STEP;
    findings_add(&made, &draft, "%s", buf_text(evidence));
    findings_append(list, &made);
    findings_free(&made);
    buf_free(evidence);

    struct finding *finding = &list->at[list->count - 1];
    renumber(roster, &finding->ranks);
    renumber(roster, &finding->waiting);
    for (size_t i = 0; i < finding->endpoint_count; i++)
        finding->endpoints[i].rank = finding->ranks.at[i];
    return finding;
}

const struct xid *accuse_fatal_xid(const struct job_rank *rank)
{
    const struct job_report *report = &rank->part->report;
    char address[GPU_ADDRESS_SIZE];
    if (report->xid_count == 0 || !gpu_address_parse(rank->seen.pci, address))
        return NULL;
    for (const struct xid *xid = report->xids; xid < report->xids + report->xid_count; xid++)
        if (!xid->before_run && streq(xid->pci, address) && xid_spec_of(xid)->class >= XID_FAILURE)
            return xid;
    return NULL;
}

static void add_detail(struct finding *finding, const char *key, const char *text)
{
    if (!text || !*text)
        return;
    if (!finding->details)
        finding->details = json_object();
    json_add_text(finding->details, key, text);
}

void accuse_attach_host(struct finding *finding, const struct job_part *part)
{
    const struct job_report *report = &part->report;
    struct buf xids = {0}, counters = {0};
    for (const struct xid *xid = report->xids; xid < report->xids + report->xid_count; xid++)
        if (!xid->before_run)
            buf_printf(&xids, "%sXid %d (%s) on GPU %s", xids.length ? "; " : "", xid->number,
                       xid_spec_of(xid)->meaning, xid->pci);
    for (size_t i = 0; i < report->counter_count; i++)
        buf_printf(&counters, "%s%s of %s rose by %" PRId64, i ? "; " : "",
                   report->counters[i].counter, report->counters[i].port,
                   report->counters[i].count);

    add_detail(finding, "xids", buf_text(&xids));
    add_detail(finding, "counters", buf_text(&counters));

    buf_free(&xids);
    buf_free(&counters);
}

void accuse_attach(struct finding *finding, const struct job_rank *rank)
{
    char *process =
        rank->seen.process ? xasprintf("process %d %s", rank->seen.pid, rank->seen.process) : NULL;
    add_detail(finding, "process", process);
    add_detail(finding, "stack", rank->seen.stack);
    accuse_attach_host(finding, rank->part);
    free(process);
}
