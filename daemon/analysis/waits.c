/* Only what has no way out of the graph of waits is to blame: a rank that waits for nobody, a
 * collective that lacks nobody, or a cycle.
 *
 * A rank that has not made a call is taken to be held up by the calls that it has open. That is a
 * guess, and a poor one if those are only receives, which programs post early. So in a cycle such a
 * rank is suspected first. Otherwise the cycle's accused are those whom a call lacks the fewest of.
 *
 * The calls of one kernel end together, so a transfer may look stalled only because its neighbour
 * in the kernel waits. Such ends, and those out of sight, count only where there is no better one.
 */
#include "daemon/analysis/waits.h"

#include <stdlib.h>

#include "daemon/analysis/wait_graph.h"

struct end_search {
    const struct wait_graph *graph;
    struct waits sure, doubtful;
};

static struct wait_end *add_end(const struct wait_graph *graph, struct waits *waits,
                                enum wait_end_kind kind, const struct ranks *ranks,
                                const struct awaited_call *in)
{
    struct wait_end *end = ARRAY_PUSH(waits->ends, waits->end_count);
    *end = (struct wait_end){kind, .in = *in, .waited = graph->ranks[in->waiter].still_for};
    ranks_add_all(&end->ranks, ranks);
    for (size_t i = 0; kind != END_ABSENT && kind != END_MOVING && i < ranks->count; i++)
        end->waited = MIN_OF(end->waited, graph->ranks[ranks->at[i]].still_for);
    return end;
}

static bool has_queued_calls(const struct rank_state *state)
{
    for (const struct group_state *group = state->groups;
         group < state->groups + state->group_count; group++) {
        for (size_t i = 0; i < group->pending_count; i++)
            if (group->pending[i].queued)
                return true;
        if (group->queued > 0)
            return true;
    }
    return false;
}

static enum wait_end_kind kind_of_idle(const struct waiting_rank *rank)
{
    switch (rank->standing) {
    case STANDING_STILL:
        return has_queued_calls(rank->state) ? END_STUCK : END_BEHIND;
    case STANDING_MOVING:
        return END_MOVING;
    case STANDING_STOPPED:
        return END_STOPPED;
    case STANDING_GONE:
        return END_GONE;
    case STANDING_SILENT:
        return END_SILENT;
    default:
        return END_UNSEEN;
    }
}

static void judge_rank(struct end_search *search, int position)
{
    const struct wait_graph *graph = search->graph;
    const struct wait_node *node = &graph->nodes[position];
    if (node->waits || (node->unseen && node->awaited))
        add_end(graph, &search->doubtful, node->unseen ? END_UNSEEN : END_STALLED,
                ONE_RANK(position), node->waits ? &node->in : &node->awaited_in);
    else if (node->awaited)
        add_end(graph, &search->sure, kind_of_idle(&graph->ranks[position]), ONE_RANK(position),
                &node->awaited_in);
}

static void judge_collective(struct end_search *search, const struct wait_node *node)
{
    const struct wait_graph *graph = search->graph;
    if (node->odd.count > 0)
        add_end(graph, &search->sure, END_MISMATCH, &node->odd, &node->in);
    else if (node->absent.count > 0)
        add_end(graph, &search->sure, END_ABSENT, &node->absent, &node->in);
    else if (node->unseen)
        add_end(graph, &search->doubtful, END_UNSEEN, &node->entered, &node->in);
    else if (node->in.connecting && node->entered.count == 1 &&
             graph->nodes[node->in.waiter].awaited)
        add_end(graph, &search->sure, END_STUCK, &node->entered,
                &graph->nodes[node->in.waiter].awaited_in);
    else
        add_end(graph, node->in.connecting ? &search->doubtful : &search->sure, END_STALLED,
                &node->entered, &node->in);
}

/* Those whom the collective that lacks the fewest lacks. Of two such, the fuller counts. */
static void find_out_of_order(const struct wait_graph *graph, const struct ranks *cycle,
                              struct ranks *accused)
{
    size_t fewest = SIZE_MAX, fullest = 0;
    for (size_t i = 0; i < cycle->count; i++) {
        const struct digraph_node *lacks = &graph->edges.nodes[cycle->at[i]];
        size_t entered = graph->nodes[cycle->at[i]].entered.count;
        if (entered == 0 || lacks->count > fewest || (lacks->count == fewest && entered < fullest))
            continue;
        if (lacks->count < fewest || entered > fullest)
            ranks_free(accused);
        fewest = lacks->count;
        fullest = entered;
        for (size_t j = 0; j < lacks->count; j++)
            ranks_add(accused, lacks->to[j]);
    }
}

