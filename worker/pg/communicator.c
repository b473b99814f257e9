/* A communicator's lazy creation, the calls on it, and its end. What became of those
 * calls is in completion.c. */
#include "worker/pg/communicator.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/clock.h"

struct communicator *communicator_create(const struct pg_config *config,
                                         const struct group_options *options,
                                         const char *group_name, int rank, int size, int peer)
{
    struct communicator *communicator = xcalloc(1, sizeof *communicator);
    communicator->config = config;
    communicator->options = options;
    communicator->peer = peer;
    if (peer == NO_PEER) {
        communicator->rank = rank;
        communicator->size = size;
        snprintf(communicator->key, sizeof communicator->key, "%d", config->device);
        snprintf(communicator->name, sizeof communicator->name, "%s", group_name);
    } else {
        communicator->rank = rank > peer;
        communicator->size = 2;
        snprintf(communicator->key, sizeof communicator->key, "%d:%d", MIN_OF(rank, peer),
                 MAX_OF(rank, peer));
        snprintf(communicator->name, sizeof communicator->name, "%s/%s", group_name,
                 communicator->key);
    }
    communicator->on_board =
        board_open_group(config->board, communicator->name, communicator->size);
    pthread_mutex_init(&communicator->lock, NULL);
    TAILQ_INIT(&communicator->pending);
    TAILQ_INIT(&communicator->spare);
    return communicator;
}

/* The id is the address of a listener in the process that made it, so a member must. */
static int share_id(struct communicator *communicator, unsigned char id[COMM_ID_SIZE],
                    int64_t deadline, struct error *err)
{
    const struct pg_config *config = communicator->config;
    char key[COMMUNICATOR_NAME_SIZE + 8];
    snprintf(key, sizeof key, "id/%s", communicator->name);

    if (communicator->rank == 0) {
        if (config->backend->comm_make_id(id, err) < 0)
            return -1;
        return store_client_set(config->store, key, id, COMM_ID_SIZE, deadline, err);
    }
    return store_client_get_exactly(config->store, key, id, COMM_ID_SIZE, deadline, err);
}

int communicator_connect(struct communicator *communicator, struct error *err)
{
    if (communicator_check(communicator, err) < 0)
        return -1;
    if (communicator->comm)
        return 0;

    const struct pg_config *config = communicator->config;
    int64_t deadline = clock_now() + communicator->options->timeout;
    unsigned char id[COMM_ID_SIZE];
    struct comm *comm = NULL;

    board_set_activity(config->board, BOARD_CONNECTING);
    board_phase(config->board, "creating the communicator of group %s", communicator->name);
    config->backend->range_push("create communicator");
    if (config->hooks && config->hooks->before_connect)
        config->hooks->before_connect(config->hooks->arg);
    if (share_id(communicator, id, deadline, err) == 0)
        comm =
            config->backend->comm_create(id, communicator->rank, communicator->size, deadline, err);
    config->backend->range_pop();
    if (!comm) {
        error_wrap(err, "creating the communicator of group %s", communicator->name);
        communicator_fail(communicator, err);
        return -1;
    }
    pthread_mutex_lock(&communicator->lock);
    communicator->comm = comm;
    pthread_mutex_unlock(&communicator->lock);
    board_end_connecting(config->board);
    board_phase(config->board, "communicating in group %s", communicator->name);
    return 0;
}

struct stream *communicator_follow(struct communicator *communicator, struct stream *stream,
                                   struct error *err)
{
    const struct backend *backend = communicator->config->backend;

    if (!communicator->stream)
        communicator->stream = backend->stream_create(communicator->options->high_priority, err);
    if (communicator->stream && !communicator->fence)
        communicator->fence = backend->event_create(false, err);
    /* One event serves every call: a wait refers to the record that precedes it. */
    if (!communicator->fence || backend->event_record(communicator->fence, stream, err) < 0 ||
        backend->stream_wait(communicator->stream, communicator->fence, err) < 0)
        return NULL;
    return communicator->stream;
}

static int enter_library(struct communicator *communicator, const struct collective *call,
                         struct error *err)
{
    pthread_mutex_lock(&communicator->lock);
    bool failed = communicator->failed;
    if (failed) {
        *err = communicator->failure;
    } else {
        communicator->in_library = true;
        communicator->enqueued++;
        communicator->enqueued_bytes = data_bytes(call);
    }
    pthread_mutex_unlock(&communicator->lock);
    if (failed)
        return -1;

