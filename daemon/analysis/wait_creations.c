#include "daemon/analysis/wait_creations.h"

#include <stdlib.h>

/* NCCL does not say who is to be in a new communicator. That is plain only if it is for the whole
 * job, numbered as the job is. */
static void follow_creation(struct wait_graph *graph, int index)
{
    struct wait_node *node = &graph->nodes[index];
    const struct joining *joining = &graph->ranks[node->in.waiter].joining;
    struct ranks numbers = {0};
    bool whole = true;
    for (size_t i = 0; i < graph->size; i++) {
        const struct waiting_rank *rank = &graph->ranks[i];
        bool joins = rank->joining.size && streq(rank->joining.name, joining->name);
        whole &= rank->number < joining->size && (!joins || rank->joining.rank == rank->number);
        ranks_add(&numbers, rank->number);
    }
    for (size_t i = 0; whole && i < graph->size; i++) {
        const struct waiting_rank *rank = &graph->ranks[i];
        node->unseen |= rank->standing == STANDING_UNSEEN;
        if (rank->standing != STANDING_UNSEEN &&
            (!rank->joining.size || !streq(rank->joining.name, joining->name) ||
             standing_has_failed(rank->standing)))
            wait_edges_add(graph, index, (int)i, &node->in);
    }
    for (int number = 0; whole && number < joining->size; number++)
        if (!ranks_contain(&numbers, number))
            ranks_add(&node->absent, number);
    node->unseen |= !whole && node->entered.count < (size_t)joining->size;
    ranks_free(&numbers);
}

void wait_creations_follow(struct graph_builder *builder)
{
    struct wait_graph *graph = builder->graph;
    struct map nodes = {0};
    for (size_t i = 0; i < graph->size; i++) {
        const struct waiting_rank *rank = &graph->ranks[i];
        if (rank->standing != STANDING_STILL || !rank->joining.size)
            continue;
        int *node = map_get_text(&nodes, rank->joining.name);
        if (!node) {
            node = xcalloc(1, sizeof *node);
            *node = wait_edges_add_node(builder);
            map_put_text(&nodes, rank->joining.name, node);
        }
        const struct awaited_call wait = {(int)i, NULL, {.op = UNKNOWN_INDEX}};
        wait_edges_note_waiting(graph, &wait);
        wait_edges_enter(graph, *node, &wait);
    }
    MAP_FOREACH(entry, &nodes) {
        int node = *(int *)map_value(entry);
        if (map_count(&nodes) <= MOST_NODES_OF_A_GROUP)
            follow_creation(graph, node);
        else
            graph->nodes[node].unseen = true;
    }
    map_clear(&nodes, free);
}
