/* What the files that build the graph of waits share. */
#pragma once

#include "daemon/analysis/wait_graph.h"
#include "proto/util/map.h"

enum {
    MOST_NODES_OF_A_GROUP = 32
};

struct group_member {
    int position;
    const struct group_state *state;
};

struct known_group {
    struct group_member *members;
    size_t count;
    int size;
    int64_t fewest; /* collectives that a still member has launched */
    int64_t ended;  /* and that may have ended on all of those */
    int nodes[MOST_NODES_OF_A_GROUP];
    size_t node_count;
};

struct graph_builder {
    struct wait_graph *graph;
    size_t node_count;
    struct map groups;
};

/* Sorts the members by their ranks in the group, which the second needs. It gives NULL for none. */
void known_group_sort(struct known_group *group);
const struct group_member *known_group_find(const struct known_group *group, int rank);

/* Moves the graph's nodes. */
int wait_edges_add_node(struct graph_builder *builder);
void wait_edges_add(struct wait_graph *graph, int from, int to, const struct awaited_call *wait);
/* For every wait of a rank, whether or not it is known for whom. */
void wait_edges_note_waiting(struct wait_graph *graph, const struct awaited_call *wait);
/* The waiter is in the collective with that node. */
void wait_edges_enter(struct wait_graph *graph, int collective, const struct awaited_call *wait);

static inline bool standing_has_failed(enum standing standing)
{
    return standing == STANDING_GONE || standing == STANDING_STOPPED || standing == STANDING_SILENT;
}
