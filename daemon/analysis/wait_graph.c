/* Only a call that the GPU has started waits for other ranks. One that is queued waits for its own
 * GPU, and so for whatever that rank has started, if anything.
 *
 * A collective waits for each member that has not started it. If there is none, it waits for those
 * that are gone, stopped or silent, since it needs them to its end. A thread that is inside a call
 * which it has not launched is connecting, and waits for the members that have not made the call.
 *
 * NCCL reports a kernel's end when its first thread is done, and in a tree or a batch of transfers
 * that thread may only have sent. So a call that cannot have ended without its peers is taken to
 * run on, whatever was reported. */
#include "daemon/analysis/wait_graph.h"

#include <stdlib.h>

#include "daemon/analysis/wait_creations.h"
#include "daemon/analysis/wait_transfers.h"

static void free_group(void *value)
{
    struct known_group *group = value;
    free(group->members);
    free(group);
}

static void index_groups(struct graph_builder *builder)
{
    for (size_t position = 0; position < builder->graph->size; position++) {
        const struct waiting_rank *rank = &builder->graph->ranks[position];
        for (size_t i = 0; i < rank->state->group_count; i++) {
            const struct group_state *state = &rank->state->groups[i];
            struct known_group *group = map_get_text(&builder->groups, state->name);
            if (!group) {
                group = xcalloc(1, sizeof *group);
                group->fewest = group->ended = INT64_MAX;
                map_put_text(&builder->groups, state->name, group);
            }
            *ARRAY_PUSH(group->members, group->count) = (struct group_member){(int)position, state};
            group->size = MAX_OF(group->size, state->size);
            if (rank->standing != STANDING_MOVING && rank->standing != STANDING_UNSEEN)
                group->fewest = MIN_OF(group->fewest, state->enqueued.number);
            if (rank->standing == STANDING_STILL)
                group->ended = MIN_OF(group->ended, state->completed);
        }
    }
    MAP_FOREACH(entry, &builder->groups)
        known_group_sort(map_value(entry));
}

static void wait_in_collective(struct graph_builder *builder, struct known_group *group,
                               const struct awaited_call *wait)
{
    struct wait_graph *graph = builder->graph;
    wait_edges_note_waiting(graph, wait);
    for (size_t i = 0; i < group->node_count; i++) {
        const struct awaited_call *other = &graph->nodes[group->nodes[i]].in;
        if (other->call.number == wait->call.number && other->connecting == wait->connecting) {
            wait_edges_enter(graph, group->nodes[i], wait);
            return;
        }
    }
    if (group->node_count == MOST_NODES_OF_A_GROUP) {
        graph->nodes[wait->waiter].unseen = true;
        return;
    }
    int node = group->nodes[group->node_count++] = wait_edges_add_node(builder);
    wait_edges_enter(graph, node, wait);
}

static bool is_current(enum standing standing)
{
    return standing != STANDING_SILENT && standing != STANDING_UNSEEN;
}

static void follow_early_collective(struct graph_builder *builder, struct known_group *group,
                                    int position, const struct group_state *state)
{
    const struct call *last = group_state_find(state, state->completed);
    if (state->completed <= MIN_OF(group->ended, group->fewest) || !last ||
        last->op == UNKNOWN_INDEX || collective_has_root(last->op))
        return;
    struct awaited_call wait = {position, state, *last};
    wait.call.number = wait.call.through = state->completed;
    wait_in_collective(builder, group, &wait);
}

static void follow_started(struct graph_builder *builder, int position,
                           const struct group_state *state)
{
    struct known_group *group = map_get_text(&builder->groups, state->name);
    bool in_collective = false;
    for (const struct call *call = state->pending; call < state->pending + state->pending_count;
         call++) {
        const struct awaited_call wait = {position, state, *call};
        if (call->queued)
            continue;
        if (call_is_transfer(call))
            wait_transfers_follow(builder->graph, group, &wait);
        else if (!in_collective)
            wait_in_collective(builder, group, &wait);
        in_collective |= !call_is_transfer(call);
    }
    if (!builder->graph->ranks[position].ends_early)
        return;
    if (!in_collective)
        follow_early_collective(builder, group, position, state);
    wait_transfers_follow_ended(builder->graph, group, position, state);
}

/* With no sight of kernels, a call is unfinished if a peer has yet to make it. */
static void follow_counts(struct graph_builder *builder, int position,
                          const struct group_state *state)
{
    struct known_group *group = map_get_text(&builder->groups, state->name);
    if (state->enqueued.number > group->fewest) {
        struct call call = {.number = group->fewest + 1, .op = UNKNOWN_INDEX};
        if (state->enqueued.number == call.number)
            call = state->enqueued;
        wait_in_collective(builder, group, &(struct awaited_call){position, state, call});
    }
    wait_transfers_follow_counts(builder->graph, group, position, state);
}

