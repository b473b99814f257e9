#include "worker/backend/cpu/algorithms.h"

#include <stdlib.h>

#include "worker/backend/cpu/compute.h"

/* Part of a buffer, in bytes. */
struct byte_range {
    size_t offset, length;
};

struct transfers {
    struct transfer *at;
    size_t count;
};

/* The rank that many places round the ring. */
static int neighbour(const struct cpu_group *group, int distance)
{
    return ((group->rank + distance) % group->size + group->size) % group->size;
}

static size_t bytes_of(const struct collective *call)
{
    return call->count * data_type_size(call->type);
}

static struct transfer receiving(const struct collective *call, int peer, void *data, size_t length)
{
    struct message_header header = {
        .count = call->count,
        .op = (uint8_t)(call->op == OP_RECV ? OP_SEND : call->op),
        .type = (uint8_t)call->type,
        .reduction = (uint8_t)(collective_reduces(call->op) ? call->reduction : 0),
        .root = collective_has_root(call->op) ? call->root : 0,
    };
    return (struct transfer){.peer = peer, .data = data, .length = length, .header = header};
}

static struct transfer sending(const struct collective *call, int peer, const void *data,
                               size_t length)
{
    struct transfer transfer = receiving(call, peer, (void *)data, length);
    transfer.sending = true;
    return transfer;
}

/* Sends to the next rank while receiving from the previous one. */
static int pass_on(const struct cpu_group *group, const struct collective *call, const void *out,
                   size_t out_length, void *in, size_t in_length, struct error *err)
{
    struct transfer both[] = {
        sending(call, neighbour(group, 1), out, out_length),
        receiving(call, neighbour(group, -1), in, in_length),
    };
    return mesh_exchange(group->mesh, both, COUNT_OF(both), err);
}

/* A rank's share of the whole buffer. The last shares of an all-reduce may be short, or empty. */
static struct byte_range share_of(const struct cpu_group *group, const struct collective *call,
                                  int rank)
{
    size_t width = data_type_size(call->type), ranks = (size_t)group->size;
    size_t total = call->op == OP_ALL_REDUCE ? call->count : call->count * ranks;
    size_t each = (total + ranks - 1) / ranks;
    size_t first = MIN_OF(each * (size_t)rank, total);
    return (struct byte_range){first * width, MIN_OF(each, total - first) * width};
}

static struct byte_range segment_of(struct byte_range whole, size_t skipped)
{
    skipped = MIN_OF(skipped, whole.length);
    return (struct byte_range){whole.offset + skipped,
                               MIN_OF(SEGMENT_BYTES, whole.length - skipped)};
}

static void accumulate(const struct cpu_group *group, const struct collective *call, void *out,
                       const void *partial, struct byte_range input, bool last)
{
    struct arithmetic how = {call->type, call->reduction, group->size};
    size_t count = input.length / data_type_size(call->type);
    compute_reduce(&how, out, partial, (const char *)call->send + input.offset, count);
    if (last)
        compute_finish(&how, out, count);
}

/* Each share starts at the rank after its owner, and picks up an input at every hop. */
static int ring_reduce(const struct cpu_group *group, const struct collective *call,
                       char *own_share, struct error *err)
{
    for (size_t done = 0; done < share_of(group, call, 0).length; done += SEGMENT_BYTES) {
        size_t outgoing = 0;
        for (int hop = 1; hop <= group->size; hop++) {
            struct byte_range part =
                segment_of(share_of(group, call, neighbour(group, -hop)), done);
            bool first = hop == 1, last = hop == group->size;
            if (!first && pass_on(group, call, group->outgoing, outgoing, group->incoming,
                                  part.length, err) < 0)
                return -1;
            if (part.length > 0)
                accumulate(group, call, last ? own_share + done : group->outgoing,
                           first ? NULL : group->incoming, part, last);
            outgoing = part.length;
        }
    }
    return 0;
}

static int ring_gather(const struct cpu_group *group, const struct collective *call,
                       struct error *err)
{
    char *all = call->recv;
    for (int hop = 1; hop < group->size; hop++) {
        struct byte_range out = share_of(group, call, neighbour(group, 1 - hop));
        struct byte_range in = share_of(group, call, neighbour(group, -hop));
        if (pass_on(group, call, all + out.offset, out.length, all + in.offset, in.length, err) < 0)
            return -1;
    }
    return 0;
}

static int all_reduce(const struct cpu_group *group, const struct collective *call,
                      struct error *err)
{
    char *own_share = (char *)call->recv + share_of(group, call, group->rank).offset;
    return ring_reduce(group, call, own_share, err) < 0 ? -1 : ring_gather(group, call, err);
}

