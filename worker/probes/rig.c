#include "worker/probes/rig.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/text.h"

enum {
    ONE_SHOT_LIMIT = 256 << 10,
    TWO_SHOT_LIMIT = 10 << 20,
    TOKEN_BYTES = 16,        /* what each rank brings to a meeting */
    MOST_RESERVED = 1 << 30, /* for the connections that NCCL makes on first use */
    KEY_SIZE = 48,
};

static int64_t deadline(const struct rig *rig)
{
    return clock_now() + rig->context->timeout;
}

int rig_follow_first(struct rig *rig, int64_t *value, struct error *err)
{
    struct store_client *store = rig->context->store;
    char key[KEY_SIZE];
    snprintf(key, sizeof key, "rig/%u", rig->agreements++);
    if (rig->context->rank == 0)
        return store_client_set(store, key, value, sizeof *value, deadline(rig), err);

    struct buf answer = {0};
    int status = store_client_get(store, key, &answer, deadline(rig), err);
    if (status == 0 && answer.length != sizeof *value)
        status = error_set(err, "the store holds %zu bytes under %s", answer.length, key);
    if (status == 0)
        memcpy(value, answer.data, sizeof *value);
    buf_free(&answer);
    return status;
}

/* Only rank 0 reads the offers, so the traffic grows with the ranks and not with their square. */
int rig_agree_on_least(struct rig *rig, int64_t *value, struct error *err)
{
    struct probe_context *context = rig->context;
    char key[KEY_SIZE];
    snprintf(key, sizeof key, "rig/%u/offers", rig->agreements);
    if (store_client_append(context->store, key, value, sizeof *value, deadline(rig), err) < 0 ||
        group_host_barrier(pg_world(context->pg), err) < 0)
        return -1;

    struct buf offers = {0};
    int status =
        context->rank == 0 ? store_client_get(context->store, key, &offers, deadline(rig), err) : 0;
    for (size_t at = 0; at + sizeof *value <= offers.length; at += sizeof *value) {
        int64_t offer;
        memcpy(&offer, offers.data + at, sizeof offer);
        *value = MIN_OF(*value, offer);
    }
    buf_free(&offers);
    return status < 0 ? -1 : rig_follow_first(rig, value, err);
}

static int join_group(struct rig *rig, const struct split *split, struct error *err)
{
    struct probe_context *context = rig->context;
    bool divided = split && split->kind != SPLIT_NONE;
    if (divided)
        rig->colour = split_colour(split, context->rank, context->host_index, context->rail);
    rig->group = divided ? group_split(context->pg, rig->colour, NULL, err) : pg_world(context->pg);
    if (!rig->group)
        return -1;
    rig->rank = group_rank(rig->group);
    rig->size = group_size(rig->group);

    int64_t smallest = rig->size;
    if (divided && rig_agree_on_least(rig, &smallest, err) < 0)
        return -1;
    rig->smallest_size = (int)smallest;
    return 0;
}

static void name_library(struct rig *rig)
{
    struct library_info library = {0};
    rig->backend->describe_library(&library);
    text_copy(rig->library, sizeof rig->library,
              library.path[0] ? kernel_names[KERNEL_LIBRARY] : rig->backend->name);
}

int rig_open(struct rig *rig, struct probe_context *context, const struct split *split,
             struct error *err)
{
    *rig = (struct rig){.context = context, .backend = context->backend, .stream = context->stream};
    name_library(rig);
    /* The barrier keeps a late starter out of the others' creation time. */
    if (join_group(rig, split, err) < 0 || group_host_barrier(pg_world(context->pg), err) < 0)
        return -1;
    int64_t start = clock_now();
    rig->comm = group_connect(rig->group, err);
    rig->create_time = clock_now() - start;
    return rig->comm ? 0 : -1;
}

int rig_room(struct rig *rig, int64_t *bytes, struct error *err)
{
    const struct probe_context *context = rig->context;
    struct device_info device = {0};
    if (rig->backend->describe_device(context->device, &device, err) < 0)
        return -1;
    size_t free_bytes = device.free_bytes / (context->shares_gpu ? (size_t)context->size : 1);
    *bytes = (int64_t)(free_bytes - MIN_OF(free_bytes / 4, (size_t)MOST_RESERVED)) / 2;
    return rig_agree_on_least(rig, bytes, err);
}

