#include "daemon/analysis/wait_edges.h"

#include <stdlib.h>

static int by_rank(const void *left, const void *right)
{
    int a = ((const struct group_member *)left)->state->rank;
    int b = ((const struct group_member *)right)->state->rank;
    return (a > b) - (a < b);
}

int wait_edges_add_node(struct graph_builder *builder)
{
    ARRAY_PUSH(builder->graph->nodes, builder->node_count);
    return digraph_add_node(&builder->graph->edges);
}

static bool has_waited_longer(const struct wait_graph *graph, const struct awaited_call *wait,
                              const struct awaited_call *other)
{
    return graph->ranks[wait->waiter].still_for > graph->ranks[other->waiter].still_for;
}

void wait_edges_add(struct wait_graph *graph, int from, int to, const struct awaited_call *wait)
{
    struct wait_node *target = &graph->nodes[to];
    digraph_add_edge(&graph->edges, from, to);
    if (!target->awaited || has_waited_longer(graph, wait, &target->awaited_in))
        target->awaited_in = *wait;
    target->awaited = true;
}

void wait_edges_note_waiting(struct wait_graph *graph, const struct awaited_call *wait)
{
    struct wait_node *node = &graph->nodes[wait->waiter];
    node->only_receives = wait->call.op == OP_RECV && (!node->waits || node->only_receives);
    if (!node->waits)
        node->in = *wait;
    node->waits = true;
}

void wait_edges_enter(struct wait_graph *graph, int collective, const struct awaited_call *wait)
{
    struct wait_node *node = &graph->nodes[collective];
    if (!node->waits || has_waited_longer(graph, wait, &node->in))
        node->in = *wait;
    node->waits = true;
    ranks_add(&node->entered, wait->waiter);
    wait_edges_add(graph, wait->waiter, collective, wait);
}

const struct group_member *known_group_find(const struct known_group *group, int rank)
{
    const struct group_member key = {.state = &(struct group_state){.rank = rank}};
    return bsearch(&key, group->members, group->count, sizeof key, by_rank);
}

void known_group_sort(struct known_group *group)
{
    qsort(group->members, group->count, sizeof *group->members, by_rank);
}
