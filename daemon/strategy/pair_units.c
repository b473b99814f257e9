#include "daemon/strategy/pair_units.h"

#include <stdlib.h>

#include "daemon/analysis/pair_builds.h"
#include "proto/util/map.h"

/* Takes the text over. */
static int find_likeness(struct map *known, struct buf *text)
{
    int *likeness = map_get_text(known, buf_text(text));
    if (!likeness) {
        likeness = xcalloc(1, sizeof *likeness);
        *likeness = (int)map_count(known);
        map_put_text(known, buf_text(text), likeness);
    }
    buf_free(text);
    return *likeness;
}

/* The leaf of every rank that has one, or NO_PART if there are several. */
static int find_only_leaf(const struct cluster *cluster)
{
    int only = NO_PART;
    for (size_t rank = 0; rank < cluster->size; rank++) {
        int leaf = cluster->ranks[rank].leaf;
        if (leaf != NO_PART && only != NO_PART && leaf != only)
            return NO_PART;
        only = leaf == NO_PART ? only : leaf;
    }
    return only;
}

/* A topology that lacks most hosts is worth less than what the timings show. So is one with a
 * single leaf, as sites write who only want Slurm to have one. */
static void note_leaves(const struct cluster *cluster, struct pair_log *record)
{
    int known = 0, only = find_only_leaf(cluster);
    for (int i = 0; i < record->unit_count; i++)
        known += record->units[i].leaf != NO_PART && record->units[i].leaf != only;
    record->wired = 2 * known > record->unit_count;
}

void pair_units_from_hosts(const struct cluster *cluster, const struct ranks *ranks,
                           struct pair_table *table)
{
    size_t count = 0;
    bool *seen = xcalloc(cluster->host_count, sizeof *seen);
    for (size_t i = 0; i < ranks->count; i++) {
        int host = cluster->ranks[ranks->at[i]].host;
        if (!seen[host])
            cluster_ranks_on(cluster, host, ranks, ARRAY_PUSH(table->units, count));
        seen[host] = true;
    }
    free(seen);

    struct map likenesses = {0};
    pair_log_init(&table->record, (int)count);
    for (size_t i = 0; i < count; i++) {
        const struct ranks *own = &table->units[i];
        int domain = pair_build_shared_domain(cluster, own->at[0]);
        struct buf text = {0};
        pair_build_of_host(&text, cluster, own);
        table->record.units[i].likeness = find_likeness(&likenesses, &text);
        table->record.units[i].leaf = domain == NO_PART ? cluster->ranks[own->at[0]].leaf : domain;
    }
    map_clear(&likenesses, free);
    note_leaves(cluster, &table->record);
}

static void add_ranks(const struct cluster *cluster, const struct ranks *ranks,
                      struct pair_table *table, struct map *likenesses)
{
    bool over_network = cluster_count_hosts(cluster, ranks) > 1;
    table->units = xcalloc(ranks->count, sizeof *table->units);
    pair_log_init(&table->record, (int)ranks->count);
    for (size_t i = 0; i < ranks->count; i++) {
        const struct cluster_rank *rank = &cluster->ranks[ranks->at[i]];
        struct buf text = {0};
        pair_build_of_rank(&text, cluster, ranks->at[i], over_network);
        ranks_add(&table->units[i], ranks->at[i]);
        table->record.units[i].likeness = find_likeness(likenesses, &text);
        table->record.units[i].leaf = over_network ? rank->leaf : NO_PART;
    }
    note_leaves(cluster, &table->record);
}

void pair_units_from_ranks(const struct cluster *cluster, const struct ranks *ranks,
                           struct pair_table *table)
{
    struct map likenesses = {0};
    add_ranks(cluster, ranks, table, &likenesses);
    map_clear(&likenesses, free);
}

/* Ranks that share a NIC would share its speed, so the nearest of them speaks for it. */
static bool speaks_for_nic(const struct participants *participants, int rank)
{
    const struct cluster *cluster = participants->cluster;
    const struct cluster_rank *own = &cluster->ranks[rank];
    for (size_t i = 0; own->nic != NO_PART && i < cluster->parts[own->nic].ranks.count; i++) {
        int sharer = cluster->parts[own->nic].ranks.at[i];
        const struct cluster_rank *other = &cluster->ranks[sharer];
        int order = (int)other->wiring.nic_distance - (int)own->wiring.nic_distance;
        if (participants_has(participants, sharer) && (order ? order < 0 : other->rail < own->rail))
            return false;
    }
    return participants_has(participants, rank);
}

void pair_units_from_rails(const struct participants *participants, struct pair_evidence *evidence)
{
    const struct cluster *cluster = evidence->cluster;
    const struct pair_table *whole = &evidence->whole;
    struct ranks *rails = xcalloc(cluster->rail_count, sizeof *rails);
    for (int i = 0; i < whole->record.unit_count; i++) {
        const struct unit *unit = &whole->record.units[i];
        for (size_t j = 0; unit_active(unit) && unit->last_pass && j < whole->units[i].count; j++) {
            int rank = whole->units[i].at[j];
            if (speaks_for_nic(participants, rank))
                ranks_add(&rails[cluster->ranks[rank].rail], rank);
        }
    }
    struct map likenesses = {0};
    for (size_t rail = 0; rail < cluster->rail_count; rail++) {
        if (rails[rail].count > 1) {
            struct pair_table *table = ARRAY_PUSH(evidence->rails, evidence->rail_count);
            table->rail = (int)rail;
            add_ranks(cluster, &rails[rail], table, &likenesses);
        }
        ranks_free(&rails[rail]);
    }
    map_clear(&likenesses, free);
    free(rails);
}

bool pair_units_share_nvlink(const struct cluster *cluster, const struct pair_table *hosts)
{
    for (int i = 0; i < hosts->record.unit_count; i++)
        if (pair_build_shared_domain(cluster, hosts->units[i].at[0]) != NO_PART)
            return true;
    return false;
}

bool pair_units_have_rails(const struct cluster *cluster, const struct pair_table *hosts)
{
    for (int i = 0; i < hosts->record.unit_count; i++)
        if (hosts->units[i].count > 1)
            return true;
    return pair_units_share_nvlink(cluster, hosts);
}

static enum link_kind link_in_host(const struct wiring *a, const struct wiring *b)
{
    if (a->nvlink_group && a->nvlink_group == b->nvlink_group)
        return LINK_NVLINK;
    if (a->pci_switch && a->pci_switch == b->pci_switch)
        return LINK_PCI_SWITCH;
    return a->socket != b->socket ? LINK_SOCKETS : a->socket ? LINK_HOST_BRIDGE : LINK_INSIDE;
}

enum link_kind pair_units_link(const struct cluster *cluster, const struct pair_table *table, int a,
                               int b)
{
    const struct cluster_rank *one = &cluster->ranks[table->units[a].at[0]],
                              *other = &cluster->ranks[table->units[b].at[0]];
    const struct unit *units = table->record.units;
    if (one->host == other->host)
        return link_in_host(&one->wiring, &other->wiring);
    bool crosses = units[a].leaf != units[b].leaf || units[a].leaf == NO_PART;
    return table->record.wired && crosses ? LINK_UPLINKS : LINK_INSIDE;
}