static void follow_connecting(struct graph_builder *builder, int position,
                              const struct group_state *state)
{
    struct known_group *group = map_get_text(&builder->groups, state->name);
    struct awaited_call wait = {position, state, {.op = UNKNOWN_INDEX}, .connecting = true};
    if (state->in_call) {
        wait.call.number = state->enqueued.number + 1;
        wait_in_collective(builder, group, &wait);
    } else if (state->in_transfer) {
        /* NCCL does not say with whom, which leaves no doubt only in a pair. */
        const struct group_member *peer = known_group_find(group, !state->rank);
        wait_edges_note_waiting(builder->graph, &wait);
        if (state->size == 2 && peer && !peer->state->in_transfer)
            wait_edges_add(builder->graph, position, peer->position, &wait);
        else
            builder->graph->nodes[position].unseen = true;
    }
}

static void follow_rank(struct graph_builder *builder, int position)
{
    const struct waiting_rank *rank = &builder->graph->ranks[position];
    const struct rank_state *state = rank->state;
    for (size_t i = 0; i < state->group_count; i++)
        (rank->counts_only ? follow_counts : follow_started)(builder, position, &state->groups[i]);
    if (!builder->graph->nodes[position].waits && !rank_state_pending(state))
        for (size_t i = 0; i < state->group_count; i++)
            follow_connecting(builder, position, &state->groups[i]);
    builder->graph->nodes[position].unseen |= rank->waits_unseen;
}

static bool has_entered(const struct group_state *member, const struct awaited_call *wait)
{
    int64_t launched = member->enqueued.number;
    return (wait->connecting ? launched + member->in_call : launched - member->queued) >=
           wait->call.number;
}

/* Boyer and Moore's vote finds the call that most have made, if there is such a one. */
static void find_odd_calls(const struct known_group *group, struct wait_node *node)
{
    const struct call *usual = NULL;
    size_t lead = 0, known = 0;
    for (size_t i = 0; i < group->count; i++) {
        const struct call *call = group_state_find(group->members[i].state, node->in.call.number);
        usual = call && lead == 0 ? call : usual;
        if (call && call_is_like(call, usual))
            lead++;
        else if (call)
            lead--;
    }
    struct ranks all = {0};
    for (size_t i = 0; i < group->count; i++) {
        const struct call *call = group_state_find(group->members[i].state, node->in.call.number);
        known += call != NULL;
        if (call)
            ranks_add(&all, group->members[i].position);
        if (call && usual && !call_is_like(call, usual))
            ranks_add(&node->odd, group->members[i].position);
    }
    if (2 * node->odd.count >= known)
        ranks_add_all(&node->odd, &all);
    ranks_free(&all);
}

/* A member that is not yet reported as still has not said which call it made, and may turn the
 * vote. */
static bool awaits_votes(struct wait_graph *graph, const struct known_group *group, int index)
{
    struct wait_node *node = &graph->nodes[index];
    size_t known = 0;
    for (const struct group_member *at = group->members; at < group->members + group->count; at++)
        known += group_state_find(at->state, node->in.call.number) != NULL;
    if (2 * (known - node->odd.count) > group->count)
        return false;
    for (const struct group_member *at = group->members; at < group->members + group->count; at++)
        if (graph->ranks[at->position].standing == STANDING_MOVING)
            wait_edges_add(graph, index, at->position, &node->in);
    return graph->edges.nodes[index].count > 0;
}

static void follow_collective(struct wait_graph *graph, const struct known_group *group, int index)
{
    struct wait_node *node = &graph->nodes[index];
    if (!node->in.connecting)
        find_odd_calls(group, node);
    if (node->odd.count > 0) {
        if (awaits_votes(graph, group, index))
            ranks_free(&node->odd);
        return;
    }
    const struct group_member *end = group->members + group->count;
    for (const struct group_member *at = group->members; at < end; at++)
        if (is_current(graph->ranks[at->position].standing) && !has_entered(at->state, &node->in))
            wait_edges_add(graph, index, at->position, &node->in);
    if (graph->edges.nodes[index].count > 0)
        return;
    node->unseen = (size_t)MAX_OF(group->size, 2) > group->count;
    for (const struct group_member *at = group->members; at < end; at++) {
        enum standing standing = graph->ranks[at->position].standing;
        node->unseen |= standing == STANDING_UNSEEN;
        if (standing_has_failed(standing))
            wait_edges_add(graph, index, at->position, &node->in);
    }
}

struct wait_graph wait_graph_build(const struct waiting_rank *ranks, size_t size)
{
    struct wait_graph graph = {ranks, size};
    struct graph_builder builder = {&graph};
    for (size_t i = 0; i < size; i++)
        wait_edges_add_node(&builder);
    index_groups(&builder);
    for (size_t i = 0; i < size; i++)
        if (ranks[i].standing == STANDING_STILL)
            follow_rank(&builder, (int)i);
    MAP_FOREACH(entry, &builder.groups) {
        const struct known_group *group = map_value(entry);
        for (size_t i = 0; i < group->node_count; i++)
            follow_collective(&graph, group, group->nodes[i]);
    }
    wait_creations_follow(&builder);
    map_clear(&builder.groups, free_group);
    return graph;
}

void wait_graph_free(struct wait_graph *graph)
{
    for (size_t i = 0; i < graph->edges.size; i++) {
        ranks_free(&graph->nodes[i].entered);
        ranks_free(&graph->nodes[i].odd);
        ranks_free(&graph->nodes[i].absent);
    }
    free(graph->nodes);
    digraph_free(&graph->edges);
}
