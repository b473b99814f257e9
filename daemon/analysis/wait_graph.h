/* The graph behind waits.h. The first nodes are the ranks. Each of the others is a collective, so
 * that the edges stay linear in number: from those who are in it, and to those whom it lacks. */
#pragma once

#include "daemon/analysis/components.h"
#include "daemon/analysis/waits.h"

struct wait_node {
    struct awaited_call in; /* of a rank, its first wait; of a collective, its longest waiter's */
    bool waits;             /* that is filled in */
    bool awaited;
    struct awaited_call awaited_in; /* by whoever has waited longest for it */

    /* Of a rank. */
    bool matched;       /* one of its transfers has its counterpart */
    bool only_receives; /* those are all that it waits in */
    bool unseen;        /* it waits for somebody unknown. Also of a collective */

    /* Of a collective. */
    struct ranks entered;
    struct ranks odd;    /* those who made another call than most */
    struct ranks absent; /* numbers of ranks that it lacks, and that have no node */
};

struct wait_graph {
    const struct waiting_rank *ranks;
    size_t size;
    struct digraph edges;
    struct wait_node *nodes; /* as many as `edges` has */
};

struct wait_graph wait_graph_build(const struct waiting_rank *ranks, size_t size);
void wait_graph_free(struct wait_graph *graph);
