/* What becomes of a communicator's calls: they complete, in order, or the communicator fails. The
 * static functions here run under the communicator's lock. */
#include <inttypes.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/units.h"
#include "worker/pg/communicator.h"

/* An enqueue looks for finished Work only once this much is outstanding, so that one query pays
 * for many calls. */
enum {
    REAP_BACKLOG = 16
};

static void retire(struct communicator *communicator, struct work *work)
{
    TAILQ_REMOVE(&communicator->pending, work, queue);
    work->pending = false;
    if (!work->held)
        TAILQ_INSERT_HEAD(&communicator->spare, work, queue);
}

/* An aborted kernel just returns and fires its event, so the Work is marked first. */
static void fail(struct communicator *communicator, const struct error *cause)
{
    const struct pg_config *config = communicator->config;

    if (!communicator->failed) {
        communicator->failed = true;
        communicator->failure = *cause;
        while (!TAILQ_EMPTY(&communicator->pending)) {
            TAILQ_FIRST(&communicator->pending)->failed = true;
            retire(communicator, TAILQ_FIRST(&communicator->pending));
        }
        if (communicator->reducer)
            config->backend->peers->abort(communicator->reducer);
    }
    if (communicator->comm && !communicator->teardown && !communicator->in_library)
        communicator->teardown =
            teardown_start(config->backend, config->device, communicator->comm, true);
}

/* Blames the oldest unfinished call. */
static void fail_in_flight(struct communicator *communicator, struct error *cause)
{
    const struct work *work = TAILQ_FIRST(&communicator->pending);

    if (work)
        error_wrap(cause,
                   "%s %" PRIu64 " of group %s (%zu %s; last enqueued %" PRIu64
                   ", last completed %" PRIu64 ")",
                   collective_op_names[work->call.op], work->number, communicator->name,
                   work->call.count, data_type_names[work->call.type], communicator->enqueued,
                   communicator->completed);
    else
        error_wrap(cause, "group %s (last enqueued %" PRIu64 ", last completed %" PRIu64 ")",
                   communicator->name, communicator->enqueued, communicator->completed);
    fail(communicator, cause);
}

static bool healthy(struct communicator *communicator)
{
    const struct backend *backend = communicator->config->backend;
    struct error cause;

    if (communicator->failed)
        return false;
    if ((communicator->comm && backend->comm_check(communicator->comm, &cause) < 0) ||
        (communicator->reducer && backend->peers->check(communicator->reducer, &cause) < 0))
        fail_in_flight(communicator, &cause);
    return !communicator->failed;
}

/* A call that lost its peer may end too, so an event alone does not prove success. */
static bool succeeded(struct communicator *communicator, const struct work *work)
{
    struct error cause;
    enum readiness state = communicator->config->backend->event_query(work->end, &cause);

    if (state == READY_FAILED)
        fail_in_flight(communicator, &cause);
    return state == READY && healthy(communicator);
}

static void reap(struct communicator *communicator)
{
    struct work *newest = TAILQ_LAST(&communicator->pending, work_queue);
    if (!newest)
        return;

    bool all = succeeded(communicator, newest);
    uint64_t before = communicator->completed, bytes = 0;
    struct work *work;
    while ((work = TAILQ_FIRST(&communicator->pending)) &&
           (all || (work != newest && succeeded(communicator, work)))) {
        communicator->completed = MAX_OF(communicator->completed, work->number);
        bytes = data_bytes(&work->call);
        retire(communicator, work);
    }
    /* All at once, or the later ones would seem to have taken no time. */
    if (communicator->completed > before)
        board_completed_calls(communicator->on_board, communicator->completed, bytes);
}

static bool overdue(int64_t start, int64_t timeout, struct error *cause)
{
    int64_t elapsed = clock_now() - start;
    if (elapsed <= timeout)
        return false;

    char passed[UNITS_TEXT_SIZE];
    char limit[UNITS_TEXT_SIZE];
    error_coded(cause, ERROR_TIMEOUT, "timed out after %s, with a limit of %s",
                units_format_duration(elapsed, passed), units_format_duration(timeout, limit));
    return true;
}

static struct work *take_spare(struct communicator *communicator)
{
    if (TAILQ_EMPTY(&communicator->spare) &&
        communicator->enqueued - communicator->completed > REAP_BACKLOG)
        reap(communicator);

