/* The sides are the connected components of the paths that passed, found by union-find. Each path
 * that is down between two sides then counts against both. */
#include "daemon/analysis/sides.h"

#include <stdlib.h>

#include "daemon/analysis/disjoint_sets.h"

enum {
    PATHS_ACROSS_A_CUT = 4 /* as many as two sides of two units have */
};

/* Whether, as far as is known, no data crosses the path between two active units now. */
static bool is_down(const struct pair_log *record, const struct path *path)
{
    int ends_passed = MIN_OF(record->units[path->a].last_pass, record->units[path->b].last_pass);
    if (!path_active(record, path))
        return false;
    return path->skipped ||
           (path->last_failure > path->last_pass &&
            (path->last_failure >= record->trouble_since || path->last_failure > ends_passed));
}

/* Returns a forest with one tree for each side. */
static int *connect_passes(const struct pair_log *record)
{
    int *parents = disjoint_sets_create(record->unit_count);
    for (const struct path *path = record->paths; path < record->paths + record->path_count;
         path++) {
        if (path->passes == 0 || path->last_pass < record->trouble_since)
            continue;
        int a = disjoint_sets_root(parents, path->a), b = disjoint_sets_root(parents, path->b);
        parents[MAX_OF(a, b)] = MIN_OF(a, b);
    }
    return parents;
}

static void list_leaves(struct sides *sides, const struct pair_log *record)
{
    struct ranks parts = {0};
    for (int unit = 0; unit < record->unit_count; unit++)
        if (unit_active(&record->units[unit]))
            ranks_add(&parts, record->units[unit].leaf);
    bool known = !ranks_contain(&parts, NO_PART);
    sides->leaf_count = known ? parts.count : 1;
    sides->leaves = xcalloc(sides->leaf_count, sizeof *sides->leaves);
    for (int unit = 0; unit < record->unit_count; unit++) {
        if (!unit_active(&record->units[unit]))
            continue;
        sides->leaf_of[unit] = known ? ranks_find(&parts, record->units[unit].leaf) : 0;
        ranks_add(&sides->leaves[sides->leaf_of[unit]].units, unit);
    }
    ranks_free(&parts);
}

static void number_sides(struct sides *sides, const struct pair_log *record)
{
    int *parents = connect_passes(record);
    int *of_root = xcalloc((size_t)record->unit_count, sizeof *of_root);
    for (int unit = 0; unit < record->unit_count; unit++)
        sides->side_of[unit] = of_root[unit] = NO_SIDE;
    for (size_t i = 0; i < sides->leaf_count; i++) {
        struct leaf_units *leaf = &sides->leaves[i];
        struct ranks present = {0};
        for (size_t j = 0; j < leaf->units.count; j++) {
            int unit = leaf->units.at[j], *side = &of_root[disjoint_sets_root(parents, unit)];
            if (*side == NO_SIDE)
                *side = sides->count++;
            sides->side_of[unit] = *side;
            sides->at[*side].size++;
            ranks_add(&present, *side);
        }
        leaf->side_count = (int)present.count;
        ranks_free(&present);
    }
    free(of_root);
    free(parents);
}

static void count_failure(struct sides *sides, int own, int other, const struct path *path)
{
    struct side *side = &sides->at[own];
    ranks_add(&side->failed_with, other);
    side->failed_paths++;
    side->apart |= side->size > 1 && sides->at[other].size > 1;
    if (other != sides->largest || path->health == HEALTH_BROKEN)
        return;
    if (side->with_largest.paths++ == 0 || path->first_failure < side->with_largest.first)
        side->with_largest.first = path->first_failure;
    side->with_largest.last = MAX_OF(side->with_largest.last, path->last_failure);
}

static bool is_lost(const struct sides *sides, int unit)
{
    const struct side *side = &sides->at[sides->side_of[unit]];
    return side->with_largest.paths > 0 || (side->size == 1 && side->failed_paths > 0);
}

static void count_lost(struct sides *sides)
{
    for (struct leaf_units *leaf = sides->leaves; leaf < sides->leaves + sides->leaf_count;
         leaf++) {
        for (size_t i = 0; i < leaf->units.count; i++)
            leaf->lost += is_lost(sides, leaf->units.at[i]);
        sides->lost_leaves += leaf->lost > 1;
    }
}

struct sides sides_find(const struct pair_log *record)
{
    size_t units = (size_t)record->unit_count;
    struct sides sides = {.at = xcalloc(units, sizeof *sides.at),
                          .side_of = xcalloc(units, sizeof *sides.side_of),
                          .leaf_of = xcalloc(units, sizeof *sides.leaf_of)};
    list_leaves(&sides, record);
    number_sides(&sides, record);
    for (int side = 0; side < sides.count; side++)
        if (sides.at[side].size > sides.at[sides.largest].size)
            sides.largest = side;
    for (const struct path *path = record->paths; path < record->paths + record->path_count;
         path++) {
        int a = sides.side_of[path->a], b = sides.side_of[path->b];
        if (a == b || !is_down(record, path))
            continue;
        count_failure(&sides, a, b, path);
        count_failure(&sides, b, a, path);
    }
    count_lost(&sides);
    return sides;
}

void sides_free(struct sides *sides)
{
    for (int side = 0; side < sides->count; side++)
        ranks_free(&sides->at[side].failed_with);
    for (size_t i = 0; i < sides->leaf_count; i++)
        ranks_free(&sides->leaves[i].units);
    free(sides->at);
    free(sides->leaves);
    free(sides->side_of);
    free(sides->leaf_of);
}

bool sides_is_cut_off(const struct pair_log *record, const struct side *side)
{
    return side->size > 1 && side->with_largest.paths >= PATHS_ACROSS_A_CUT &&
           (!record->outages ||
            pair_log_any_passed(record, side->with_largest.first, side->with_largest.last));
}

bool sides_is_lost_elsewhere(const struct sides *sides, int unit, int other)
{
    return sides->leaf_of[other] != sides->leaf_of[unit] &&
           sides->leaves[sides->leaf_of[other]].lost > 1 &&
           sides->at[sides->side_of[other]].with_largest.paths > 0;
}

bool sides_may_be_misplaced(const struct sides *sides, const struct pair_log *record, int unit)
{
    const struct unit *own = &record->units[unit];
    bool own_is_lost = sides->leaves[sides->leaf_of[unit]].lost > 1;
    if (sides->lost_leaves - own_is_lost == 0)
        return false;
    for (const struct partner *met = own->met; met < own->met + own->met_count; met++)
        if (is_down(record, &record->paths[met->path]) &&
            sides_is_lost_elsewhere(sides, unit, met->unit))
            return false;
    return true;
}

void sides_failed_on_leaf(const struct sides *sides, const struct pair_log *record, int unit,
                          struct ranks *failed)
{
    const struct unit *own = &record->units[unit];
    for (const struct partner *met = own->met; met < own->met + own->met_count; met++)
        if (is_down(record, &record->paths[met->path]) &&
            sides->leaf_of[met->unit] == sides->leaf_of[unit] &&
            sides->side_of[met->unit] != sides->side_of[unit])
            ranks_add(failed, sides->side_of[met->unit]);
}
