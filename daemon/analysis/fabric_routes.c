/* Which switches a pair goes through, and whether any of them is a suspect. */
#include "daemon/analysis/fabric_fit.h"

struct switch_route fabric_fit_route(const struct fabric_fit *fit, const struct pair_log *record,
                                     const struct timing *timing)
{
    const struct path *path = &record->paths[timing->path];
    return switch_tree_route(&fit->tree, record->units[path->a].leaf, record->units[path->b].leaf);
}

bool fabric_suspect_has(const struct fabric_suspect *suspect, const struct switch_route *route,
                        int rail)
{
    if (route->tier != suspect->tier || (suspect->rail != NO_RAIL && suspect->rail != rail))
        return false;
    if (suspect->turn)
        return suspect->part == NO_PART || route->turn == suspect->part;
    return route->ends[0] == suspect->part || route->ends[1] == suspect->part;
}

bool fabric_fit_is_held_back(const struct fabric_fit *fit, const int leaves[2], int tier, int rail)
{
    for (size_t i = 0; i < fit->suspect_count; i++) {
        const struct fabric_suspect *suspect = &fit->suspects[i];
        for (int end = 0; suspect->tier < tier && end < 2; end++) {
            int group = switch_tree_below(&fit->tree, leaves[end], suspect->tier);
            const struct switch_route route = {
                suspect->tier, {group, group}, fit->tree.cluster->parts[group].parent};
            if (fabric_suspect_has(suspect, &route, rail))
                return true;
        }
    }
    return false;
}
