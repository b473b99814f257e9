/* Makes a cluster's parts, other than its hosts, from its ranks' wiring and its topology. */
#include <stdlib.h>

#include "proto/model/cluster.h"
#include "proto/model/rails.h"
#include "proto/util/map.h"

/* Takes the name over, and returns the part's index. */
static int add_part(struct cluster *cluster, enum part_kind kind, char *name, int parent)
{
    *ARRAY_PUSH(cluster->parts, cluster->part_count) = (struct part){kind, name, parent};
    return (int)cluster->part_count - 1;
}

/* The same, unless `known` has one of that name. Puts the rank behind it. */
static int join_part(struct cluster *cluster, struct map *known, enum part_kind kind, char *name,
                     int rank)
{
    int *index = map_get_text(known, name);
    if (index) {
        free(name);
    } else {
        index = xcalloc(1, sizeof *index);
        *index = add_part(cluster, kind, name, NO_PART);
        map_put_text(known, name, index);
    }
    ranks_add(&cluster->parts[*index].ranks, rank);
    return *index;
}

static void add_rails_and_gpus(struct cluster *cluster)
{
    rails_assign(cluster);
    for (size_t rail = 0; rail < cluster->rail_count; rail++)
        add_part(cluster, PART_RAIL, xasprintf("%zu", rail), NO_PART);
    for (int rank = 0; rank < (int)cluster->size; rank++) {
        struct cluster_rank *own = &cluster->ranks[rank];
        char *name = xasprintf("%s/gpu%d", own->endpoint.host, own->rail);
        own->gpu = add_part(cluster, PART_GPU, name, own->host);
        ranks_add(&cluster->parts[own->gpu].ranks, rank);
        ranks_add(&cluster->parts[cluster->host_count + (size_t)own->rail].ranks, rank);
    }
}

static void add_nics_and_domains(struct cluster *cluster)
{
    struct map nics = {0}, domains = {0};
    for (int rank = 0; rank < (int)cluster->size; rank++) {
        struct cluster_rank *own = &cluster->ranks[rank];
        own->nic = own->domain = NO_PART;
        if (own->wiring.nic) {
            char *name = xasprintf("%s/%s", own->endpoint.host, own->wiring.nic);
            own->nic = join_part(cluster, &nics, PART_NIC, name, rank);
            cluster->parts[own->nic].parent = own->host;
        }
        if (own->wiring.domain)
            own->domain =
                join_part(cluster, &domains, PART_DOMAIN, xstrdup(own->wiring.domain), rank);
    }
    map_clear(&nics, free);
    map_clear(&domains, free);
}

static void add_switches(struct cluster *cluster)
{
    const struct topology *topology = &cluster->topology;
    int first = (int)cluster->part_count;
    for (size_t i = 0; i < topology->group_count; i++) {
        const struct topology_group *group = &topology->groups[i];
        add_part(cluster, group->block ? PART_DOMAIN : PART_SWITCH, xstrdup(group->name),
                 group->parent == NO_GROUP ? NO_PART : first + group->parent);
    }
    int *leaves = cluster_find_leaves(cluster);
    for (int rank = 0; rank < (int)cluster->size; rank++) {
        struct cluster_rank *own = &cluster->ranks[rank];
        own->leaf = leaves[rank] == NO_GROUP ? NO_PART : first + leaves[rank];
        if (own->leaf != NO_PART && topology->groups[leaves[rank]].block &&
            own->domain == NO_PART && cluster->on_gpus)
            own->domain = own->leaf;
        for (int part = own->leaf; part != NO_PART; part = cluster->parts[part].parent)
            ranks_add(&cluster->parts[part].ranks, rank);
    }
    free(leaves);
}

void cluster_wire(struct cluster *cluster)
{
    while (cluster->part_count > cluster->host_count) {
        struct part *part = &cluster->parts[--cluster->part_count];
        free(part->name);
        ranks_free(&part->ranks);
    }
    add_rails_and_gpus(cluster);
    add_nics_and_domains(cluster);
    add_switches(cluster);
    cluster->rewire = false;
}

void cluster_learn_wiring(struct cluster *cluster, int rank, const struct wiring *wiring)
{
    wiring_free(&cluster->ranks[rank].wiring);
    cluster->ranks[rank].wiring = wiring_copy(wiring);
    cluster->rewire = true;
}
