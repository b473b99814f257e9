#include "proto/report/switch_layout.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/report/overview.h"

static void gather(struct switch_layout *layout, const struct step_result *step)
{
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures) {
        if (!figure_is_of(figure, "switch_bandwidth"))
            continue;
        int tier = json_int(figure, "tier", 0);
        if (tier < 0 || tier >= TOPOLOGY_MAX_TIERS)
            continue;
        *ARRAY_PUSH(layout->at, layout->count) =
            (struct drawn_switch){figure, json_text(figure, "switch", "?"), tier};
        layout->tiers = MAX_OF(layout->tiers, tier + 1);
    }
}

static void mark_accused(const struct map *by_name, const struct findings *findings)
{
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->at[i];
        for (size_t j = 0; finding->severity != SEVERITY_NOTE && j < finding->part_count; j++) {
            const struct part_name *part = &finding->parts[j];
            struct drawn_switch *own = map_get_text(by_name, part->name);
            if (own && (part->kind == PART_SWITCH || part->kind == PART_DOMAIN))
                own->accused = true;
        }
    }
}

/* Returns the column after those of `first` and its later siblings. */
static size_t place(struct drawn_switch *first, size_t column)
{
    for (struct drawn_switch *own = first; own; own = own->next_sibling) {
        own->first_column = column;
        column = own->first_child ? place(own->first_child, column) : column + 1;
        own->columns = column - own->first_column;
    }
    return column;
}

struct switch_layout switch_layout_of(const struct step_result *step,
                                      const struct findings *findings)
{
    struct switch_layout layout = {0};
    struct map by_name = {0};
    struct drawn_switch *first_root = NULL;
    gather(&layout, step);
    for (size_t i = 0; i < layout.count; i++)
        map_put_text(&by_name, layout.at[i].name, &layout.at[i]);
    for (size_t i = layout.count; i-- > 0;) {
        struct drawn_switch *own = &layout.at[i];
        struct drawn_switch *parent = map_get_text(&by_name, json_text(own->figure, "parent", ""));
        own->parent = parent && parent->tier > own->tier ? parent : NULL;
        struct drawn_switch **siblings = own->parent ? &own->parent->first_child : &first_root;
        own->next_sibling = *siblings;
        *siblings = own;
    }
    layout.columns = place(first_root, 0);
    mark_accused(&by_name, findings);
    map_clear(&by_name, NULL);
    return layout;
}

struct map switch_layout_index_hosts(const struct switch_layout *layout)
{
    struct map leaves = {0};
    for (size_t i = layout->count; i-- > 0;) {
        struct strings hosts = {0};
        if (layout->at[i].tier == 0)
            hostlist_from_json(layout->at[i].figure, "hosts", &hosts);
        for (size_t host = 0; host < hosts.count; host++)
            map_put_text(&leaves, hosts.at[host], &layout->at[i]);
        strings_free(&hosts);
    }
    return leaves;
}

void switch_layout_free(struct switch_layout *layout)
{
    free(layout->at);
}
