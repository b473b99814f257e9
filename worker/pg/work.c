/* The fenced path: Work, futures and barriers. */
#include "worker/pg/group.h"

/* What a non-member gets. Never written. */
static struct work no_work = {.future = {.work = &no_work, .device = -1, .done = true}};

struct work *group_enqueue(struct group *group, const struct collective *call,
                           struct stream *stream, struct error *err)
{
    if (group->rank < 0)
        return &no_work;

    struct communicator *communicator = group_communicator(group, call, err);
    struct stream *carrier = communicator ? communicator_follow(communicator, stream, err) : NULL;
    if (!carrier || communicator_call(communicator, ROUTE_LIBRARY, call, carrier, err) < 0)
        return NULL;

    struct work *work = communicator_track(communicator, call, carrier, err);
    if (!work) {
        communicator_fail(communicator, err);
        return NULL;
    }
    work->blocking = group->options.blocking_wait;
    work->barrier = false;
    work->polls = 0;
    work->future = (struct future){.work = work, .device = group->pg->config.device, .done = true};
    return work;
}

struct work *group_enqueue_barrier(struct group *group, struct stream *stream, struct error *err)
{
    if (group->rank < 0)
        return &no_work;

    struct pg *pg = group->pg;
    const struct backend *backend = pg->config.backend;
    if (!pg->barrier_cell) {
        pg->barrier_cell = backend->allocate(sizeof(uint32_t), false, err);
        if (!pg->barrier_cell ||
            backend->set(pg->barrier_cell, 0, sizeof(uint32_t), stream, err) < 0)
            return NULL;
    }
    struct collective call = {
        .op = OP_ALL_REDUCE,
        .send = pg->barrier_cell,
        .recv = pg->barrier_cell,
        .count = 1,
        .type = TYPE_UINT32,
        .reduction = REDUCE_SUM,
    };
    struct work *work = group_enqueue(group, &call, stream, err);
    if (work)
        work->barrier = true;
    return work;
}

int group_barrier(struct group *group, struct stream *stream, struct error *err)
{
    struct work *work = group_enqueue_barrier(group, stream, err);
    int result = work ? work_wait(work, stream, err) : -1;
    work_release(work);
    return result;
}

static bool is_pending(struct work *work)
{
    pthread_mutex_lock(&work->communicator->lock);
    bool pending = work->pending;
    pthread_mutex_unlock(&work->communicator->lock);
    return pending;
}

/* Makes no call to the device, so that a default wait costs only its fence. */
static int known_failure(struct work *work, struct error *err)
{
    pthread_mutex_lock(&work->communicator->lock);
    bool failed = work->failed;
    pthread_mutex_unlock(&work->communicator->lock);
    return failed ? communicator_check(work->communicator, err) : 0;
}

bool work_is_completed(struct work *work)
{
    if (!work->communicator)
        return true;
    communicator_reap(work->communicator);
    return !is_pending(work);
}

int work_check(struct work *work, struct error *err)
{
    if (!work->communicator)
        return 0;
    communicator_reap(work->communicator);
    return known_failure(work, err);
}

static int order_after(struct work *work, struct stream *stream, struct error *err)
{
    if (known_failure(work, err) < 0)
        return -1;
    return work->communicator->config->backend->stream_wait(stream, work->end, err);
}

int work_wait(struct work *work, struct stream *stream, struct error *err)
{
    struct communicator *communicator = work->communicator;
    if (!communicator)
        return 0;
    if (order_after(work, stream, err) < 0)
        return -1;

    while (work->blocking && communicator_supervise(communicator) && is_pending(work)) {
        work->polls++;
        communicator->config->backend->pause();
    }
    if (known_failure(work, err) < 0)
        return -1;
    if (work->barrier && communicator_await_stream(communicator, stream, err) < 0)
        return -1;
    return work->barrier ? work_check(work, err) : 0;
}

uint64_t work_polls(const struct work *work)
{
    return work->polls;
}

void work_release(struct work *work)
{
    if (work && work->communicator)
        communicator_untrack(work);
}

struct future *work_future(struct work *work)
{
    return &work->future;
}

bool future_is_done(const struct future *future)
{
    return future->done;
}

int future_device(const struct future *future)
{
    return future->device;
}

int future_wait(struct future *future, struct stream *stream, struct error *err)
{
    return future->work->communicator ? order_after(future->work, stream, err) : 0;
}
