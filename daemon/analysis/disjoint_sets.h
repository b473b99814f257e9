/* Union-find over the numbers from 0. Each number has a parent, and a set is known by its root,
 * which is its own parent. Two sets are joined by making one root the parent of the other. */
#pragma once

#include "proto/util/base.h"

/* Each number is a set by itself. The caller frees the array. */
static inline int *disjoint_sets_create(int count)
{
    int *parents = xcalloc((size_t)count, sizeof *parents);
    for (int i = 0; i < count; i++)
        parents[i] = i;
    return parents;
}

/* Halves the path on its way. */
static inline int disjoint_sets_root(int *parents, int member)
{
    while (parents[member] != member)
        member = parents[member] = parents[parents[member]];
    return member;
}
