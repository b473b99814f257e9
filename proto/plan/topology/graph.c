/* A switch's tier is one more than its highest child's. From the leaves up, each tier's switches
 * are merged wherever two are above one group, so that every group ends with at most one parent. A
 * link that skips a tier counts as coming from the top of its child's tree so far. */
#include "proto/plan/topology/graph.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"

enum {
    MOST_NAMES_READ = 1 << 20,
    LONGEST_FOLDED_NAME = 120,
};

static int *boxed(int number)
{
    int *box = xcalloc(1, sizeof *box);
    *box = number;
    return box;
}

static int find_or_add(struct graph *graph, const char *name, struct error *err)
{
    const int *known = map_get_text(&graph->by_name, name);
    if (known)
        return *known;
    if (graph->node_count == TOPOLOGY_MAX_SWITCHES)
        return error_set(err, "more than %d switches or blocks", TOPOLOGY_MAX_SWITCHES);
    int index = (int)graph->node_count;
    *ARRAY_PUSH(graph->nodes, graph->node_count) =
        (struct graph_node){.name = xstrdup(name), .merged_into = index, .parent = NO_GROUP};
    map_put_text(&graph->by_name, name, boxed(index));
    return index;
}

int graph_node(struct graph *graph, const char *name, enum graph_kind kind, struct error *err)
{
    int index = find_or_add(graph, name, err);
    if (index >= 0) {
        graph->nodes[index].kind = kind;
        graph->nodes[index].defined = true;
    }
    return index;
}

int graph_expand(struct graph *graph, const char *list, struct strings *names, struct error *err)
{
    static const char separators[] = ", \t\n";
    size_t before = names->count;
    int status = 0;
    while (status == 0 && *(list += strspn(list, separators))) {
        char *pattern = xstrndup(list, hostlist_span(list, separators));
        status = hostlist_expand(pattern, names, err);
        list += strlen(pattern);
        free(pattern);
    }
    graph->names_read += names->count - before;
    if (status == 0 && graph->names_read > MOST_NAMES_READ)
        return error_set(err, "more than %d names, with their repeats", MOST_NAMES_READ);
    return status;
}

void graph_link(struct graph *graph, struct graph_link link)
{
    *ARRAY_PUSH(graph->links, graph->link_count) = link;
}

/* The node that stands for its group. */
static int group_of(struct graph *graph, int node)
{
    struct graph_node *nodes = graph->nodes;
    while (nodes[node].merged_into != node)
        node = nodes[node].merged_into = nodes[nodes[node].merged_into].merged_into;
    return node;
}

static void merge(struct graph *graph, int a, int b)
{
    a = group_of(graph, a);
    b = group_of(graph, b);
    graph->nodes[MAX_OF(a, b)].merged_into = MIN_OF(a, b);
}

int graph_add_port(struct graph *graph, struct topology_port port, struct error *err)
{
    if (graph->ports.port_count == TOPOLOGY_MAX_PORTS)
        return error_set(err, "more than %d hosts or adapters", TOPOLOGY_MAX_PORTS);
    graph->nodes[port.group].has_ports = true;
    topology_add_port(&graph->ports, port);
    return 0;
}

int graph_add_host(struct graph *graph, int leaf, const char *host, struct error *err)
{
    struct host_name *known = host_set_add(&graph->hosts, host);
    if (known->value) {
        graph->nodes[leaf].has_ports = true;
        merge(graph, leaf, *(const int *)known->value);
        return 0;
    }
    known->value = boxed(leaf);
    return graph_add_port(graph, (struct topology_port){known->text, .group = leaf}, err);
}

/* The leaf that the host was first on, or NULL. */
static struct graph_node *first_leaf_of(struct graph *graph, const char *host)
{
    const int *leaf = host_set_add(&graph->hosts, host)->value;
    return leaf ? &graph->nodes[*leaf] : NULL;
}

/* Leaves that share most of their hosts are rails. A few hosts in common are more likely a slip in
 * the file, which must not merge two racks. Those get a port on each, and so no leaf. */
