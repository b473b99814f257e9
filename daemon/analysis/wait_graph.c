/* Only a call that the GPU has started waits for other ranks. One that is queued waits for its own
 * GPU, and so for whatever that rank has started, if anything.
 *
 * A collective waits for each member that has not started it. If there is none, it waits for those
 * that are gone, stopped or silent, since it needs them to its end. The nth receive waits for its
 * peer's nth send, and the reverse. A thread that is inside a call which it has not launched is
 * connecting, and waits for the members that have not made the call.
 *
 * NCCL reports a kernel's end when its first thread is done, and in a tree or a batch of transfers
 * that thread may only have sent. So a call that cannot have ended without its peers is taken to
 * run on, whatever was reported. */
#include "daemon/analysis/wait_graph.h"

#include <stdlib.h>

#include "proto/util/map.h"

enum {
    MOST_NODES_OF_A_GROUP = 32,
    LONGEST_WHOLE_LIST = 40, /* of unfinished calls; one as long may have been cut */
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

static void free_group(void *value)
{
    struct known_group *group = value;
    free(group->members);
    free(group);
}

static int by_rank(const void *left, const void *right)
{
    int a = ((const struct group_member *)left)->state->rank;
    int b = ((const struct group_member *)right)->state->rank;
    return (a > b) - (a < b);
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
    MAP_FOREACH(entry, &builder->groups) {
        struct known_group *group = map_value(entry);
        qsort(group->members, group->count, sizeof *group->members, by_rank);
    }
}

static int add_node(struct graph_builder *builder)
{
    ARRAY_PUSH(builder->graph->nodes, builder->node_count);
    return digraph_add_node(&builder->graph->edges);
}

static bool has_waited_longer(const struct wait_graph *graph, const struct awaited_call *wait,
                              const struct awaited_call *other)
{
    return graph->ranks[wait->waiter].still_for > graph->ranks[other->waiter].still_for;
}

static void add_wait(struct wait_graph *graph, int from, int to, const struct awaited_call *wait)
{
    struct wait_node *target = &graph->nodes[to];
    digraph_add_edge(&graph->edges, from, to);
    if (!target->awaited || has_waited_longer(graph, wait, &target->awaited_in))
        target->awaited_in = *wait;
    target->awaited = true;
}

static void note_waiting(struct wait_graph *graph, const struct awaited_call *wait)
{
    struct wait_node *node = &graph->nodes[wait->waiter];
    node->only_receives = wait->call.op == OP_RECV && (!node->waits || node->only_receives);
    if (!node->waits)
        node->in = *wait;
    node->waits = true;
}

static void enter(struct wait_graph *graph, int collective, const struct awaited_call *wait)
{
    struct wait_node *node = &graph->nodes[collective];
    if (!node->waits || has_waited_longer(graph, wait, &node->in))
        node->in = *wait;
    node->waits = true;
    ranks_add(&node->entered, wait->waiter);
    add_wait(graph, wait->waiter, collective, wait);
}

static void wait_in_collective(struct graph_builder *builder, struct known_group *group,
                               const struct awaited_call *wait)
{
    struct wait_graph *graph = builder->graph;
    note_waiting(graph, wait);
    for (size_t i = 0; i < group->node_count; i++) {
        const struct awaited_call *other = &graph->nodes[group->nodes[i]].in;
        if (other->call.number == wait->call.number && other->connecting == wait->connecting) {
            enter(graph, group->nodes[i], wait);
            return;
        }
    }
    if (group->node_count == MOST_NODES_OF_A_GROUP) {
        graph->nodes[wait->waiter].unseen = true;
        return;
    }
    int node = group->nodes[group->node_count++] = add_node(builder);
    enter(graph, node, wait);
}

static bool has_failed(enum standing standing)
{
    return standing == STANDING_GONE || standing == STANDING_STOPPED || standing == STANDING_SILENT;
}

static bool is_current(enum standing standing)
{
    return standing != STANDING_SILENT && standing != STANDING_UNSEEN;
}

static const struct group_member *find_member(const struct known_group *group, int rank)
{
    const struct group_member key = {.state = &(struct group_state){.rank = rank}};
    return bsearch(&key, group->members, group->count, sizeof key, by_rank);
}

/* The peer's unfinished call that answers `call`, of which it may not know the number. */
static const struct call *find_counterpart(const struct group_state *peer, int rank,
                                           const struct call *call)
{
    for (const struct call *at = peer->pending; at < peer->pending + peer->pending_count; at++)
        if (call_is_transfer(at) && at->op != call->op && at->peer == rank &&
            (at->number == UNNUMBERED || call->number == UNNUMBERED ||
             (at->number <= call->number && call->number <= at->through)))
            return at;
    return NULL;
}

/* How many calls the peer has made that answer calls like `call`; -1 if it cannot be told. */
static int64_t count_answers(const struct group_state *peer, int rank, const struct call *call)
{
    for (const struct peer_calls *at = peer->peers; at < peer->peers + peer->peer_count; at++)
        if (at->peer == rank)
            return call->op == OP_SEND ? at->receives : at->sends;
    return peer->more_peers ? -1 : 0;
}

static void wait_in_transfer(struct wait_graph *graph, const struct known_group *group,
                             const struct awaited_call *wait)
{
    struct wait_node *node = &graph->nodes[wait->waiter];
    const struct group_member *peer = find_member(group, wait->call.peer);
    note_waiting(graph, wait);
    if (!peer || graph->ranks[peer->position].standing == STANDING_UNSEEN) {
        node->unseen = true;
        return;
    }
    enum standing standing = graph->ranks[peer->position].standing;
    const struct call *counterpart = find_counterpart(peer->state, wait->group->rank, &wait->call);
    int64_t answers = count_answers(peer->state, wait->group->rank, &wait->call);
    bool over = !counterpart && answers >= wait->call.number &&
                (!peer->state->pending_count || !peer->state->pending->queued);
    node->matched |= standing == STANDING_STILL && (counterpart ? !counterpart->queued : over);
    if (standing != STANDING_STILL || !over)
        add_wait(graph, wait->waiter, peer->position, wait);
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

/* The number of the latest receive from that peer which is not listed as unfinished. */
static int64_t last_ended_receive(const struct group_state *state, const struct peer_calls *peer)
{
    for (const struct call *at = state->pending; at < state->pending + state->pending_count; at++)
        if (at->op == OP_RECV && at->peer == peer->peer)
            return at->number == UNNUMBERED ? 0 : at->number - 1;
    return state->pending_count < LONGEST_WHOLE_LIST ? peer->receives : 0;
}

static void follow_early_receives(struct wait_graph *graph, const struct known_group *group,
                                  int position, const struct group_state *state)
{
    for (const struct peer_calls *at = state->peers; at < state->peers + state->peer_count; at++) {
        const struct group_member *peer = find_member(group, at->peer);
        const struct call last = {
            .number = last_ended_receive(state, at), .op = OP_RECV, .peer = at->peer};
        if (!peer || last.number <= 0 || graph->ranks[peer->position].standing != STANDING_STILL)
            continue;
        const struct call *send = find_counterpart(peer->state, state->rank, &last);
        int64_t sends = count_answers(peer->state, state->rank, &last);
        if (send ? send->queued && send->number != UNNUMBERED : sends >= 0 && sends < last.number)
            wait_in_transfer(graph, group, &(struct awaited_call){position, state, last});
    }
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
            wait_in_transfer(builder->graph, group, &wait);
        else if (!in_collective)
            wait_in_collective(builder, group, &wait);
        in_collective |= !call_is_transfer(call);
    }
    if (!builder->graph->ranks[position].ends_early)
        return;
    if (!in_collective)
        follow_early_collective(builder, group, position, state);
    follow_early_receives(builder->graph, group, position, state);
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
    for (const struct peer_calls *at = state->peers; at < state->peers + state->peer_count; at++) {
        const struct group_member *peer = find_member(group, at->peer);
        const struct call latest[] = {{.number = at->sends, .op = OP_SEND, .peer = at->peer},
                                      {.number = at->receives, .op = OP_RECV, .peer = at->peer}};
        for (size_t i = 0; peer && i < COUNT_OF(latest); i++) {
            int64_t answers = count_answers(peer->state, state->rank, &latest[i]);
            if (answers >= 0 && answers < latest[i].number &&
                builder->graph->ranks[peer->position].standing != STANDING_MOVING)
                wait_in_transfer(builder->graph, group,
                                 &(struct awaited_call){position, state, latest[i]});
        }
    }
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
        const struct group_member *peer = find_member(group, !state->rank);
        note_waiting(builder->graph, &wait);
        if (state->size == 2 && peer && !peer->state->in_transfer)
            add_wait(builder->graph, position, peer->position, &wait);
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
        if (call && !call_is_like(call, usual))
            ranks_add(&node->odd, group->members[i].position);
    }
    if (2 * node->odd.count >= known)
        ranks_add_all(&node->odd, &all);
    ranks_free(&all);
}

