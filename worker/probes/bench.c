#include "worker/probes/bench.h"

#include <stdio.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/text.h"

enum {
    ONE_SHOT_LIMIT = 256 << 10,
    TWO_SHOT_LIMIT = 10 << 20,
    TOKEN_BYTES = 16,        /* what each rank brings to a barrier */
    MOST_RESERVED = 1 << 30, /* for the connections that NCCL makes on first use */
    KEY_SIZE = 48,
};

static int64_t deadline(const struct bench_state *bench)
{
    return clock_now() + bench->context->timeout;
}

int bench_follow_first(struct bench_state *bench, int64_t *value, struct error *err)
{
    struct store_client *store = bench->context->store;
    char key[KEY_SIZE];
    snprintf(key, sizeof key, "bench/%u", bench->agreements++);
    if (bench->context->rank == 0)
        return store_client_set(store, key, value, sizeof *value, deadline(bench), err);
    return store_client_get_exactly(store, key, value, sizeof *value, deadline(bench), err);
}

/* Only rank 0 reads the offers, so the traffic grows with the ranks and not with their square. */
int bench_agree_on_least(struct bench_state *bench, int64_t *value, struct error *err)
{
    struct probe_context *context = bench->context;
    char key[KEY_SIZE];
    snprintf(key, sizeof key, "bench/%u/offers", bench->agreements);
    if (store_client_append(context->store, key, value, sizeof *value, deadline(bench), err) < 0 ||
        group_host_barrier(pg_world(context->pg), err) < 0)
        return -1;

    struct buf offers = {0};
    int status = context->rank == 0
                     ? store_client_get(context->store, key, &offers, deadline(bench), err)
                     : 0;
    for (size_t at = 0; at + sizeof *value <= offers.length; at += sizeof *value) {
        int64_t offer;
        memcpy(&offer, offers.data + at, sizeof offer);
        *value = MIN_OF(*value, offer);
    }
    buf_free(&offers);
    return status < 0 ? -1 : bench_follow_first(bench, value, err);
}

static int join_group(struct bench_state *bench, const struct split *split, struct error *err)
{
    struct probe_context *context = bench->context;
    bool divided = split && split->kind != SPLIT_NONE;
    if (divided)
        bench->colour = split_colour(split, context->rank, context->host_index, context->rail);
    bench->group =
        divided ? group_split(context->pg, bench->colour, NULL, err) : pg_world(context->pg);
    if (!bench->group)
        return -1;
    bench->rank = group_rank(bench->group);
    bench->size = group_size(bench->group);

    int64_t smallest = bench->size;
    if (divided && bench_agree_on_least(bench, &smallest, err) < 0)
        return -1;
    bench->smallest_size = (int)smallest;
    return 0;
}

static void name_library(struct bench_state *bench)
{
    struct library_info library = {0};
    bench->backend->describe_library(&library);
    text_copy(bench->library, sizeof bench->library,
              library.path[0] ? kernel_names[KERNEL_LIBRARY] : bench->backend->name);
}

int bench_open(struct bench_state *bench, struct probe_context *context, const struct split *split,
               struct error *err)
{
    *bench = (struct bench_state){
        .context = context, .backend = context->backend, .stream = context->stream};
    name_library(bench);
    /* The barrier keeps a late starter out of the others' creation time. */
    if (join_group(bench, split, err) < 0 || group_host_barrier(pg_world(context->pg), err) < 0)
        return -1;
    int64_t start = clock_now();
    bench->comm = group_connect(bench->group, err);
    bench->create_time = clock_now() - start;
    return bench->comm ? 0 : -1;
}

int bench_room(struct bench_state *bench, int64_t *bytes, struct error *err)
{
    const struct probe_context *context = bench->context;
    struct device_info device = {0};
    if (bench->backend->describe_device(context->device, &device, err) < 0)
        return -1;
    size_t free_bytes = device.free_bytes / (context->shares_gpu ? (size_t)context->size : 1);
    *bytes = (int64_t)(free_bytes - MIN_OF(free_bytes / 4, (size_t)MOST_RESERVED)) / 2;
    return bench_agree_on_least(bench, bytes, err);
}