static void describe_cycle(const struct wait_graph *graph, struct wait_end *end)
{
    int first = end->ranks.at[0], node = first;
    do {
        const struct digraph_node *edges = &graph->edges.nodes[node];
        if ((size_t)node < graph->size)
            end->cycle[end->cycle_length++] = graph->nodes[node].in;
        node = edges->to[0];
        for (size_t i = 0; i < edges->count; i++)
            node = edges->to[i] == first ? first : node;
    } while (node != first && end->cycle_length < COUNT_OF(end->cycle));
}

static void judge_cycle(struct end_search *search, const struct ranks *cycle)
{
    const struct wait_graph *graph = search->graph;
    struct ranks ranks = {0}, receivers = {0}, matched = {0}, accused = {0};
    for (size_t i = 0; i < cycle->count && (size_t)cycle->at[i] < graph->size; i++) {
        const struct wait_node *node = &graph->nodes[cycle->at[i]];
        ranks_add(&ranks, cycle->at[i]);
        if (node->matched)
            ranks_add(&matched, cycle->at[i]);
        else if (node->only_receives)
            ranks_add(&receivers, cycle->at[i]);
    }
    if (matched.count > 0) {
        add_end(graph, &search->doubtful, END_STALLED, &matched, &graph->nodes[*matched.at].in);
    } else if (receivers.count == 1) {
        add_end(graph, &search->sure, kind_of_idle(&graph->ranks[*receivers.at]), &receivers,
                &graph->nodes[*receivers.at].awaited_in)
            ->has_receive = true;
    } else if (ranks.count > 0) {
        if (ranks.count > 2)
            find_out_of_order(graph, cycle, &accused);
        const struct ranks *named = accused.count > 0 ? &accused : &ranks;
        describe_cycle(graph, add_end(graph, &search->sure, END_DEADLOCK, named,
                                      &graph->nodes[*named->at].awaited_in));
    }
    ranks_free(&ranks);
    ranks_free(&receivers);
    ranks_free(&matched);
    ranks_free(&accused);
}

/* A collective that all have started needs nothing else of them, so whatever else they wait in
 * leads nowhere. Its other waiters would otherwise make a cycle of it. */
static void isolate_stalls(struct wait_graph *graph)
{
    for (size_t index = graph->size; index < graph->edges.size; index++) {
        const struct wait_node *node = &graph->nodes[index];
        if (graph->edges.nodes[index].count > 0 || node->unseen || node->in.connecting)
            continue;
        for (size_t i = 0; i < node->entered.count; i++) {
            struct digraph_node *edges = &graph->edges.nodes[node->entered.at[i]];
            edges->to[0] = (int)index;
            edges->count = 1;
        }
    }
}

static int by_kind_and_rank(const void *left, const void *right)
{
    const struct wait_end *a = left, *b = right;
    return a->kind != b->kind ? (int)a->kind - (int)b->kind : a->ranks.at[0] - b->ranks.at[0];
}

static void list_waiting(const struct wait_graph *graph, struct waits *waits)
{
    bool *accused = xcalloc(graph->size, sizeof *accused);
    for (const struct wait_end *end = waits->ends; end < waits->ends + waits->end_count; end++)
        for (size_t i = 0;
             end->kind != END_ABSENT && end->kind < END_STALLED && i < end->ranks.count; i++)
            accused[end->ranks.at[i]] = true;
    for (size_t i = 0; i < graph->size; i++)
        if (graph->nodes[i].waits && !accused[i])
            ranks_add(&waits->waiting, (int)i);
    free(accused);
}

struct waits waits_follow(const struct waiting_rank *ranks, size_t size)
{
    struct wait_graph graph = wait_graph_build(ranks, size);
    struct end_search search = {&graph};
    size_t count;
    isolate_stalls(&graph);
    struct ranks *sinks = digraph_find_sinks(&graph.edges, &count);
    for (struct ranks *sink = sinks; sink < sinks + count; sink++) {
        if (sink->count > 1)
            judge_cycle(&search, sink);
        else if ((size_t)*sink->at < size)
            judge_rank(&search, *sink->at);
        else
            judge_collective(&search, &graph.nodes[*sink->at]);
        ranks_free(sink);
    }
    free(sinks);

    bool sure = search.sure.end_count > 0;
    struct waits waits = sure ? search.sure : search.doubtful;
    waits_free(sure ? &search.doubtful : &search.sure);
    if (waits.ends)
        qsort(waits.ends, waits.end_count, sizeof *waits.ends, by_kind_and_rank);
    list_waiting(&graph, &waits);
    wait_graph_free(&graph);
    return waits;
}

void waits_free(struct waits *waits)
{
    for (size_t i = 0; i < waits->end_count; i++)
        ranks_free(&waits->ends[i].ranks);
    free(waits->ends);
    ranks_free(&waits->waiting);
    *waits = (struct waits){0};
}
