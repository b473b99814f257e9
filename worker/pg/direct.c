/* The direct path: calls on the caller's own stream, and our kernels over peer memory. */
#include <stdlib.h>

#include "proto/util/clock.h"
#include "worker/pg/group.h"

struct peer_offer {
    uint32_t rank;
    int32_t host;
    unsigned char handle[PEER_HANDLE_SIZE];
};

struct comm *group_connect(struct group *group, struct error *err)
{
    struct communicator *communicator = TAILQ_FIRST(&group->cache);
    if (!communicator) {
        error_set(err, "rank %d is no member of group %s", group->pg->config.rank, group->name);
        return NULL;
    }
    if (communicator->comm)
        return communicator_check(communicator, err) < 0 ? NULL : communicator->comm;

    host_barrier_begin(group);
    if (communicator_connect(communicator, err) < 0)
        return NULL;
    host_barrier_end(group);
    return communicator->comm;
}

int group_launch(struct group *group, const struct collective *call, struct stream *stream,
                 struct error *err)
{
    if (group->rank < 0)
        return 0;
    struct communicator *communicator = group_communicator(group, call, err);
    return communicator ? communicator_call(communicator, ROUTE_LIBRARY, call, stream, err) : -1;
}

int group_launch_peer(struct group *group, enum peer_kernel kernel, const struct collective *call,
                      struct stream *stream, struct error *err)
{
    struct communicator *communicator = TAILQ_FIRST(&group->cache);
    if (!communicator)
        return 0;
    if (!communicator->reducer)
        return error_set(err, "group %s has no peer memory", group->name);
    return communicator_call(
        communicator, kernel == PEER_ONE_SHOT ? ROUTE_ONE_SHOT : ROUTE_TWO_SHOT, call, stream, err);
}

void *group_peer_memory(struct group *group)
{
    struct peer_reducer *reducer = TAILQ_FIRST(&group->cache)->reducer;
    return group->pg->config.backend->peers->shared_memory(reducer);
}

int group_drain(struct group *group, struct stream *stream, struct error *err)
{
    struct communicator *communicator = TAILQ_FIRST(&group->cache);

    if (communicator && communicator_await_stream(communicator, stream, err) < 0)
        return -1;
    TAILQ_FOREACH(communicator, &group->cache, in_group) {
        if (communicator_inspect(communicator, err) < 0)
            return -1;
        communicator_settle(communicator);
    }
    return 0;
}

/* A handle from another host must never be opened: there it names nothing, or other memory. */
static int map_peers(const struct peer_ops *peers, struct peer_reducer *reducer,
                     const struct peer_offer *mine, const struct buf *offers, struct error *err)
{
    unsigned char handles[PEER_MAX_RANKS][PEER_HANDLE_SIZE] = {0};

    for (size_t at = 0; at + sizeof *mine <= offers->length; at += sizeof *mine) {
        struct peer_offer offer;
        memcpy(&offer, offers->data + at, sizeof offer);
        if (offer.host != mine->host)
            return error_set(err, "peer memory serves the ranks of one host");
        if (offer.rank < PEER_MAX_RANKS)
            memcpy(handles[offer.rank], offer.handle, sizeof offer.handle);
    }
    return peers->connect(reducer, &handles[0][0], err);
}

/* As group_connect_peers. On 0, no member has another's memory open any more. */
static int open_peers(struct group *group, struct peer_reducer *reducer,
                      const struct peer_offer *mine, struct error *err)
{
    const struct peer_ops *peers = group->pg->config.backend->peers;
    struct buf offers = {0};

    bool met = host_barrier_gather(group, mine, sizeof *mine, &offers, err) == 0;
    bool connected = met && map_peers(peers, reducer, mine, &offers, err) == 0;
    buf_free(&offers);
    if (!met)
        return -1;
    int agreed = group_host_agree(group, connected ? NULL : err->text, err);
    if (agreed == 1)
        return 1;
    peers->disconnect(reducer);
    return agreed < 0 ? -1 : group_host_barrier(group, err);
}

int group_connect_peers(struct group *group, struct error *err)
{
    const struct backend *backend = group->pg->config.backend;
    struct communicator *communicator = TAILQ_FIRST(&group->cache);

    if (!communicator || communicator->reducer)
        return 1;
    if (!backend->peers) {
        error_set(err, "the %s backend has no peer memory", backend->name);
        return 0;
    }
    if (group_size(group) > PEER_MAX_RANKS) {
        error_set(err, "peer memory serves at most %d ranks", PEER_MAX_RANKS);
        return 0;
    }

    struct board *board = group->pg->config.board;
    enum board_activity before = board_set_activity(board, BOARD_CONNECTING);
    struct peer_offer mine = {.rank = (uint32_t)group->rank, .host = group->pg->config.host};
    struct peer_reducer *reducer = backend->peers->create(group->rank, group_size(group),
                                                          group->options.timeout, mine.handle, err);
    int agreed = group_host_agree(group, reducer ? NULL : err->text, err);
    if (agreed == 1)
        agreed = open_peers(group, reducer, &mine, err);
    if (agreed == 1) {
        pthread_mutex_lock(&communicator->lock);
        communicator->reducer = reducer;
        pthread_mutex_unlock(&communicator->lock);
    } else if (reducer) {
        backend->peers->destroy(reducer);
    }
    if (agreed >= 0)
        board_set_activity(board, before);
    return agreed;
}