static int add_hosts(struct graph *graph, int leaf, const struct strings *names, struct error *err)
{
    struct graph_node *first;
    int status = 0;
    graph->nodes[leaf].hosts = names->count;
    for (size_t i = 0; i < names->count; i++)
        if ((first = first_leaf_of(graph, names->at[i])))
            first->shared_hosts++;
    for (size_t i = 0; status == 0 && i < names->count; i++) {
        first = first_leaf_of(graph, names->at[i]);
        if (first && first != &graph->nodes[leaf] &&
            2 * first->shared_hosts <= MIN_OF(first->hosts, names->count))
            status =
                graph_add_port(graph, (struct topology_port){names->at[i], .group = leaf}, err);
        else
            status = graph_add_host(graph, leaf, names->at[i], err);
    }
    for (size_t i = 0; status == 0 && i < names->count; i++)
        first_leaf_of(graph, names->at[i])->shared_hosts = 0;
    return status;
}

static int add_child(struct graph *graph, int parent, const char *name, struct error *err)
{
    int child = find_or_add(graph, name, err);
    if (child < 0)
        return -1;
    if (!graph->nodes[child].place)
        graph->nodes[child].place = text_dup(graph->nodes[parent].place);
    graph_link(graph, (struct graph_link){child, parent});
    return 0;
}

static int check_definition(const struct graph *graph, const struct graph_definition *definition,
                            struct error *err)
{
    const char *name = definition->name;
    if (hostlist_check_name(name, err) < 0)
        return error_wrap(err, "switches and blocks are named like hosts");
    const int *known = map_get_text(&graph->by_name, name);
    if (known && graph->nodes[*known].defined)
        return error_set(err, "%s is already defined in %s", name, graph->nodes[*known].place);
    if (definition->hosts && definition->switches)
        return error_set(err, "%s has both nodes and switches below it", name);
    if (graph->node_count > 0 && graph->nodes[0].kind != definition->kind)
        return error_set(err, "a topology has either switches or blocks");
    return 0;
}

int graph_define(struct graph *graph, const struct graph_definition *definition, struct error *err)
{
    if (check_definition(graph, definition, err) < 0)
        return -1;
    int node = graph_node(graph, definition->name, definition->kind, err);
    if (node < 0)
        return -1;
    text_replace(&graph->nodes[node].place, definition->place);

    const char *list = definition->hosts ? definition->hosts : definition->switches;
    struct strings names = {0};
    int status = list ? graph_expand(graph, list, &names, err) : 0;
    if (status == 0 && definition->hosts)
        status = add_hosts(graph, node, &names, err);
    for (size_t i = 0; status == 0 && !definition->hosts && i < names.count; i++)
        status = add_child(graph, node, names.at[i], err);
    strings_free(&names);
    return status;
}

static int fail_at(const struct graph_node *node, const char *what, struct error *err)
{
    error_set(err, "switch %s %s", node->name, what);
    return node->place ? error_wrap(err, "%s", node->place) : -1;
}

static int explain_depth(const struct graph *graph, int top, struct error *err)
{
    bool *seen = xcalloc(graph->node_count, sizeof *seen);
    int node = top;
    for (; !seen[node] && graph->nodes[node].tier > 0; node = graph->nodes[node].deepest_child)
        seen[node] = true;
    bool cycle = seen[node];
    free(seen);
    if (cycle)
        return fail_at(&graph->nodes[node], "is below itself", err);
    char *what = xasprintf("has more than %d tiers below it", TOPOLOGY_MAX_TIERS - 1);
    fail_at(&graph->nodes[top], what, err);
    free(what);
    return -1;
}

/* Each pass settles at least one more tier, so there are no more passes than tiers. */
static int find_tiers(struct graph *graph, struct error *err)
{
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t i = 0; i < graph->link_count; i++) {
            const struct graph_link *link = &graph->links[i];
            struct graph_node *parent = &graph->nodes[link->parent];
            if (parent->tier > graph->nodes[link->child].tier)
                continue;
            parent->tier = graph->nodes[link->child].tier + 1;
            parent->deepest_child = link->child;
            changed = true;
            if (parent->tier >= TOPOLOGY_MAX_TIERS)
                return explain_depth(graph, link->parent, err);
        }
    }
    return 0;
}