static void *allocate_zeroed(struct bench_state *bench, size_t bytes, struct error *err)
{
    void *memory = bench->backend->allocate(bytes, false, err);
    return memory && bench->backend->set(memory, 0, bytes, bench->stream, err) == 0 ? memory : NULL;
}

int bench_allocate(struct bench_state *bench, size_t capacity, bool shareable, struct error *err)
{
    bench->own.capacity = MAX_OF(capacity, (size_t)TOKEN_BYTES);
    bench->own.send = bench->backend->allocate(bench->own.capacity, shareable, err);
    bench->own.recv =
        bench->own.send ? bench->backend->allocate(bench->own.capacity, shareable, err) : NULL;
    if (!bench->own.recv)
        return error_wrap(err, "two buffers of %zu bytes", bench->own.capacity);
    bench->scratch = allocate_zeroed(bench, (size_t)bench->size * TOKEN_BYTES * 2, err);
    bench->found = bench->scratch ? allocate_zeroed(bench, sizeof *bench->found, err) : NULL;
    return bench->found ? 0 : -1;
}

int bench_register(struct bench_state *bench, bool symmetric, struct error *err)
{
    char *buffers[] = {bench->own.send, bench->own.recv};
    for (size_t i = 0; i < COUNT_OF(buffers); i++) {
        bench->registrations[i] = bench->backend->comm_register(
            bench->comm, buffers[i], bench->own.capacity, symmetric, err);
        if (!bench->registrations[i])
            return -1;
    }
    return 0;
}

void bench_close(struct bench_state *bench)
{
    for (size_t i = 0; i < COUNT_OF(bench->registrations); i++)
        if (bench->registrations[i])
            bench->backend->comm_deregister(bench->comm, bench->registrations[i]);
    void *memories[] = {bench->own.send, bench->own.recv, bench->scratch, bench->found};
    for (size_t i = 0; i < COUNT_OF(memories); i++)
        if (memories[i])
            bench->backend->release(memories[i]);
}

int bench_has_type(struct bench_state *bench, enum collective_op op, enum data_type type,
                   struct error *err)
{
    if (!bench->backend->comm_check_type)
        return 1;
    bool lacks = bench->backend->comm_check_type(op, type, err) < 0;
    return group_host_agree(pg_world(bench->context->pg), lacks ? err->text : NULL, err);
}

static const char *why_no_own_kernel(const struct bench_state *bench, const struct bench_call *call)
{
    if (call->op != OP_ALL_REDUCE)
        return "the one-shot and two-shot kernels only do all_reduce";
    if (!bench->backend->peers)
        return "this backend has no peer memory";
    return bench->backend->peers->refuses(bench->size, call->type, call->reduction);
}

static int try_peers(struct bench_state *bench, struct error *err)
{
    if (bench->peers_tried)
        return 0;
    int connected = group_connect_peers(bench->group, &bench->no_peers);
    if (connected < 0) {
        *err = bench->no_peers;
        return -1;
    }
    bench->peers_tried = true;
    if (connected) {
        char *memory = group_peer_memory(bench->group);
        size_t half = PEER_SHARED_BYTES / 2;
        bench->shared =
            (struct bench_buffers){memory, memory + half, MIN_OF(half, bench->own.capacity)};
    }
    return 0;
}

int bench_choose_kernel(struct bench_state *bench, struct bench_call *call,
                        enum kernel_choice wanted, struct error *err)
{
    size_t bytes = bench_bytes(bench, call);
    if (wanted == KERNEL_AUTO && bytes > TWO_SHOT_LIMIT)
        wanted = KERNEL_LIBRARY;
    else if (wanted == KERNEL_AUTO)
        wanted = bytes > ONE_SHOT_LIMIT ? KERNEL_TWO_SHOT : KERNEL_ONE_SHOT;