/* A member that is not yet reported as still has not said which call it made, and may turn the
 * vote.
 */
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
            add_wait(graph, index, at->position, &node->in);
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
            add_wait(graph, index, at->position, &node->in);
    if (graph->edges.nodes[index].count > 0)
        return;
    node->unseen = (size_t)MAX_OF(group->size, 2) > group->count;
    for (const struct group_member *at = group->members; at < end; at++) {
        enum standing standing = graph->ranks[at->position].standing;
        node->unseen |= standing == STANDING_UNSEEN;
        if (has_failed(standing))
            add_wait(graph, index, at->position, &node->in);
    }
}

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
             has_failed(rank->standing)))
            add_wait(graph, index, (int)i, &node->in);
    }
    for (int number = 0; whole && number < joining->size; number++)
        if (!ranks_contain(&numbers, number))
            ranks_add(&node->absent, number);
    node->unseen |= !whole && node->entered.count < (size_t)joining->size;
    ranks_free(&numbers);
}

static void follow_creations(struct graph_builder *builder)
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
            *node = add_node(builder);
            map_put_text(&nodes, rank->joining.name, node);
        }
        const struct awaited_call wait = {(int)i, NULL, {.op = UNKNOWN_INDEX}};
        note_waiting(graph, &wait);
        enter(graph, *node, &wait);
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

struct wait_graph wait_graph_build(const struct waiting_rank *ranks, size_t size)
{
    struct wait_graph graph = {ranks, size};
    struct graph_builder builder = {&graph};
    for (size_t i = 0; i < size; i++)
        add_node(&builder);
    index_groups(&builder);
    for (size_t i = 0; i < size; i++)
        if (ranks[i].standing == STANDING_STILL)
            follow_rank(&builder, (int)i);
    MAP_FOREACH(entry, &builder.groups) {
        const struct known_group *group = map_value(entry);
        for (size_t i = 0; i < group->node_count; i++)
            follow_collective(&graph, group, group->nodes[i]);
    }
    follow_creations(&builder);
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
