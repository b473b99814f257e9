/* A channel's communicator: its lazy creation, the calls on it, and its end. What became of those
 * calls is in progress.c. */
#include "worker/pg/channel.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/clock.h"

struct channel *channel_create(const struct pg_config *config, const struct group_options *options,
                               const char *group_name, int rank, int size, int peer)
{
    struct channel *channel = xcalloc(1, sizeof *channel);
    channel->config = config;
    channel->options = options;
    channel->peer = peer;
    if (peer == NO_PEER) {
        channel->rank = rank;
        channel->size = size;
        snprintf(channel->key, sizeof channel->key, "%d", config->device);
        snprintf(channel->name, sizeof channel->name, "%s", group_name);
    } else {
        channel->rank = rank > peer;
        channel->size = 2;
        snprintf(channel->key, sizeof channel->key, "%d:%d", MIN_OF(rank, peer),
                 MAX_OF(rank, peer));
        snprintf(channel->name, sizeof channel->name, "%s/%s", group_name, channel->key);
    }
    channel->ledger = board_open_group(config->board, channel->name, channel->size);
    pthread_mutex_init(&channel->lock, NULL);
    TAILQ_INIT(&channel->pending);
    TAILQ_INIT(&channel->spare);
    return channel;
}

/* The id is the address of a listener in the process that made it, so a member must. */
static int share_id(struct channel *channel, unsigned char id[COMM_ID_SIZE], int64_t deadline,
                    struct error *err)
{
    const struct pg_config *config = channel->config;
    char key[CHANNEL_NAME_SIZE + 8];
    snprintf(key, sizeof key, "id/%s", channel->name);

    if (channel->rank == 0) {
        if (config->backend->comm_make_id(id, err) < 0)
            return -1;
        return store_client_set(config->store, key, id, COMM_ID_SIZE, deadline, err);
    }
    struct buf value = {0};
    int result = store_client_get(config->store, key, &value, deadline, err);
    if (result == 0 && value.length != COMM_ID_SIZE)
        result = error_set(err, "the store holds %zu bytes under %s, not an id", value.length, key);
    if (result == 0)
        memcpy(id, value.data, COMM_ID_SIZE);
    buf_free(&value);
    return result;
}

int channel_connect(struct channel *channel, struct error *err)
{
    if (channel_check(channel, err) < 0)
        return -1;
    if (channel->comm)
        return 0;

    const struct pg_config *config = channel->config;
    int64_t deadline = clock_now() + channel->options->timeout;
    unsigned char id[COMM_ID_SIZE];
    struct comm *comm = NULL;

    board_phase(config->board, "creating the communicator of group %s", channel->name);
    config->backend->range_push("create communicator");
    if (share_id(channel, id, deadline, err) == 0)
        comm = config->backend->comm_create(id, channel->rank, channel->size, deadline, err);
    config->backend->range_pop();
    if (!comm) {
        error_wrap(err, "creating the communicator of group %s", channel->name);
        channel_fail(channel, err);
        return -1;
    }
    pthread_mutex_lock(&channel->lock);
    channel->comm = comm;
    pthread_mutex_unlock(&channel->lock);
    board_phase(config->board, "communicating in group %s", channel->name);
    return 0;
}

struct stream *channel_follow(struct channel *channel, struct stream *stream, struct error *err)
{
    const struct backend *backend = channel->config->backend;

    if (!channel->stream)
        channel->stream = backend->stream_create(channel->options->high_priority, err);
    if (channel->stream && !channel->fence)
        channel->fence = backend->event_create(false, err);
    /* One event serves every call: a wait refers to the record that precedes it. */
    if (!channel->fence || backend->event_record(channel->fence, stream, err) < 0 ||
        backend->stream_wait(channel->stream, channel->fence, err) < 0)
        return NULL;
    return channel->stream;
}

static int enter_library(struct channel *channel, const struct collective *call, struct error *err)
{
    pthread_mutex_lock(&channel->lock);
    bool failed = channel->failed;
    if (failed) {
        *err = channel->failure;
    } else {
        channel->in_library = true;
        channel->enqueued++;
    }
    pthread_mutex_unlock(&channel->lock);
    if (failed)
        return -1;

    /* A send and its receive are one call to whoever compares the members' boards. */
    struct collective published = *call;
    if (channel->peer != NO_PEER)
        published.op = OP_SENDRECV;
    board_enqueued(channel->ledger, channel->enqueued, &published);
    return 0;
}

