/* Leaves are the switches with adapters, but storage and management hosts also hang from spines and
 * cores. So switches are taken in order of their adapters, most first, and one is no leaf if
 * - it is cabled to a leaf, which makes it a spine; or
 * - it has few adapters and joins pods, which makes it a core. A pod is a set of spines that share
 *   leaves.
 * A switch without adapters whose cables all go to one pod is a leaf whose hosts are off. Every
 * other switch's tier is its distance from the nearest leaf. */
#include "proto/plan/topology/infiniband.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/plan/ranks.h"

enum {
    UNREACHED = -1
};

/* What a host calls itself before it is given a name. */
static const char *const default_host_names[] = {"localhost", "localhost.localdomain", "ubuntu",
                                                 NULL};

struct ib_switch {
    const struct ib_node *node;
    char *name;
    struct ranks neighbours; /* switches */
    int adapters;
    int tier;
    int pod;  /* of a spine: itself, or another spine of its pod */
    int leaf; /* the graph's node for its adapters */
    int own;  /* and for itself */
};

struct ib_tiers {
    struct ib_switch *at;     /* indexed like the subnet's nodes */
    struct ib_switch **order; /* those that are switches */
    size_t count;
};

/* "MF0;leaf3:MQM9700/U1" is leaf3, and the line card "MF0;core1:MCS8500/L02/U1" is core1-L02. */
static char *name_in_description(const char *description)
{
    char name[64], card[16];
    int end = 0;
    if (sscanf(description, "MF0;%63[^:]:%*[^/]/%15[^/]/U%n", name, card, &end) == 2 && end > 0)
        return xasprintf("%s-%s", name, card);
    return xstrdup(sscanf(description, "MF0;%63[^:]", name) == 1 ? name : description);
}

static void name_by_guid(struct ib_switch *own)
{
    free(own->name);
    own->name = xasprintf("S-%016" PRIx64, own->node->guid);
}

/* Unmanaged switches all describe themselves alike. */
static void name_switches(const struct ib_tiers *tiers)
{
    struct map names = {0};
    for (size_t i = 0; i < tiers->count; i++) {
        struct ib_switch *own = tiers->order[i];
        struct error ignored;
        own->name = name_in_description(own->node->description);
        struct ib_switch *namesake = map_put_text(&names, own->name, own);
        if (namesake)
            name_by_guid(namesake);
        if (namesake || hostlist_check_name(own->name, &ignored) < 0)
            name_by_guid(own);
    }
    map_clear(&names, NULL);
}

static struct ib_tiers collect_switches(const struct ib_subnet *subnet)
{
    struct ib_tiers tiers = {.at = xcalloc(subnet->node_count, sizeof *tiers.at)};
    for (int i = 0; i < (int)subnet->node_count; i++) {
        tiers.at[i] = (struct ib_switch){&subnet->nodes[i], .tier = UNREACHED, .pod = i};
        if (subnet->nodes[i].is_switch)
            *ARRAY_PUSH(tiers.order, tiers.count) = &tiers.at[i];
    }
    for (size_t i = 0; i < subnet->cable_count; i++) {
        int a = subnet->cables[i].ends[0], b = subnet->cables[i].ends[1];
        if (!subnet->nodes[b].is_switch) {
            tiers.at[a].adapters++;
        } else if (a != b) {
            ranks_add(&tiers.at[a].neighbours, b);
            ranks_add(&tiers.at[b].neighbours, a);
        }
    }
    name_switches(&tiers);
    return tiers;
}

static int by_name(const void *left, const void *right)
{
    return text_compare_natural((*(struct ib_switch *const *)left)->name,
                                (*(struct ib_switch *const *)right)->name);
}

static int by_adapters(const void *left, const void *right)
{
    int more = (*(struct ib_switch *const *)right)->adapters -
               (*(struct ib_switch *const *)left)->adapters;
    return more ? more : by_name(left, right);
}

static void sort_switches(const struct ib_tiers *tiers, int (*compare)(const void *, const void *))
{
    if (tiers->count > 1)
        qsort((void *)tiers->order, tiers->count, sizeof(struct ib_switch *), compare);
}

static int pod_of(struct ib_switch *all, int spine)
{
    while (all[spine].pod != spine)
        spine = all[spine].pod = all[all[spine].pod].pod;
    return spine;
}

/* The pods that it is cabled to: 0, 1, or 2 for more. */
static int count_pods(struct ib_switch *all, const struct ib_switch *own)
{
    int pod = UNREACHED;
    for (size_t i = 0; i < own->neighbours.count; i++) {
        int other = own->neighbours.at[i];
        if (all[other].tier != 1)
            continue;
        if (pod != UNREACHED && pod != pod_of(all, other))
            return 2;
        pod = pod_of(all, other);
    }
    return pod != UNREACHED;
}

