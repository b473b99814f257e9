/* A host's address is "core.spine[1-2].leaf3.gpu07", with the pattern "switch.switch.switch.node":
 * for each tier, a host list of the switches above it, which may be empty. Slurm does not escape
 * the dots in names, so there can be more of them than the pattern has. */
#include <stdlib.h>
#include <strings.h>

#include "proto/plan/topology/graph.h"

/* 0 for a pattern with neither switches nor a block. */
static size_t count_tiers(const char *pattern)
{
    if (streq(pattern, "block.node"))
        return 1;
    size_t tiers = 0;
    for (; starts_with(pattern, "switch."); pattern += strlen("switch."))
        tiers++;
    return streq(pattern, "node") ? tiers : 0;
}

static void split_at_dots(const char *text, struct strings *labels)
{
    do {
        size_t length = strcspn(text, ".");
        strings_addf(labels, "%.*s", (int)length, text);
        text += length;
    } while (*text++);
}

/* How many labels come before the node's name, which is one label unless it is seen to be more. */
static size_t count_before_node(const struct strings *labels, const char *host, size_t tiers)
{
    size_t length = strcspn(host, ".");
    for (size_t i = labels->count; i-- > tiers;)
        if (strlen(labels->at[i]) == length && strncasecmp(labels->at[i], host, length) == 0)
            return i;
    return labels->count - 1;
}

/* The labels in each tier's name. Dotted names are only told apart if they are of one make, as in
 * "switch.2.1.switch.1.4". Otherwise all of them together name the leaf, which is still right about
 * who shares one. */
static size_t labels_per_name(const struct strings *labels, size_t count, size_t tiers)
{
    size_t each = count / tiers;
    if (count % tiers != 0)
        return count;
    for (size_t i = each; each > 1 && i < count; i += each)
        if (!streq(labels->at[i], labels->at[0]))
            return count;
    return each;
}

/* Appends each tier's list, from the top. */
static void split_address(const struct slurm_address *address, struct strings *lists)
{
    size_t tiers = count_tiers(address->pattern);
    struct strings labels = {0};
    split_at_dots(address->address, &labels);
    size_t count = tiers ? count_before_node(&labels, address->host, tiers) : 0;
    size_t each = count >= tiers && tiers ? labels_per_name(&labels, count, tiers) : 0;
    for (size_t first = 0; each > 0 && first < count; first += each) {
        struct buf list = {0};
        for (size_t i = first; i < first + each; i++)
            if (*labels.at[i])
                buf_printf(&list, "%s%s", list.length ? "." : "", labels.at[i]);
        if (list.length > 0)
            strings_add(lists, buf_text(&list));
        buf_free(&list);
    }
    strings_free(&labels);
}

/* Adds one tier, and returns its first node. That stands for all: they share the host, and so end
 * in one group. `below` is the same of the tier below, or NO_GROUP. */
static int add_tier(struct graph *graph, const struct slurm_address *address, const char *list,
                    int below, struct error *err)
{
    enum graph_kind kind = starts_with(address->pattern, "block") ? GRAPH_BLOCK : GRAPH_SWITCH;
    struct strings names = {0};
    int status = graph_expand(graph, list, &names, err), first = -1;
    if (status == 0 && names.count == 0)
        status = error_set(err, "a tier has no switch");
    for (size_t i = 0; status == 0 && i < names.count; i++) {
        int node = graph_node(graph, names.at[i], kind, err);
        first = i == 0 ? node : first;
        if (node < 0)
            status = -1;
        else if (below == NO_GROUP)
            status = graph_add_host(graph, node, address->host, err);
        else
            graph_link(graph, (struct graph_link){below, node});
    }
    strings_free(&names);
    return status < 0 ? -1 : first;
}

/* Most hosts have the same switches as others, so `leaves` keeps the leaf of each such path. */
static int add_address(struct graph *graph, struct map *leaves, const struct slurm_address *address,
                       struct error *err)
{
    struct strings lists = {0};
    struct buf path = {0};
    split_address(address, &lists);
    for (size_t i = 0; i < lists.count; i++)
        buf_printf(&path, "%s ", lists.at[i]);
    int *leaf = map_get_text(leaves, buf_text(&path));
    int status = leaf ? graph_add_host(graph, *leaf, address->host, err) : 0;
    int below = NO_GROUP;
    for (size_t i = leaf ? 0 : lists.count; status == 0 && i-- > 0;) {
        below = add_tier(graph, address, lists.at[i], below, err);
        status = MIN_OF(below, 0);
        if (!leaf) {
            *(leaf = xcalloc(1, sizeof *leaf)) = below;
            map_put_text(leaves, buf_text(&path), leaf);
        }
    }
    buf_free(&path);
    strings_free(&lists);
    return status < 0 ? error_wrap(err, "on %s", address->host) : 0;
}

int topology_from_addresses(const struct slurm_address *addresses, size_t count,
                            struct topology *topology, struct error *err)
{
    struct graph graph = {0};
    struct map leaves = {0};
    int status = 0;
    *topology = (struct topology){0};
    for (size_t i = 0; status == 0 && i < count; i++)
        status = add_address(&graph, &leaves, &addresses[i], err);
    if (status == 0)
        status = graph_reduce(&graph, topology, err);
    map_clear(&leaves, free);
    graph_free(&graph);
    return status;
}