static void *allocate_zeroed(struct rig *rig, size_t bytes, struct error *err)
{
    void *memory = rig->backend->allocate(bytes, false, err);
    return memory && rig->backend->set(memory, 0, bytes, rig->stream, err) == 0 ? memory : NULL;
}

int rig_allocate(struct rig *rig, size_t capacity, bool shareable, struct error *err)
{
    rig->own.capacity = MAX_OF(capacity, (size_t)TOKEN_BYTES);
    rig->own.send = rig->backend->allocate(rig->own.capacity, shareable, err);
    rig->own.recv =
        rig->own.send ? rig->backend->allocate(rig->own.capacity, shareable, err) : NULL;
    if (!rig->own.recv)
        return error_wrap(err, "two buffers of %zu bytes", rig->own.capacity);
    rig->scratch = allocate_zeroed(rig, (size_t)rig->size * TOKEN_BYTES * 2, err);
    rig->found = rig->scratch ? allocate_zeroed(rig, sizeof *rig->found, err) : NULL;
    return rig->found ? 0 : -1;
}

int rig_register(struct rig *rig, bool symmetric, struct error *err)
{
    char *buffers[] = {rig->own.send, rig->own.recv};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        rig->registrations[i] =
            rig->backend->comm_register(rig->comm, buffers[i], rig->own.capacity, symmetric, err);
        if (!rig->registrations[i])
            return -1;
    }
    return 0;
}

void rig_close(struct rig *rig)
{
    for (size_t i = 0; i < COUNT_OF(rig->registrations); i++)
        if (rig->registrations[i])
            rig->backend->comm_deregister(rig->comm, rig->registrations[i]);
    void *memories[] = {rig->own.send, rig->own.recv, rig->scratch, rig->found};
    for (size_t i = 0; i < COUNT_OF(memories); i++)
        if (memories[i])
            rig->backend->release(memories[i]);
}

int rig_has_type(struct rig *rig, enum collective_op op, enum data_type type, struct error *err)
{
    if (!rig->backend->comm_check_type)
        return 1;
    bool lacks = rig->backend->comm_check_type(op, type, err) < 0;
    return group_host_agree(pg_world(rig->context->pg), lacks ? err->text : NULL, err);
}

static const char *why_no_own_kernel(const struct rig *rig, const struct exercise *exercise)
{
    if (exercise->op != OP_ALL_REDUCE)
        return "the one-shot and two-shot kernels only do all_reduce";
    if (!rig->backend->peers)
        return "this backend has no peer memory";
    return rig->backend->peers->refuses(rig->size, exercise->type, exercise->reduction);
}

static int try_peers(struct rig *rig, struct error *err)
{
    if (rig->peers_tried)
        return 0;
    int connected = group_connect_peers(rig->group, &rig->no_peers);
    if (connected < 0)
        return error_set(err, "%s", rig->no_peers.text);
    rig->peers_tried = true;
    if (connected) {
        char *memory = group_peer_memory(rig->group);
        size_t half = PEER_SHARED_BYTES / 2;
        rig->shared = (struct buffers){memory, memory + half, MIN_OF(half, rig->own.capacity)};
    }
    return 0;
}

int rig_choose_kernel(struct rig *rig, struct exercise *exercise, enum kernel_choice wanted,
                      struct error *err)
{
    size_t bytes = rig_bytes(rig, exercise);
    if (wanted == KERNEL_AUTO && bytes > TWO_SHOT_LIMIT)
        wanted = KERNEL_LIBRARY;
    else if (wanted == KERNEL_AUTO)
        wanted = bytes > ONE_SHOT_LIMIT ? KERNEL_TWO_SHOT : KERNEL_ONE_SHOT;

