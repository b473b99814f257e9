/* An InfiniBand subnet as it is discovered: nodes and cables, with no word on which way is up. */
#pragma once

#include "proto/plan/topology/graph.h"

struct ib_node {
    uint64_t guid;
    bool is_switch;
    char *description; /* free text; by custom, an adapter's is "HOST DEVICE" */
};

struct ib_cable {
    int ends[2]; /* nodes; the first is a switch */
};

struct ib_subnet {
    struct ib_node *nodes;
    size_t node_count;
    struct ib_cable *cables; /* each once, and none to a router or a switch's own adapter */
    size_t cable_count;
};

/* Finds the tiers, and names the switches and hosts. */
int ib_subnet_to_graph(const struct ib_subnet *subnet, struct graph *graph, struct error *err);