    call->kernel = KERNEL_LIBRARY;
    call->fallback = wanted == KERNEL_LIBRARY ? NULL : why_no_own_kernel(bench, call);
    if (wanted == KERNEL_LIBRARY || call->fallback)
        return 0;
    if (try_peers(bench, err) < 0)
        return -1;
    if (bench->shared.send)
        call->kernel = wanted;
    else
        call->fallback = bench->no_peers.text;
    return 0;
}

const char *bench_kernel_name(const struct bench_state *bench, const struct bench_call *call)
{
    return call->kernel == KERNEL_LIBRARY ? bench->library : kernel_names[call->kernel];
}

size_t bench_bytes(const struct bench_state *bench, const struct bench_call *call)
{
    return collective_bytes(call->op, call->type, call->count, bench->size);
}

const struct bench_buffers *bench_buffers(const struct bench_state *bench,
                                          const struct bench_call *call)
{
    bool fits = bench_bytes(bench, call) <= bench->shared.capacity;
    return call->kernel == KERNEL_TWO_SHOT && fits ? &bench->shared : &bench->own;
}

/* Moving through the buffers, as nccl-tests does, keeps small sizes out of the cache. */
struct collective bench_collective(const struct bench_state *bench, const struct bench_call *call,
                                   uint64_t slot)
{
    const struct bench_buffers *buffers = bench_buffers(bench, call);
    size_t bytes = bench_bytes(bench, call);
    size_t shift = bytes ? bytes * (slot % (buffers->capacity / bytes)) : 0;
    char *recv = buffers->recv + shift;
    char *send = call->in_place ? recv : buffers->send + shift;

    /* In place, the smaller buffer is this rank's share of the larger. */
    size_t own_share = (size_t)bench->rank * call->count * data_type_size(call->type);
    if (call->in_place && (call->op == OP_ALL_GATHER || call->op == OP_GATHER))
        send += own_share;
    if (call->in_place && (call->op == OP_REDUCE_SCATTER || call->op == OP_SCATTER))
        recv += own_share;
    return (struct collective){
        .op = call->op,
        .send = send,
        .recv = recv,
        .count = call->count,
        .type = call->type,
        .reduction = call->reduction,
        .root = call->root,
    };
}

static int launch(struct bench_state *bench, enum kernel_choice kernel,
                  const struct collective *collective, struct error *err)
{
    if (kernel == KERNEL_LIBRARY)
        return group_launch(bench->group, collective, bench->stream, err);
    return group_launch_peer(bench->group,
                             kernel == KERNEL_ONE_SHOT ? PEER_ONE_SHOT : PEER_TWO_SHOT, collective,
                             bench->stream, err);
}

int bench_launch(struct bench_state *bench, const struct bench_call *call, uint64_t slot,
                 struct error *err)
{
    struct collective collective = bench_collective(bench, call, slot);
    return launch(bench, call->kernel, &collective, err);
}

int bench_drain(struct bench_state *bench, struct error *err)
{
    return group_drain(bench->group, bench->stream, err);
}

/* The operation under test serves if nobody can finish it alone. That opens no other connections,
 * and works under an NCCL_ALGO that has no all-reduce. */
int bench_barrier(struct bench_state *bench, const struct bench_call *call, struct error *err)
{
    bool needs_everyone = !collective_has_root(call->op) && call->op != OP_SENDRECV;
    struct collective token = {
        .op = needs_everyone ? call->op : OP_ALL_REDUCE,
        .send = bench->scratch,
        .recv = bench->scratch + (size_t)bench->size * TOKEN_BYTES,
        .count = TOKEN_BYTES / sizeof(float),
        .type = TYPE_FLOAT,
    };
    return launch(bench, call->kernel, &token, err) < 0 ? -1 : bench_drain(bench, err);
}

int bench_barrier_all(struct bench_state *bench, const struct bench_call *call, struct error *err)
{
    struct group *world = pg_world(bench->context->pg);
    if (bench->group != world && group_host_barrier(world, err) < 0)
        return -1;
    return bench_barrier(bench, call, err);
}

cJSON *bench_row(const struct bench_state *bench)
{
    cJSON *row = json_object();
    json_add_integer(row, "rank", bench->context->world_rank);
    json_add_text(row, "host", bench->context->host);
    return row;
}