/* Makes up for an abort that had to wait for the library to return. */
static int leave_library(struct channel *channel, int result, struct error *err)
{
    board_returned(channel->ledger);
    pthread_mutex_lock(&channel->lock);
    channel->in_library = false;
    if (channel->failed) {
        *err = channel->failure;
        result = -1;
    }
    pthread_mutex_unlock(&channel->lock);
    if (result < 0)
        channel_fail(channel, err);
    return result;
}

static int launch(struct channel *channel, enum route route, const struct collective *call,
                  struct stream *stream, struct error *err)
{
    const struct backend *backend = channel->config->backend;
    int result;

    if (route == ROUTE_LIBRARY) {
        if (!channel->comm && channel_connect(channel, err) < 0)
            return -1;
        result = backend->comm_enqueue(channel->comm, call, stream, err);
    } else {
        enum peer_kernel kernel = route == ROUTE_ONE_SHOT ? PEER_ONE_SHOT : PEER_TWO_SHOT;
        result = backend->peers->all_reduce(channel->reducer, kernel, call, stream, err);
    }
    if (result < 0)
        return error_wrap(err, "%s %" PRIu64 " of group %s", collective_op_names[call->op],
                          channel->enqueued, channel->name);
    return 0;
}

int channel_call(struct channel *channel, enum route route, const struct collective *call,
                 struct stream *stream, struct error *err)
{
    const struct pg_hooks *hooks = channel->config->hooks;
    struct collective made = *call;

    if (channel->peer != NO_PEER)
        made.root = 1 - channel->rank;
    if (hooks && hooks->before && !hooks->before(hooks->arg, &made, stream))
        return 0;
    if (enter_library(channel, &made, err) < 0 ||
        leave_library(channel, launch(channel, route, &made, stream, err), err) < 0)
        return -1;
    if (hooks && hooks->after)
        hooks->after(hooks->arg, &made, stream);
    return 0;
}

void channel_begin_close(struct channel *channel)
{
    const struct pg_config *config = channel->config;

    if (channel->comm && !channel->teardown)
        channel->teardown =
            teardown_start(config->backend, config->device, channel->comm, channel->failed);
}

/* A stream that has failed runs nothing more, so it counts as idle. */
static bool idle_by(const struct backend *backend, struct stream *stream, int64_t deadline)
{
    struct error ignored;
    while (backend->stream_query(stream, &ignored) == READY_NOT_YET) {
        if (clock_now() > deadline)
            return false;
        backend->pause();
    }
    return true;
}

static void release_device_objects(struct channel *channel)
{
    const struct backend *backend = channel->config->backend;

    for (struct work *work = SLIST_FIRST(&channel->works); work; work = SLIST_NEXT(work, sibling))
        backend->event_destroy(work->end);
    if (channel->reducer)
        backend->peers->destroy(channel->reducer);
    if (channel->fence)
        backend->event_destroy(channel->fence);
    if (channel->stream)
        backend->stream_destroy(channel->stream);
}

int channel_finish_close(struct channel *channel, int64_t deadline, struct error *err)
{
    enum readiness closed = READY;

    if (channel->teardown)
        closed = teardown_finish(channel->teardown, deadline, err);
    if (closed != READY_NOT_YET && channel->stream &&
        !idle_by(channel->config->backend, channel->stream, deadline)) {
        error_set(err, "its stream is still busy");
        closed = READY_NOT_YET;
    }
    if (closed != READY_NOT_YET)
        release_device_objects(channel);
    if (closed != READY)
        error_wrap(err, "shutting down group %s", channel->name);

    while (!SLIST_EMPTY(&channel->works)) {
        struct work *work = SLIST_FIRST(&channel->works);
        SLIST_REMOVE_HEAD(&channel->works, sibling);
        free(work);
    }
    board_close_group(channel->ledger);
    pthread_mutex_destroy(&channel->lock);
    free(channel);
    return closed == READY ? 0 : -1;
}