static int all_gather(const struct cpu_group *group, const struct collective *call,
                      struct error *err)
{
    struct byte_range own = share_of(group, call, group->rank);
    memmove((char *)call->recv + own.offset, call->send, own.length);
    return ring_gather(group, call, err);
}

static int reduce_scatter(const struct cpu_group *group, const struct collective *call,
                          struct error *err)
{
    return ring_reduce(group, call, call->recv, err);
}

static int broadcast(const struct cpu_group *group, const struct collective *call,
                     struct error *err)
{
    struct byte_range whole = {0, bytes_of(call)};
    bool first = group->rank == call->root, last = neighbour(group, 1) == call->root;
    if (first)
        memmove(call->recv, call->send, whole.length);
    for (size_t done = 0; done < whole.length; done += SEGMENT_BYTES) {
        char *data = (char *)call->recv + done;
        size_t length = segment_of(whole, done).length;
        if ((!first && pass_on(group, call, NULL, 0, data, length, err) < 0) ||
            (!last && pass_on(group, call, data, length, NULL, 0, err) < 0))
            return -1;
    }
    return 0;
}

static int reduce(const struct cpu_group *group, const struct collective *call, struct error *err)
{
    struct byte_range whole = {0, bytes_of(call)};
    bool first = neighbour(group, -1) == call->root, last = group->rank == call->root;
    for (size_t done = 0; done < whole.length; done += SEGMENT_BYTES) {
        struct byte_range part = segment_of(whole, done);
        if (!first && pass_on(group, call, NULL, 0, group->incoming, part.length, err) < 0)
            return -1;
        accumulate(group, call, last ? (char *)call->recv + done : group->outgoing,
                   first ? NULL : group->incoming, part, last);
        if (!last && pass_on(group, call, group->outgoing, part.length, NULL, 0, err) < 0)
            return -1;
    }
    return 0;
}

static int sendrecv(const struct cpu_group *group, const struct collective *call, struct error *err)
{
    return pass_on(group, call, call->send, bytes_of(call), call->recv, bytes_of(call), err);
}

static int exchange_and_free(const struct cpu_group *group, struct transfers *list,
                             struct error *err)
{
    int status = list->count ? mesh_exchange(group->mesh, list->at, list->count, err) : 0;
    free(list->at);
    return status;
}

/* All-to-all, of which gather and scatter are the parts that end or start at the root. */
static int direct(const struct cpu_group *group, const struct collective *call, struct error *err)
{
    bool gather = call->op == OP_GATHER, scatter = call->op == OP_SCATTER;
    size_t share = bytes_of(call);
    struct transfers list = {0};
    for (int peer = 0; peer < group->size; peer++) {
        bool sends = gather ? peer == call->root : !scatter || group->rank == call->root;
        bool receives = scatter ? peer == call->root : !gather || group->rank == call->root;
        const char *out = sends ? (const char *)call->send + (gather ? 0 : share * peer) : NULL;
        char *in = receives ? (char *)call->recv + (scatter ? 0 : share * peer) : NULL;
        if (peer == group->rank && out && in)
            memmove(in, out, share);
        if (peer != group->rank && sends)
            *ARRAY_PUSH(list.at, list.count) = sending(call, peer, out, share);
        if (peer != group->rank && receives)
            *ARRAY_PUSH(list.at, list.count) = receiving(call, peer, in, share);
    }
    return exchange_and_free(group, &list, err);
}

static int (*const algorithms[])(const struct cpu_group *, const struct collective *,
                                 struct error *) = {
    [OP_ALL_REDUCE] = all_reduce,
    [OP_ALL_GATHER] = all_gather,
    [OP_REDUCE_SCATTER] = reduce_scatter,
    [OP_BROADCAST] = broadcast,
    [OP_REDUCE] = reduce,
    [OP_ALLTOALL] = direct,
    [OP_SENDRECV] = sendrecv,
    [OP_GATHER] = direct,
    [OP_SCATTER] = direct,
};

int cpu_group_run(const struct cpu_group *group, const struct collective *calls, size_t count,
                  struct error *err)
{
    struct transfers list = {0};
    for (const struct collective *call = calls; call < calls + count; call++) {
        if (call->op == OP_SEND) {
            *ARRAY_PUSH(list.at, list.count) =
                sending(call, call->root, call->send, bytes_of(call));
        } else if (call->op == OP_RECV) {
            *ARRAY_PUSH(list.at, list.count) =
                receiving(call, call->root, call->recv, bytes_of(call));
        } else if (call->count > 0 && algorithms[call->op](group, call, err) < 0) {
            free(list.at);
            return error_wrap(err, "%s", collective_op_names[call->op]);
        }
    }
    return exchange_and_free(group, &list, err);
}