    struct work *work = TAILQ_FIRST(&communicator->spare);
    if (work)
        TAILQ_REMOVE(&communicator->spare, work, queue);
    return work;
}

struct work *communicator_track(struct communicator *communicator, const struct collective *call,
                                struct stream *stream, struct error *err)
{
    const struct backend *backend = communicator->config->backend;

    pthread_mutex_lock(&communicator->lock);
    struct work *work = take_spare(communicator);
    pthread_mutex_unlock(&communicator->lock);
    if (!work) {
        struct event *end = backend->event_create(false, err);
        if (!end)
            return NULL;
        work = xcalloc(1, sizeof *work);
        work->communicator = communicator;
        work->end = end;
        SLIST_INSERT_HEAD(&communicator->works, work, sibling);
    }
    if (backend->event_record(work->end, stream, err) < 0)
        return NULL;

    work->call = *call;
    work->number = communicator->enqueued;
    work->created = clock_now();
    work->timeout = communicator->options->timeout;

    pthread_mutex_lock(&communicator->lock);
    work->held = true;
    work->failed = communicator->failed;
    work->pending = !communicator->failed;
    if (work->pending)
        TAILQ_INSERT_TAIL(&communicator->pending, work, queue);
    pthread_mutex_unlock(&communicator->lock);
    return work;
}

void communicator_untrack(struct work *work)
{
    struct communicator *communicator = work->communicator;

    pthread_mutex_lock(&communicator->lock);
    work->held = false;
    if (!work->pending)
        TAILQ_INSERT_HEAD(&communicator->spare, work, queue);
    pthread_mutex_unlock(&communicator->lock);
}

void communicator_reap(struct communicator *communicator)
{
    pthread_mutex_lock(&communicator->lock);
    reap(communicator);
    pthread_mutex_unlock(&communicator->lock);
}

bool communicator_supervise(struct communicator *communicator)
{
    struct error cause;

    pthread_mutex_lock(&communicator->lock);
    reap(communicator);
    const struct work *oldest = TAILQ_FIRST(&communicator->pending);
    if (oldest && healthy(communicator) && overdue(oldest->created, oldest->timeout, &cause))
        fail_in_flight(communicator, &cause);
    bool pending = !TAILQ_EMPTY(&communicator->pending);
    pthread_mutex_unlock(&communicator->lock);
    return pending;
}

int communicator_inspect(struct communicator *communicator, struct error *err)
{
    pthread_mutex_lock(&communicator->lock);
    bool ok = healthy(communicator);
    if (!ok)
        *err = communicator->failure;
    pthread_mutex_unlock(&communicator->lock);
    return ok ? 0 : -1;
}

int communicator_await_stream(struct communicator *communicator, struct stream *stream,
                              struct error *err)
{
    const struct backend *backend = communicator->config->backend;
    int64_t start = clock_now();
    enum readiness state;

    while ((state = backend->stream_query(stream, err)) == READY_NOT_YET) {
        if (communicator_inspect(communicator, err) < 0)
            return -1;
        if (overdue(start, communicator->options->timeout, err))
            break;
        backend->pause();
    }
    if (state == READY)
        return 0;

    pthread_mutex_lock(&communicator->lock);
    fail_in_flight(communicator, err);
    *err = communicator->failure;
    pthread_mutex_unlock(&communicator->lock);
    return -1;
}

void communicator_settle(struct communicator *communicator)
{
    pthread_mutex_lock(&communicator->lock);
    reap(communicator);
    if (!communicator->failed && TAILQ_EMPTY(&communicator->pending)) {
        communicator->completed = communicator->enqueued;
        board_completed_calls(communicator->on_board, communicator->completed,
                              communicator->enqueued_bytes);
    }
    pthread_mutex_unlock(&communicator->lock);
}

void communicator_fail(struct communicator *communicator, const struct error *cause)
{
    pthread_mutex_lock(&communicator->lock);
    fail(communicator, cause);
    pthread_mutex_unlock(&communicator->lock);
}

int communicator_check(struct communicator *communicator, struct error *err)
{
    pthread_mutex_lock(&communicator->lock);
    bool failed = communicator->failed;
    if (failed)
        *err = communicator->failure;
    pthread_mutex_unlock(&communicator->lock);
    return failed ? -1 : 0;
}
