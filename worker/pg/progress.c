/* What becomes of a channel's calls: they complete, in order, or the channel fails. The static
 * functions here run under the channel's lock. */
#include <inttypes.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/units.h"
#include "worker/pg/channel.h"

/* An enqueue looks for finished Work only once this much is outstanding, so that one query pays
 * for many calls. */
enum {
    REAP_BACKLOG = 16
};

static void retire(struct channel *channel, struct work *work)
{
    TAILQ_REMOVE(&channel->pending, work, queue);
    work->pending = false;
    if (!work->held)
        TAILQ_INSERT_HEAD(&channel->spare, work, queue);
}

static void complete_up_to(struct channel *channel, uint64_t number)
{
    if (number > channel->completed) {
        channel->completed = number;
        board_completed(channel->ledger, number);
    }
}

/* An aborted kernel just returns and fires its event, so the Work is marked first. */
static void fail(struct channel *channel, const struct error *cause)
{
    const struct pg_config *config = channel->config;

    if (!channel->failed) {
        channel->failed = true;
        channel->failure = *cause;
        while (!TAILQ_EMPTY(&channel->pending)) {
            TAILQ_FIRST(&channel->pending)->failed = true;
            retire(channel, TAILQ_FIRST(&channel->pending));
        }
        if (channel->reducer)
            config->backend->peers->abort(channel->reducer);
    }
    if (channel->comm && !channel->teardown && !channel->in_library)
        channel->teardown = teardown_start(config->backend, config->device, channel->comm, true);
}

/* Blames the oldest unfinished call. */
static void fail_in_flight(struct channel *channel, struct error *cause)
{
    const struct work *work = TAILQ_FIRST(&channel->pending);

    if (work)
        error_wrap(cause,
                   "%s %" PRIu64 " of group %s (%zu %s; last enqueued %" PRIu64
                   ", last completed %" PRIu64 ")",
                   collective_op_names[work->call.op], work->number, channel->name,
                   work->call.count, data_type_names[work->call.type], channel->enqueued,
                   channel->completed);
    else
        error_wrap(cause, "group %s (last enqueued %" PRIu64 ", last completed %" PRIu64 ")",
                   channel->name, channel->enqueued, channel->completed);
    fail(channel, cause);
}

static bool healthy(struct channel *channel)
{
    const struct backend *backend = channel->config->backend;
    struct error cause;

    if (channel->failed)
        return false;
    if ((channel->comm && backend->comm_check(channel->comm, &cause) < 0) ||
        (channel->reducer && backend->peers->check(channel->reducer, &cause) < 0))
        fail_in_flight(channel, &cause);
    return !channel->failed;
}

/* A call that lost its peer may end too, so an event alone does not prove success. */
static bool succeeded(struct channel *channel, const struct work *work)
{
    struct error cause;
    enum readiness state = channel->config->backend->event_query(work->end, &cause);

    if (state == READY_FAILED)
        fail_in_flight(channel, &cause);
    return state == READY && healthy(channel);
}

static void reap(struct channel *channel)
{
    struct work *newest = TAILQ_LAST(&channel->pending, work_queue);
    if (!newest)
        return;

    bool all = succeeded(channel, newest);
    struct work *work;
    while ((work = TAILQ_FIRST(&channel->pending)) &&
           (all || (work != newest && succeeded(channel, work)))) {
        complete_up_to(channel, work->number);
        retire(channel, work);
    }
}

static bool overdue(int64_t start, int64_t timeout, struct error *cause)
{
    int64_t elapsed = clock_now() - start;
    if (elapsed <= timeout)
        return false;

    char passed[UNITS_TEXT_SIZE];
    char limit[UNITS_TEXT_SIZE];
    error_set(cause, "timed out after %s, with a limit of %s",
              units_format_duration(elapsed, passed), units_format_duration(timeout, limit));
    return true;
}

static struct work *take_spare(struct channel *channel)
{
    if (TAILQ_EMPTY(&channel->spare) && channel->enqueued - channel->completed > REAP_BACKLOG)
        reap(channel);