static bool has_only_spines(const struct ib_switch *all, const struct ib_switch *own)
{
    for (size_t i = 0; i < own->neighbours.count; i++)
        if (all[own->neighbours.at[i]].tier != 1)
            return false;
    return true;
}

static void make_leaf(struct ib_switch *all, struct ib_switch *own)
{
    own->tier = 0;
    for (size_t i = 0; i < own->neighbours.count; i++) {
        int spine = own->neighbours.at[i], pod = pod_of(all, own->neighbours.at[0]);
        all[spine].tier = 1;
        all[pod_of(all, spine)].pod = pod;
    }
}

static void find_leaves(const struct ib_tiers *tiers)
{
    sort_switches(tiers, by_adapters);
    for (size_t i = 0; i < tiers->count; i++) {
        struct ib_switch *own = tiers->order[i];
        if (own->tier != UNREACHED)
            continue;
        int pods = count_pods(tiers->at, own);
        bool few = own->adapters * 2 < tiers->order[0]->adapters;
        if (own->adapters > 0 ? !(few && pods > 1) : pods == 1 && has_only_spines(tiers->at, own))
            make_leaf(tiers->at, own);
    }
}

static void find_upper_tiers(const struct ib_tiers *tiers)
{
    for (int tier = 1; tier < TOPOLOGY_MAX_TIERS; tier++) {
        for (size_t i = 0; i < tiers->count; i++) {
            const struct ib_switch *own = tiers->order[i];
            for (size_t j = 0; own->tier == tier && j < own->neighbours.count; j++)
                if (tiers->at[own->neighbours.at[j]].tier == UNREACHED)
                    tiers->at[own->neighbours.at[j]].tier = tier + 1;
        }
    }
}

static int add_switch(struct graph *graph, struct ib_switch *own, struct error *err)
{
    own->leaf = own->own = graph_node(graph, own->name, GRAPH_SWITCH, err);
    if (own->own >= 0 && own->tier > 0 && own->adapters > 0) {
        char *name = xasprintf("%s/ports", own->name);
        own->leaf = graph_node(graph, name, GRAPH_PORTS, err);
        graph_link(graph, (struct graph_link){own->leaf, own->own});
        free(name);
    }
    return MIN_OF(own->leaf, 0);
}

static int add_adapter(struct graph *graph, const struct ib_node *adapter, int leaf,
                       struct error *err)
{
    char guid[17], host[HOST_NAME_SIZE], device[64], more[2];
    struct error ignored;
    snprintf(guid, sizeof guid, "%016" PRIx64, adapter->guid);
    int words = sscanf(adapter->description, "%255s %63s %1s", host, device, more);
    bool has_host = (words == 1 || words == 2) && hostlist_check_name(host, &ignored) == 0 &&
                    name_index(default_host_names, host) < 0;
    bool has_device = has_host && words == 2 && hostlist_check_name(device, &ignored) == 0;
    return graph_add_port(
        graph,
        (struct topology_port){has_host ? host : NULL, has_device ? device : NULL, guid, leaf},
        err);
}

/* A cable within a tier joins nothing that a tree could show. */
static int add_cable(struct graph *graph, const struct ib_switch *a, const struct ib_switch *b,
                     struct error *err)
{
    if (!b->node->is_switch)
        return add_adapter(graph, b->node, a->leaf, err);
    if (a->tier != b->tier) {
        const struct ib_switch *lower = a->tier < b->tier ? a : b, *upper = lower == a ? b : a;
        graph_link(graph, (struct graph_link){lower->own, upper->own, 1});
    }
    return 0;
}

int ib_subnet_to_graph(const struct ib_subnet *subnet, struct graph *graph, struct error *err)
{
    struct ib_tiers tiers = collect_switches(subnet);
    find_leaves(&tiers);
    find_upper_tiers(&tiers);
    sort_switches(&tiers, by_name);
    int status = 0;
    for (size_t i = 0; status == 0 && i < tiers.count; i++)
        status = add_switch(graph, tiers.order[i], err);
    for (size_t i = 0; status == 0 && i < subnet->cable_count; i++) {
        const int *ends = subnet->cables[i].ends;
        status = add_cable(graph, &tiers.at[ends[0]], &tiers.at[ends[1]], err);
    }
    for (size_t i = 0; i < tiers.count; i++) {
        free(tiers.order[i]->name);
        ranks_free(&tiers.order[i]->neighbours);
    }
    free((void *)tiers.order);
    free(tiers.at);
    return status;
}
