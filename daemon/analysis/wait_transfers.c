#include "daemon/analysis/wait_transfers.h"

enum {
    LONGEST_WHOLE_LIST = 40 /* of unfinished calls; one as long may have been cut */
};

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

void wait_transfers_follow(struct wait_graph *graph, const struct known_group *group,
                           const struct awaited_call *wait)
{
    struct wait_node *node = &graph->nodes[wait->waiter];
    const struct group_member *peer = known_group_find(group, wait->call.peer);
    wait_edges_note_waiting(graph, wait);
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
        wait_edges_add(graph, wait->waiter, peer->position, wait);
}

/* The number of the latest receive from that peer which is not listed as unfinished. */
static int64_t last_ended_receive(const struct group_state *state, const struct peer_calls *peer)
{
    for (const struct call *at = state->pending; at < state->pending + state->pending_count; at++)
        if (at->op == OP_RECV && at->peer == peer->peer)
            return at->number == UNNUMBERED ? 0 : at->number - 1;
    return state->pending_count < LONGEST_WHOLE_LIST ? peer->receives : 0;
}

void wait_transfers_follow_ended(struct wait_graph *graph, const struct known_group *group,
                                 int position, const struct group_state *state)
{
    for (const struct peer_calls *at = state->peers; at < state->peers + state->peer_count; at++) {
        const struct group_member *peer = known_group_find(group, at->peer);
        const struct call last = {
            .number = last_ended_receive(state, at), .op = OP_RECV, .peer = at->peer};
        if (!peer || last.number <= 0 || graph->ranks[peer->position].standing != STANDING_STILL)
            continue;
        const struct call *send = find_counterpart(peer->state, state->rank, &last);
        int64_t sends = count_answers(peer->state, state->rank, &last);
        if (send ? send->queued && send->number != UNNUMBERED : sends >= 0 && sends < last.number)
            wait_transfers_follow(graph, group, &(struct awaited_call){position, state, last});
    }
}

void wait_transfers_follow_counts(struct wait_graph *graph, const struct known_group *group,
                                  int position, const struct group_state *state)
{
    for (const struct peer_calls *at = state->peers; at < state->peers + state->peer_count; at++) {
        const struct group_member *peer = known_group_find(group, at->peer);
        const struct call latest[] = {{.number = at->sends, .op = OP_SEND, .peer = at->peer},
                                      {.number = at->receives, .op = OP_RECV, .peer = at->peer}};
        for (size_t i = 0; peer && i < COUNT_OF(latest); i++) {
            int64_t answers = count_answers(peer->state, state->rank, &latest[i]);
            if (answers >= 0 && answers < latest[i].number &&
                graph->ranks[peer->position].standing != STANDING_MOVING)
                wait_transfers_follow(graph, group,
                                      &(struct awaited_call){position, state, latest[i]});
        }
    }
}