    struct work *work = TAILQ_FIRST(&channel->spare);
    if (work)
        TAILQ_REMOVE(&channel->spare, work, queue);
    return work;
}

struct work *channel_track(struct channel *channel, const struct collective *call,
                           struct stream *stream, struct error *err)
{
    const struct backend *backend = channel->config->backend;

    pthread_mutex_lock(&channel->lock);
    struct work *work = take_spare(channel);
    pthread_mutex_unlock(&channel->lock);
    if (!work) {
        struct event *end = backend->event_create(false, err);
        if (!end)
            return NULL;
        work = xcalloc(1, sizeof *work);
        work->channel = channel;
        work->end = end;
        SLIST_INSERT_HEAD(&channel->works, work, sibling);
    }
    if (backend->event_record(work->end, stream, err) < 0)
        return NULL;

    work->call = *call;
    work->number = channel->enqueued;
    work->created = clock_now();
    work->timeout = channel->options->timeout;

    pthread_mutex_lock(&channel->lock);
    work->held = true;
    work->failed = channel->failed;
    work->pending = !channel->failed;
    if (work->pending)
        TAILQ_INSERT_TAIL(&channel->pending, work, queue);
    pthread_mutex_unlock(&channel->lock);
    return work;
}

void channel_untrack(struct work *work)
{
    struct channel *channel = work->channel;

    pthread_mutex_lock(&channel->lock);
    work->held = false;
    if (!work->pending)
        TAILQ_INSERT_HEAD(&channel->spare, work, queue);
    pthread_mutex_unlock(&channel->lock);
}

void channel_reap(struct channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    reap(channel);
    pthread_mutex_unlock(&channel->lock);
}

bool channel_supervise(struct channel *channel)
{
    struct error cause;

    pthread_mutex_lock(&channel->lock);
    reap(channel);
    const struct work *oldest = TAILQ_FIRST(&channel->pending);
    if (oldest && healthy(channel) && overdue(oldest->created, oldest->timeout, &cause))
        fail_in_flight(channel, &cause);
    bool pending = !TAILQ_EMPTY(&channel->pending);
    pthread_mutex_unlock(&channel->lock);
    return pending;
}

int channel_inspect(struct channel *channel, struct error *err)
{
    pthread_mutex_lock(&channel->lock);
    bool ok = healthy(channel);
    if (!ok)
        *err = channel->failure;
    pthread_mutex_unlock(&channel->lock);
    return ok ? 0 : -1;
}

int channel_await_stream(struct channel *channel, struct stream *stream, struct error *err)
{
    const struct backend *backend = channel->config->backend;
    int64_t start = clock_now();
    enum readiness state;

    while ((state = backend->stream_query(stream, err)) == READY_NOT_YET) {
        if (channel_inspect(channel, err) < 0)
            return -1;
        if (overdue(start, channel->options->timeout, err))
            break;
        backend->pause();
    }
    if (state == READY)
        return 0;

    pthread_mutex_lock(&channel->lock);
    fail_in_flight(channel, err);
    *err = channel->failure;
    pthread_mutex_unlock(&channel->lock);
    return -1;
}

void channel_settle(struct channel *channel)
{
    pthread_mutex_lock(&channel->lock);
    reap(channel);
    if (!channel->failed && TAILQ_EMPTY(&channel->pending))
        complete_up_to(channel, channel->enqueued);
    pthread_mutex_unlock(&channel->lock);
}

void channel_fail(struct channel *channel, const struct error *cause)
{
    pthread_mutex_lock(&channel->lock);
    fail(channel, cause);
    pthread_mutex_unlock(&channel->lock);
}

int channel_check(struct channel *channel, struct error *err)
{
    pthread_mutex_lock(&channel->lock);
    bool failed = channel->failed;
    if (failed)
        *err = channel->failure;
    pthread_mutex_unlock(&channel->lock);
    return failed ? -1 : 0;
}
