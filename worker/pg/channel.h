/* One entry of a group's cache: a communicator, its stream, and the Work on it. Private to the
 * layer. The watchdog's thread may call channel_supervise; the rest is for the calling thread. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "worker/pg/pg.h"
#include "worker/pg/teardown.h"

enum {
    CHANNEL_KEY_SIZE = 24,
    GROUP_NAME_SIZE = 24,
    CHANNEL_NAME_SIZE = GROUP_NAME_SIZE + CHANNEL_KEY_SIZE,
    NO_PEER = -1,
};

struct future {
    struct work *work;
    int device;
    bool done;
};

struct work {
    struct channel *channel; /* NULL for a non-member's, which is born complete */
    struct event *end;
    struct future future;
    struct collective call;
    uint64_t number;
    int64_t created, timeout;
    uint64_t polls;
    bool blocking, barrier;

    /* Under the channel's lock. A Work is reused once it is neither pending nor held. */
    bool pending, failed, held;
    TAILQ_ENTRY(work) queue;
    SLIST_ENTRY(work) sibling;
};

TAILQ_HEAD(work_queue, work);

/* Which kernels carry a call. */
enum route {
    ROUTE_LIBRARY,
    ROUTE_ONE_SHOT,
    ROUTE_TWO_SHOT,
};

struct channel {
    const struct pg_config *config;
    const struct group_options *options;
    char key[CHANNEL_KEY_SIZE];
    char name[CHANNEL_NAME_SIZE]; /* in the store and on boards: the same on every member */
    int peer;                     /* the other end of a pair by group rank, or NO_PEER */
    int rank, size;               /* within the communicator */
    struct board_group *ledger;
    struct stream *stream; /* these two appear with the first fenced call */
    struct event *fence;
    SLIST_HEAD(, work) works;
    TAILQ_ENTRY(channel) in_group;
    LIST_ENTRY(channel) in_watchdog;

    pthread_mutex_t lock; /* guards the rest, and is never held across a call that waits */
    struct comm *comm;
    struct peer_reducer *reducer;
    struct teardown *teardown; /* once set, it owns the communicator */
    bool in_library;           /* the calling thread is using the communicator: no abort now */
    bool failed;
    struct error failure;
    uint64_t enqueued, completed;
    struct work_queue pending, spare;
};

/* `rank`, `size` and `peer` are the group's. Both structures must outlive the channel. */
struct channel *channel_create(const struct pg_config *config, const struct group_options *options,
                               const char *group_name, int rank, int size, int peer);
/* Starts to destroy the communicator, or to abort it if the channel has failed. */
void channel_begin_close(struct channel *channel);
/* Frees the channel. What the device still holds at the deadline is leaked. */
int channel_finish_close(struct channel *channel, int64_t deadline, struct error *err);

/* Creates the communicator, if there is none. */
int channel_connect(struct channel *channel, struct error *err);
/* Orders the channel's own stream after what `stream` holds now, and returns it. */
struct stream *channel_follow(struct channel *channel, struct stream *stream, struct error *err);
/* Numbers the call, publishes it, and puts it on `stream`. */
int channel_call(struct channel *channel, enum route route, const struct collective *call,
                 struct stream *stream, struct error *err);
/* A pending Work that ends with what `stream` holds now. */
struct work *channel_track(struct channel *channel, const struct collective *call,
                           struct stream *stream, struct error *err);
void channel_untrack(struct work *work);

/* Retires the Work that has ended. */
void channel_reap(struct channel *channel);
/* Reaps, and fails the channel if what is left has met an error or its timeout. Returns whether
 * any Work is still pending. */
bool channel_supervise(struct channel *channel);
/* Asks the library and our kernels for errors, and fails if the channel has failed. */
int channel_inspect(struct channel *channel, struct error *err);
/* Polls until `stream` is idle. An error or the group's timeout fails the channel. */
int channel_await_stream(struct channel *channel, struct stream *stream, struct error *err);
/* Counts calls that have no Work as completed. */
void channel_settle(struct channel *channel);
/* Fails the pending Work, then aborts the communicator. The first cause is kept. */
void channel_fail(struct channel *channel, const struct error *cause);
/* Fails, with the cause, if the channel has. */
int channel_check(struct channel *channel, struct error *err);
