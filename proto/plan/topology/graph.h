/* Switches as a source lists them, in any order, and their reduction to a tree of groups. */
#pragma once

#include "proto/plan/host_names.h"
#include "proto/plan/topology.h"

enum graph_kind {
    GRAPH_SWITCH,
    GRAPH_BLOCK,
    GRAPH_PORTS, /* the leaf that stands for the hosts' ports of an upper switch */
};

struct graph_node {
    char *name;
    char *place; /* "FILE, line N" where it is defined, or until then first named; may be NULL */
    enum graph_kind kind;
    bool defined, has_ports;
    size_t hosts, shared_hosts; /* the latter with the leaf that is being defined */
    int tier;
    int deepest_child;
    int merged_into; /* itself, or a node of the same group */
    int parent;      /* of its group: a node, or NO_GROUP */
};

struct graph_link {
    int child, parent;
    int cables; /* 0 if that is not known */
};

/* Zeroed is empty. */
struct graph {
    struct graph_node *nodes;
    size_t node_count;
    struct graph_link *links;
    size_t link_count;
    struct topology ports; /* only those, each with a node for its group */
    struct map by_name;    /* each value is a node's index */
    struct host_set hosts; /* likewise, of its first leaf */
    size_t names_read;
};

/* What Slurm's files say of one switch or block. The lists may be NULL. */
struct graph_definition {
    const char *name, *place;
    enum graph_kind kind;
    const char *hosts, *switches;
};

int graph_define(struct graph *graph, const struct graph_definition *definition, struct error *err);

/* Returns the index of the node of that name, which is added if it is new. */
int graph_node(struct graph *graph, const char *name, enum graph_kind kind, struct error *err);
/* Appends the names of a host list, within a limit for the whole graph. */
int graph_expand(struct graph *graph, const char *list, struct strings *names, struct error *err);
void graph_link(struct graph *graph, struct graph_link link);
/* For a source that knows no devices, and so cannot say which of a host's leaves a rank uses:
 * leaves that share a host become one group. */
int graph_add_host(struct graph *graph, int leaf, const char *host, struct error *err);
/* Its `group` is a node. */
int graph_add_port(struct graph *graph, struct topology_port port, struct error *err);

/* Fills in an empty topology. */
int graph_reduce(struct graph *graph, struct topology *topology, struct error *err);
void graph_free(struct graph *graph);
