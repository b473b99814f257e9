#include "daemon/analysis/switch_tree.h"

#include <stdlib.h>

void switch_tree_init(struct switch_tree *tree, const struct cluster *cluster)
{
    *tree = (struct switch_tree){cluster, xcalloc(cluster->part_count, sizeof *tree->heights), 1};
    for (size_t i = 0; i < cluster->part_count; i++) {
        const struct part *part = &cluster->parts[i];
        if (part->kind != PART_SWITCH && part->kind != PART_DOMAIN)
            continue;
        if (part->parent != NO_PART)
            tree->heights[part->parent] = MAX_OF(tree->heights[part->parent], tree->heights[i] + 1);
        tree->top_tier = MAX_OF(tree->top_tier, tree->heights[i] + 1);
    }
}

void switch_tree_free(struct switch_tree *tree)
{
    free(tree->heights);
    *tree = (struct switch_tree){0};
}

int switch_tree_tier_above(const struct switch_tree *tree, int part)
{
    int parent = tree->cluster->parts[part].parent;
    return parent == NO_PART ? tree->top_tier : tree->heights[parent];
}

int switch_tree_below(const struct switch_tree *tree, int leaf, int tier)
{
    while (switch_tree_tier_above(tree, leaf) < tier)
        leaf = tree->cluster->parts[leaf].parent;
    return leaf;
}

struct switch_route switch_tree_route(const struct switch_tree *tree, int leaf_a, int leaf_b)
{
    if (leaf_a == NO_PART || leaf_b == NO_PART)
        return (struct switch_route){tree->top_tier, {NO_PART, NO_PART}, NO_PART};
    struct switch_route route = {0, {leaf_a, leaf_b}, leaf_a};
    for (int a = leaf_a, b = leaf_b; a != b;) {
        route.tier++;
        route.ends[0] = switch_tree_below(tree, leaf_a, route.tier);
        route.ends[1] = switch_tree_below(tree, leaf_b, route.tier);
        a = route.tier < tree->top_tier ? switch_tree_below(tree, leaf_a, route.tier + 1) : NO_PART;
        b = route.tier < tree->top_tier ? switch_tree_below(tree, leaf_b, route.tier + 1) : NO_PART;
        route.turn = a;
    }
    return route;
}

bool switch_tree_has_tier(const struct switch_tree *tree, int tier)
{
    const struct cluster *cluster = tree->cluster;
    struct ranks parents = {0};
    bool found = false;
    for (size_t rank = 0; rank < cluster->size && !found; rank++) {
        int leaf = cluster->ranks[rank].leaf;
        int group = leaf == NO_PART ? NO_PART : switch_tree_below(tree, leaf, tier);
        if (group == NO_PART || switch_tree_tier_above(tree, group) != tier ||
            cluster->parts[group].ranks.at[0] != (int)rank)
            continue;
        found = ranks_contain(&parents, cluster->parts[group].parent);
        ranks_add(&parents, cluster->parts[group].parent);
    }
    ranks_free(&parents);
    return found;
}
