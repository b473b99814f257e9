/* One entry of a group's cache: the library's handle, a stream, and the Work on it. Private to the
 * layer. The watchdog's thread may call communicator_supervise; the rest is for the
 * calling thread. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "worker/pg/pg.h"
#include "worker/pg/teardown.h"

enum {
    COMMUNICATOR_KEY_SIZE = 24,
    GROUP_NAME_SIZE = 24,
    COMMUNICATOR_NAME_SIZE = GROUP_NAME_SIZE + COMMUNICATOR_KEY_SIZE,
    NO_PEER = -1,
};

struct future {
    struct work *work;
    int device;
    bool done;
};

struct work {
    struct communicator *communicator; /* NULL for a non-member's, which is born complete */
    struct event *end;
    struct future future;
    struct collective call;
    uint64_t number;
    int64_t created, timeout;
    uint64_t polls;
    bool blocking, barrier;

    /* Under the communicator's lock. A Work is reused once it is neither pending nor held. */
    bool pending, failed, held;
    TAILQ_ENTRY(work) queue;
    SLIST_ENTRY(work) sibling;
};

TAILQ_HEAD(work_queue, work);

static inline uint64_t data_bytes(const struct collective *call)
{
    return call->count * data_type_size(call->type);
}

/* Which kernels carry a call. */
enum route {
    ROUTE_LIBRARY,
    ROUTE_ONE_SHOT,
    ROUTE_TWO_SHOT,
};

struct communicator {
    const struct pg_config *config;
    const struct group_options *options;
    char key[COMMUNICATOR_KEY_SIZE];
    char name[COMMUNICATOR_NAME_SIZE]; /* in the store and on boards: the same on every member */
    int peer;                          /* the other end of a pair by group rank, or NO_PEER */
    int rank, size;                    /* within the communicator */
    struct board_group *on_board;
    struct stream *stream; /* these two appear with the first fenced call */
    struct event *fence;
    bool library_used; /* the library connects its transports in the first call */
    SLIST_HEAD(, work) works;
    TAILQ_ENTRY(communicator) in_group;
    LIST_ENTRY(communicator) in_watchdog;

    pthread_mutex_t lock; /* guards the rest, and is never held across a call that waits */
    struct comm *comm;
    struct peer_reducer *reducer;
    struct teardown *teardown; /* once set, it owns `comm` */
    bool in_library;           /* the calling thread is using the communicator: no abort now */
    bool failed;
    struct error failure;
    uint64_t enqueued, completed;
    uint64_t enqueued_bytes; /* of the last call */
    struct work_queue pending, spare;
};

/* `rank`, `size` and `peer` are the group's. Both structures must outlive the communicator. */
struct communicator *communicator_create(const struct pg_config *config,
                                         const struct group_options *options,
                                         const char *group_name, int rank, int size, int peer);
/* Starts to destroy the library's handle, or to abort it after a failure. */
void communicator_begin_close(struct communicator *communicator);
/* Frees the communicator. What the device still holds at the deadline is leaked. */
int communicator_finish_close(struct communicator *communicator, int64_t deadline,
                              struct error *err);

/* Creates the library's handle, if there is none. */
int communicator_connect(struct communicator *communicator, struct error *err);
/* Orders the communicator's own stream after what `stream` holds now, and returns it. */
struct stream *communicator_follow(struct communicator *communicator, struct stream *stream,
                                   struct error *err);
/* Numbers the call, publishes it, and puts it on `stream`. */
int communicator_call(struct communicator *communicator, enum route route,
                      const struct collective *call, struct stream *stream, struct error *err);
/* A pending Work that ends with what `stream` holds now. */
struct work *communicator_track(struct communicator *communicator, const struct collective *call,
                                struct stream *stream, struct error *err);
void communicator_untrack(struct work *work);

/* Retires the Work that has ended. */
void communicator_reap(struct communicator *communicator);
/* Reaps, and fails the communicator if what is left has met an error or its timeout. Returns
 * whether any Work is still pending. */
bool communicator_supervise(struct communicator *communicator);
/* Asks the library and our kernels for errors, and fails if the communicator has failed. */
int communicator_inspect(struct communicator *communicator, struct error *err);
/* Polls until `stream` is idle. An error or the group's timeout fails the communicator. */
int communicator_await_stream(struct communicator *communicator, struct stream *stream,
                              struct error *err);
/* Counts calls that have no Work as completed. */
void communicator_settle(struct communicator *communicator);
/* Fails the pending Work, then aborts the communicator. The first cause is kept. */
void communicator_fail(struct communicator *communicator, const struct error *cause);
/* Fails, with the cause, if the communicator has. */
int communicator_check(struct communicator *communicator, struct error *err);
