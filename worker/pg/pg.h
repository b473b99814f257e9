/* Process groups with PyTorch's semantics: lazy communicators cached per group, each with a stream
 * of its own, fenced against the caller's by events. One thread calls; the watchdog is internal.
 * The caller keeps buffers alive until their Work has completed. */
#pragma once

#include "proto/board/board.h"
#include "proto/plan/ranks.h"
#include "proto/wire/store_client.h"
#include "worker/backend/backend.h"

enum {
    PG_WATCHDOG_PERIOD_MS = 100
};

struct pg; /* one rank's groups within a task */
struct group;
struct work;
struct future;

/* Lets rehearsed faults in, around every call. `before` runs ahead of the board's entry, and may
 * change the call or block. Both run on the stream that carries the call. */
struct pg_hooks {
    void *arg;
    void (*before_connect)(void *arg); /* ahead of creating a communicator; may block */
    void (*before)(void *arg, struct collective *call, struct stream *stream);
    void (*after)(void *arg, const struct collective *call, struct stream *stream);
};

struct pg_config {
    const struct backend *backend;
    int device; /* already open on the calling thread */
    struct store_client *store;
    struct board *board;          /* may be NULL */
    const struct pg_hooks *hooks; /* may be NULL */
    int rank, size;
    int host;        /* the same number on ranks that share a host */
    int64_t timeout; /* for groups that state none */
};

struct group_options {
    bool high_priority;
    bool blocking_wait; /* work_wait polls and enforces the timeout, in the watchdog's place */
    int64_t timeout;    /* for a communicator's creation, and for a Work from its enqueue */
};

/* Creates the world group, and no communicator. */
struct pg *pg_create(const struct pg_config *config, struct error *err);
/* Shuts the remaining groups down in order of creation, or aborts them all if one has failed.
 * Always frees, and takes NULL. */
int pg_destroy(struct pg *pg, struct error *err);
struct group *pg_world(struct pg *pg);

/* Every rank makes the same sequence of calls. Each passes the members of the group it wants, so
 * one call can make several disjoint groups. A rank that is not among `members` gets a group on
 * which every call does nothing. `options` may be NULL. */
struct group *group_create(struct pg *pg, const struct ranks *members,
                           const struct group_options *options, struct error *err);
/* The same, with every rank as a member. */
struct group *group_of_everyone(struct pg *pg, const struct group_options *options);
/* Collective over the world: the ranks that pass the same colour form a group, in their order. */
struct group *group_split(struct pg *pg, int64_t colour, const struct group_options *options,
                          struct error *err);
/* Waits for the group's Work and for its members, then frees it with all its Work. Fails if the
 * group ever did. The world ends only with pg_destroy. */
int group_destroy(struct group *group, struct error *err);
/* Frees the group without waiting for anyone. Fails only if the device does not let go. */
int group_abort(struct group *group, struct error *err);
/* For Work enqueued from now on. */
void group_set_timeout(struct group *group, int64_t timeout);
/* -1 for a non-member. */
int group_rank(const struct group *group);
int group_size(const struct group *group);
/* The lowest of the members' ranks in the world. */
int group_first_member(const struct group *group);

/* Runs `call` on the communicator's own stream, after what `stream` holds now. Blocks only if
 * the communicator must first be created. A send or receive has a communicator of its two ends.
 * The caller releases the Work. */
struct work *group_enqueue(struct group *group, const struct collective *call,
                           struct stream *stream, struct error *err);
/* A Work whose wait blocks the host, in either mode, until the waiting stream has drained. */
struct work *group_enqueue_barrier(struct group *group, struct stream *stream, struct error *err);
/* Blocks until every member has arrived and `stream` has drained. */
int group_barrier(struct group *group, struct stream *stream, struct error *err);
/* A barrier through the store: no device work, and no communicator. */
int group_host_barrier(struct group *group, struct error *err);
/* The same with a vote: 1 if no member objects; 0, with the first objection in `err`, if any does.
 * `objection` is NULL to agree, and may point into `err`. */
int group_host_agree(struct group *group, const char *objection, struct error *err);

/* Never blocks. True also after a failure. */
bool work_is_completed(struct work *work);
/* Makes `stream` wait for the Work. In a blocking_wait group the host waits too. */
int work_wait(struct work *work, struct stream *stream, struct error *err);
/* Never blocks. Fails, with the cause, if the Work has. */
int work_check(struct work *work, struct error *err);
/* How often work_wait looked at the Work and had to go on waiting. */
uint64_t work_polls(const struct work *work);
/* The Work need not have completed. Takes NULL. */
void work_release(struct work *work);

/* Borrowed from the Work. A future is done once its result is ordered on the device, which is no
 * proof that it has been computed. */
struct future *work_future(struct work *work);
bool future_is_done(const struct future *future);
int future_device(const struct future *future);
/* Makes `stream` wait for the result, and never blocks the host. */
int future_wait(struct future *future, struct stream *stream, struct error *err);

/* A look into the group's cache, for probes of the layer itself. */
struct cache_entry {
    const char *key; /* the device's ordinal, or "low:high" for a pair */
    const struct comm *comm;
    struct stream *stream;
    bool failed; /* and so aborted: it stays cached, and refuses every call */
};

/* The entry that serves `call`, borrowed. False while it has no communicator. */
bool group_lookup(struct group *group, const struct collective *call, struct cache_entry *entry);

/* The direct path, for benchmarks: no fences and no Work, but still on the board and bounded. */

/* Creates the group's communicator now, if there is none. Borrowed. */
struct comm *group_connect(struct group *group, struct error *err);
/* Runs `call` on the caller's own stream. */
int group_launch(struct group *group, const struct collective *call, struct stream *stream,
                 struct error *err);
/* The same through one of our own kernels, after group_connect_peers has succeeded. */
int group_launch_peer(struct group *group, enum peer_kernel kernel, const struct collective *call,
                      struct stream *stream, struct error *err);
/* Collective. 1 if every member can use peer memory; 0, with the reason in `err`, if any cannot. */
int group_connect_peers(struct group *group, struct error *err);
/* The backend's PEER_SHARED_BYTES, once that has succeeded. They last as long as the group. */
void *group_peer_memory(struct group *group);
/* Polls until `stream` is idle, and counts what was launched as completed. An asynchronous error
 * or the group's timeout aborts the communicator and fails. */
int group_drain(struct group *group, struct stream *stream, struct error *err);
