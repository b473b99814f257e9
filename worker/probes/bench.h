/* What the benchmarking probes share: a group, two buffers, and the calls made on them.
 *
 * Every rank of the task makes the same sequence of calls on its bench. Whatever one rank could
 * decide differently from another is settled through the store, never through the collectives
 * under test. */
#pragma once

#include "proto/plan/sweep.h"
#include "worker/probes/probe.h"

struct bench_buffers {
    char *send, *recv;
    size_t capacity; /* of each */
};

struct bench_state {
    struct probe_context *context;
    const struct backend *backend;
    struct stream *stream;

    struct group *group;
    struct comm *comm;
    int rank, size; /* within the group */
    int colour;
    int smallest_size; /* of all the groups */
    int64_t create_time;

    struct bench_buffers own;
    struct bench_buffers shared; /* in peer memory, if there is any; the group's to free */
    char *scratch;               /* for lining up */
    void *registrations[2];
    struct mismatches *found; /* on the device */

    char library[16]; /* what rows call the backend's own collectives */
    bool peers_tried;
    struct error no_peers;
    unsigned agreements, wrong_reports;
};

/* One kind of call. */
struct bench_call {
    enum collective_op op;
    enum data_type type;
    enum reduction reduction;
    int root;
    size_t count;
    bool in_place;
    enum kernel_choice kernel; /* never KERNEL_AUTO */
    const char *fallback;      /* why it is not the kernel asked for; NULL if it is */
};

/* Joins a group and creates its communicator. `split` may be NULL. */
int bench_open(struct bench_state *bench, struct probe_context *context, const struct split *split,
               struct error *err);
/* The size of the largest pair of buffers that every rank has room for. */
int bench_room(struct bench_state *bench, int64_t *bytes, struct error *err);
/* Both buffers start with unspecified contents. */
int bench_allocate(struct bench_state *bench, size_t capacity, bool shareable, struct error *err);
int bench_register(struct bench_state *bench, bool symmetric, struct error *err);
/* Only once the stream has drained: after a failure the buffers may still be in use. */
void bench_close(struct bench_state *bench);

/* Both replace `value` on every rank of the task: by the least, or by rank 0's. */
int bench_agree_on_least(struct bench_state *bench, int64_t *value, struct error *err);
int bench_follow_first(struct bench_state *bench, int64_t *value, struct error *err);

/* 1 if every rank of the task can use the type in `op`; 0, with the reason in `err`, if not. */
int bench_has_type(struct bench_state *bench, enum collective_op op, enum data_type type,
                   struct error *err);
/* Sets the call's `kernel` and `fallback` from the rest of it. */
int bench_choose_kernel(struct bench_state *bench, struct bench_call *call,
                        enum kernel_choice wanted, struct error *err);
const char *bench_kernel_name(const struct bench_state *bench, const struct bench_call *call);

size_t bench_bytes(const struct bench_state *bench, const struct bench_call *call);
/* The two-shot kernel gets peer memory where the call fits, which spares it a copy. */
const struct bench_buffers *bench_buffers(const struct bench_state *bench,
                                          const struct bench_call *call);
/* The call on part number `slot` of the buffers. Slots wrap round. */
struct collective bench_collective(const struct bench_state *bench, const struct bench_call *call,
                                   uint64_t slot);
int bench_launch(struct bench_state *bench, const struct bench_call *call, uint64_t slot,
                 struct error *err);
int bench_drain(struct bench_state *bench, struct error *err);
/* A barrier over the group, made of a tiny collective, which lets the ranks go within microseconds
 * of each other as the store cannot. Leaves the buffers alone, and the stream drained. */
int bench_barrier(struct bench_state *bench, const struct bench_call *call, struct error *err);
/* The same over all the groups. */
int bench_barrier_all(struct bench_state *bench, const struct bench_call *call, struct error *err);

/* A new row that says whose it is. */
cJSON *bench_row(const struct bench_state *bench);
