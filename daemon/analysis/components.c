/* Tarjan's algorithm, with a stack of its own, since a chain of waits may be as long as a job is
 * large. */
#include "daemon/analysis/components.h"

#include <stdlib.h>

int digraph_add_node(struct digraph *graph)
{
    ARRAY_PUSH(graph->nodes, graph->size);
    return (int)graph->size - 1;
}

void digraph_add_edge(struct digraph *graph, int from, int to)
{
    struct digraph_node *node = &graph->nodes[from];
    *ARRAY_PUSH(node->to, node->count) = to;
}

void digraph_free(struct digraph *graph)
{
    for (size_t i = 0; i < graph->size; i++)
        free(graph->nodes[i].to);
    free(graph->nodes);
    *graph = (struct digraph){0};
}

struct visit {
    int order, low; /* from 1; 0 until it is reached */
    int caller;
    size_t next_edge;
    bool placed; /* in a component */
    bool leaves; /* it has an edge to an earlier component */
};

struct component_search {
    const struct digraph *graph;
    struct visit *visits;
    int *open; /* the nodes that are reached and not placed, in that order */
    size_t open_count;
    int reached;
    struct ranks *sinks;
    size_t sink_count;
};

static void enter(struct component_search *search, int node, int caller)
{
    search->reached++;
    search->visits[node] = (struct visit){search->reached, search->reached, caller};
    search->open[search->open_count++] = node;
}

static void close_component(struct component_search *search, int root)
{
    size_t end = search->open_count;
    bool leaves = false;
    for (int node = -1; node != root;) {
        node = search->open[--search->open_count];
        search->visits[node].placed = true;
        leaves |= search->visits[node].leaves;
    }
    if (leaves)
        return;
    struct ranks *sink = ARRAY_PUSH(search->sinks, search->sink_count);
    qsort(search->open + search->open_count, end - search->open_count, sizeof(int), compare_ints);
    for (size_t i = search->open_count; i < end; i++)
        ranks_add(sink, search->open[i]);
}

static void search_from(struct component_search *search, int node)
{
    for (enter(search, node, -1); node >= 0;) {
        struct visit *visit = &search->visits[node];
        const struct digraph_node *edges = &search->graph->nodes[node];
        if (visit->next_edge == edges->count) {
            if (visit->low == visit->order)
                close_component(search, node);
            node = visit->caller;
            continue;
        }
        int to = edges->to[visit->next_edge];
        const struct visit *target = &search->visits[to];
        if (!target->order) { /* the edge is looked at again afterwards */
            enter(search, to, node);
            node = to;
            continue;
        }
        if (target->placed)
            visit->leaves = true;
        else
            visit->low = MIN_OF(visit->low, target->low);
        visit->next_edge++;
    }
}

struct ranks *digraph_find_sinks(const struct digraph *graph, size_t *count)
{
    struct component_search search = {graph, xcalloc(graph->size, sizeof *search.visits),
                                      xcalloc(graph->size, sizeof *search.open)};
    for (size_t node = 0; node < graph->size; node++)
        if (!search.visits[node].order)
            search_from(&search, (int)node);
    free(search.visits);
    free(search.open);
    *count = search.sink_count;
    return search.sinks;
}
