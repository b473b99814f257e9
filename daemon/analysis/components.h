/* A directed graph, and the parts of it that have no way out. */
#pragma once

#include "proto/plan/ranks.h"

/* Zeroed is empty. */
struct digraph {
    struct digraph_node {
        int *to;
        size_t count;
    } * nodes;
    size_t size;
};

int digraph_add_node(struct digraph *graph);
void digraph_add_edge(struct digraph *graph, int from, int to);
void digraph_free(struct digraph *graph);

/* The strongly connected components that no edge leaves, a node without edges included. The caller
 * frees each, and the array. */
struct ranks *digraph_find_sinks(const struct digraph *graph, size_t *count);
