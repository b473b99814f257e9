/* What the benchmarking probes share: a group, two buffers, and the calls made on them.
 *
 * Every rank of the task makes the same sequence of calls on its rig. Whatever one rank could
 * decide differently from another is settled through the store, never through the collectives
 * under test. */
#pragma once

#include "proto/plan/sweep.h"
#include "worker/probes/probe.h"

struct buffers {
    char *send, *recv;
    size_t capacity; /* of each */
};

struct rig {
    struct probe_context *context;
    const struct backend *backend;
    struct stream *stream;

    struct group *group;
    struct comm *comm;
    int rank, size; /* within the group */
    int colour;
    int smallest_size; /* of all the groups */
    int64_t create_time;

    struct buffers own;
    struct buffers shared; /* in peer memory, if there is any; the group's to free */
    char *scratch;         /* for lining up */
    void *registrations[2];
    struct mismatches *found; /* on the device */

    char library[16]; /* what rows call the backend's own collectives */
    bool peers_tried;
    struct error no_peers;
    unsigned agreements, wrong_reports;
};

/* One kind of call. */
struct exercise {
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
int rig_open(struct rig *rig, struct probe_context *context, const struct split *split,
             struct error *err);
/* The size of the largest pair of buffers that every rank has room for. */
int rig_room(struct rig *rig, int64_t *bytes, struct error *err);
/* Both buffers start with unspecified contents. */
int rig_allocate(struct rig *rig, size_t capacity, bool shareable, struct error *err);
int rig_register(struct rig *rig, bool symmetric, struct error *err);
/* Only once the stream has drained: after a failure the buffers may still be in use. */
void rig_close(struct rig *rig);

/* Both replace `value` on every rank of the task: by the least, or by rank 0's. */
int rig_agree_on_least(struct rig *rig, int64_t *value, struct error *err);
int rig_follow_first(struct rig *rig, int64_t *value, struct error *err);

/* 1 if every rank of the task can use the type in `op`; 0, with the reason in `err`, if not. */
int rig_has_type(struct rig *rig, enum collective_op op, enum data_type type, struct error *err);
/* Sets the exercise's `kernel` and `fallback` from the rest of it. */
int rig_choose_kernel(struct rig *rig, struct exercise *exercise, enum kernel_choice wanted,
                      struct error *err);
const char *rig_kernel_name(const struct rig *rig, const struct exercise *exercise);

size_t rig_bytes(const struct rig *rig, const struct exercise *exercise);
/* The two-shot kernel gets peer memory where the call fits, which spares it a copy. */
const struct buffers *rig_buffers(const struct rig *rig, const struct exercise *exercise);
/* The call on part number `slot` of the buffers. Slots wrap round. */
struct collective rig_call(const struct rig *rig, const struct exercise *exercise, uint64_t slot);
int rig_launch(struct rig *rig, const struct exercise *exercise, uint64_t slot, struct error *err);
int rig_drain(struct rig *rig, struct error *err);
/* A barrier over the group, made of a tiny collective, which lets the ranks go within microseconds
 * of each other as the store cannot. Leaves the buffers alone, and the stream drained. */
int rig_meet(struct rig *rig, const struct exercise *exercise, struct error *err);
/* The same over all the groups. */
int rig_line_up(struct rig *rig, const struct exercise *exercise, struct error *err);

/* A new row that says whose it is. */
cJSON *rig_row(const struct rig *rig);