    exercise->kernel = KERNEL_LIBRARY;
    exercise->fallback = wanted == KERNEL_LIBRARY ? NULL : why_no_own_kernel(rig, exercise);
    if (wanted == KERNEL_LIBRARY || exercise->fallback)
        return 0;
    if (try_peers(rig, err) < 0)
        return -1;
    if (rig->shared.send)
        exercise->kernel = wanted;
    else
        exercise->fallback = rig->no_peers.text;
    return 0;
}

const char *rig_kernel_name(const struct rig *rig, const struct exercise *exercise)
{
    return exercise->kernel == KERNEL_LIBRARY ? rig->library : kernel_names[exercise->kernel];
}

size_t rig_bytes(const struct rig *rig, const struct exercise *exercise)
{
    return collective_bytes(exercise->op, exercise->type, exercise->count, rig->size);
}

const struct buffers *rig_buffers(const struct rig *rig, const struct exercise *exercise)
{
    bool fits = rig_bytes(rig, exercise) <= rig->shared.capacity;
    return exercise->kernel == KERNEL_TWO_SHOT && fits ? &rig->shared : &rig->own;
}

/* Moving through the buffers, as nccl-tests does, keeps small sizes out of the cache. */
struct collective rig_call(const struct rig *rig, const struct exercise *exercise, uint64_t slot)
{
    const struct buffers *buffers = rig_buffers(rig, exercise);
    size_t bytes = rig_bytes(rig, exercise);
    size_t shift = bytes ? bytes * (slot % (buffers->capacity / bytes)) : 0;
    char *recv = buffers->recv + shift;
    char *send = exercise->in_place ? recv : buffers->send + shift;

    /* In place, the smaller buffer is this rank's share of the larger. */
    size_t own_share = (size_t)rig->rank * exercise->count * data_type_size(exercise->type);
    if (exercise->in_place && (exercise->op == OP_ALL_GATHER || exercise->op == OP_GATHER))
        send += own_share;
    if (exercise->in_place && (exercise->op == OP_REDUCE_SCATTER || exercise->op == OP_SCATTER))
        recv += own_share;
    return (struct collective){
        .op = exercise->op,
        .send = send,
        .recv = recv,
        .count = exercise->count,
        .type = exercise->type,
        .reduction = exercise->reduction,
        .root = exercise->root,
    };
}

static int launch(struct rig *rig, enum kernel_choice kernel, const struct collective *call,
                  struct error *err)
{
    if (kernel == KERNEL_LIBRARY)
        return group_launch(rig->group, call, rig->stream, err);
    return group_launch_peer(rig->group, kernel == KERNEL_ONE_SHOT ? PEER_ONE_SHOT : PEER_TWO_SHOT,
                             call, rig->stream, err);
}

int rig_launch(struct rig *rig, const struct exercise *exercise, uint64_t slot, struct error *err)
{
    struct collective call = rig_call(rig, exercise, slot);
    return launch(rig, exercise->kernel, &call, err);
}

int rig_drain(struct rig *rig, struct error *err)
{
    return group_drain(rig->group, rig->stream, err);
}

/* The operation under test serves if nobody can finish it alone. That opens no other connections,
 * and works under an NCCL_ALGO that has no all-reduce. */
int rig_meet(struct rig *rig, const struct exercise *exercise, struct error *err)
{
    bool needs_everyone = !collective_has_root(exercise->op) && exercise->op != OP_SENDRECV;
    struct collective token = {
        .op = needs_everyone ? exercise->op : OP_ALL_REDUCE,
        .send = rig->scratch,
        .recv = rig->scratch + (size_t)rig->size * TOKEN_BYTES,
        .count = TOKEN_BYTES / sizeof(float),
        .type = TYPE_FLOAT,
    };
    return launch(rig, exercise->kernel, &token, err) < 0 ? -1 : rig_drain(rig, err);
}

int rig_line_up(struct rig *rig, const struct exercise *exercise, struct error *err)
{
    struct group *world = pg_world(rig->context->pg);
    if (rig->group != world && group_host_barrier(world, err) < 0)
        return -1;
    return rig_meet(rig, exercise, err);
}

cJSON *rig_row(const struct rig *rig)
{
    cJSON *row = json_object();
    json_add_integer(row, "rank", rig->context->world_rank);
    json_add_text(row, "host", rig->context->host);
    return row;
}