    /* A send and its receive are one call to whoever compares the members' boards. */
    struct board_call published = {call->op, call->type, call->count};
    if (communicator->peer != NO_PEER)
        published.op = OP_SENDRECV;
    board_enqueued(communicator->on_board, communicator->enqueued, &published);
    return 0;
}

/* Makes up for an abort that had to wait for the library to return. */
static int leave_library(struct communicator *communicator, int result, struct error *err)
{
    board_returned(communicator->on_board);
    pthread_mutex_lock(&communicator->lock);
    communicator->in_library = false;
    if (communicator->failed) {
        *err = communicator->failure;
        result = -1;
    }
    pthread_mutex_unlock(&communicator->lock);
    if (result < 0)
        communicator_fail(communicator, err);
    return result;
}

/* NCCL connects its transports only now, so this is still part of creating the communicator. */
static int enqueue_first(struct communicator *communicator, const struct collective *call,
                         struct stream *stream, struct error *err)
{
    const struct pg_config *config = communicator->config;
    communicator->library_used = true;
    board_set_activity(config->board, BOARD_CONNECTING);
    if (config->backend->comm_enqueue(communicator->comm, call, stream, err) < 0)
        return -1;
    board_end_connecting(config->board);
    board_set_connected(config->board);
    return 0;
}

static int launch(struct communicator *communicator, enum route route,
                  const struct collective *call, struct stream *stream, struct error *err)
{
    const struct backend *backend = communicator->config->backend;
    int result;

    if (route == ROUTE_LIBRARY) {
        if (!communicator->comm && communicator_connect(communicator, err) < 0)
            return -1;
        result = communicator->library_used
                     ? backend->comm_enqueue(communicator->comm, call, stream, err)
                     : enqueue_first(communicator, call, stream, err);
    } else {
        enum peer_kernel kernel = route == ROUTE_ONE_SHOT ? PEER_ONE_SHOT : PEER_TWO_SHOT;
        result = backend->peers->all_reduce(communicator->reducer, kernel, call, stream, err);
    }
    if (result < 0)
        return error_wrap(err, "%s %" PRIu64 " of group %s", collective_op_names[call->op],
                          communicator->enqueued, communicator->name);
    return 0;
}

int communicator_call(struct communicator *communicator, enum route route,
                      const struct collective *call, struct stream *stream, struct error *err)
{
    const struct pg_hooks *hooks = communicator->config->hooks;
    struct collective made = *call;

    if (communicator->peer != NO_PEER)
        made.root = 1 - communicator->rank;
    if (hooks && hooks->before)
        hooks->before(hooks->arg, &made, stream);
    if (enter_library(communicator, &made, err) < 0 ||
        leave_library(communicator, launch(communicator, route, &made, stream, err), err) < 0)
        return -1;
    if (hooks && hooks->after)
        hooks->after(hooks->arg, &made, stream);
    return 0;
}

void communicator_begin_close(struct communicator *communicator)
{
    const struct pg_config *config = communicator->config;

    if (communicator->comm && !communicator->teardown)
        communicator->teardown = teardown_start(config->backend, config->device, communicator->comm,
                                                communicator->failed);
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

static void release_device_objects(struct communicator *communicator)
{
    const struct backend *backend = communicator->config->backend;

    for (struct work *work = SLIST_FIRST(&communicator->works); work;
         work = SLIST_NEXT(work, sibling))
        backend->event_destroy(work->end);
    if (communicator->reducer)
        backend->peers->destroy(communicator->reducer);
    if (communicator->fence)
        backend->event_destroy(communicator->fence);
    if (communicator->stream)
        backend->stream_destroy(communicator->stream);
}

int communicator_finish_close(struct communicator *communicator, int64_t deadline,
                              struct error *err)
{
    enum readiness closed = READY;

    if (communicator->teardown)
        closed = teardown_finish(communicator->teardown, deadline, err);
    if (closed != READY_NOT_YET && communicator->stream &&
        !idle_by(communicator->config->backend, communicator->stream, deadline)) {
        error_coded(err, ERROR_TIMEOUT, "its stream is still busy");
        closed = READY_NOT_YET;
    }
    if (closed != READY_NOT_YET)
        release_device_objects(communicator);
    if (closed != READY)
        error_wrap(err, "shutting down group %s", communicator->name);

    while (!SLIST_EMPTY(&communicator->works)) {
        struct work *work = SLIST_FIRST(&communicator->works);
        SLIST_REMOVE_HEAD(&communicator->works, sibling);
        free(work);
    }
    board_close_group(communicator->on_board);
    pthread_mutex_destroy(&communicator->lock);
    free(communicator);
    return closed == READY ? 0 : -1;
}