static int check_nodes(const struct graph *graph, struct error *err)
{
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct graph_node *node = &graph->nodes[i];
        if (!node->defined)
            return fail_at(node, "is never defined", err);
        if (node->has_ports && node->tier > 0)
            return fail_at(node, "has both nodes and switches below it", err);
    }
    for (size_t i = 0; i < graph->ports.port_count; i++) {
        const struct topology_port *port = &graph->ports.ports[i];
        const int *namesake =
            port->host && !port->guid ? map_get_text(&graph->by_name, port->host) : NULL;
        if (namesake && *namesake != port->group && graph->nodes[port->group].place &&
            graph->nodes[port->group].kind == GRAPH_SWITCH)
            return fail_at(&graph->nodes[port->group], "lists other switches as its nodes", err);
    }
    return 0;
}

static void join_tier(struct graph *graph, int tier)
{
    struct graph_node *nodes = graph->nodes;
    for (size_t i = 0; i < graph->link_count; i++) {
        const struct graph_link *link = &graph->links[i];
        if (nodes[link->parent].tier != tier)
            continue;
        int top = group_of(graph, link->child);
        while (nodes[top].parent != NO_GROUP && nodes[nodes[top].parent].tier < tier)
            top = group_of(graph, nodes[top].parent);
        if (nodes[top].parent == NO_GROUP)
            nodes[top].parent = link->parent;
        else
            merge(graph, nodes[top].parent, link->parent);
    }
}

static char *name_group(struct strings *members)
{
    struct buf name = {0};
    strings_sort(members);
    hostlist_format(&name, members);
    if (name.length <= LONGEST_FOLDED_NAME || members->count == 1)
        return buf_take(&name);
    buf_free(&name);
    return xasprintf("%.*s and %zu more", LONGEST_FOLDED_NAME, members->at[0], members->count - 1);
}

/* Returns each node's index among the groups, which are in order of tiers. */
static int *number_groups(struct graph *graph, size_t *count)
{
    int *numbers = xcalloc(graph->node_count, sizeof *numbers);
    for (int tier = 0; tier < TOPOLOGY_MAX_TIERS; tier++) {
        for (int node = 0; node < (int)graph->node_count; node++) {
            int first = group_of(graph, node);
            if (graph->nodes[node].tier == tier)
                numbers[node] = first == node ? (int)(*count)++ : numbers[first];
        }
    }
    return numbers;
}

static void write_topology(struct graph *graph, struct topology *topology)
{
    size_t count = 0;
    int *numbers = number_groups(graph, &count);
    struct topology_group *groups = xcalloc(count, sizeof *groups);
    struct strings *members = xcalloc(count, sizeof *members);
    for (int i = 0; i < (int)graph->node_count; i++) {
        const struct graph_node *node = &graph->nodes[i];
        struct topology_group *group = &groups[numbers[i]];
        strings_add(&members[numbers[i]], node->name);
        group->block = node->kind == GRAPH_BLOCK;
        group->switches += node->kind == GRAPH_SWITCH;
        if (node->merged_into == i)
            group->parent = node->parent == NO_GROUP ? NO_GROUP : numbers[node->parent];
    }
    for (size_t i = 0; i < graph->link_count; i++)
        groups[numbers[graph->links[i].child]].uplinks += graph->links[i].cables;

    *topology = graph->ports;
    graph->ports = (struct topology){0};
    for (size_t i = 0; i < topology->port_count; i++)
        topology->ports[i].group = numbers[topology->ports[i].group];
    for (size_t i = 0; i < count; i++) {
        groups[i].name = name_group(&members[i]);
        topology_add_group(topology, groups[i]);
        free(groups[i].name);
        strings_free(&members[i]);
    }
    free(members);
    free(groups);
    free(numbers);
}

int graph_reduce(struct graph *graph, struct topology *topology, struct error *err)
{
    if (find_tiers(graph, err) < 0 || check_nodes(graph, err) < 0)
        return -1;
    for (int tier = 1; tier < TOPOLOGY_MAX_TIERS; tier++)
        join_tier(graph, tier);
    write_topology(graph, topology);
    return 0;
}

void graph_free(struct graph *graph)
{
    for (size_t i = 0; i < graph->node_count; i++) {
        free(graph->nodes[i].name);
        free(graph->nodes[i].place);
    }
    free(graph->nodes);
    free(graph->links);
    topology_free(&graph->ports);
    map_clear(&graph->by_name, free);
    host_set_free(&graph->hosts, free);
}
