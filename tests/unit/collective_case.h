/* One rank's part in a verified collective, on any backend. */
#pragma once

#include "worker/backend/backend.h"

struct collective_case {
    enum collective_op op;
    enum data_type type;
    enum reduction reduction;
    size_t count;
    int root;
    bool in_place; /* where the operation allows it */
    bool planted;  /* flips a bit in the root's result */
};

struct tester {
    const struct backend *backend;
    int rank, size;
    struct comm *comm;
    struct stream *stream;
    char *send, *recv;
    struct mismatches *found;
    uint64_t iteration;
    struct error err;
};

static inline bool tester_open(struct tester *t, const struct backend *backend, int rank, int size,
                               size_t bytes)
{
    *t = (struct tester){.backend = backend, .rank = rank, .size = size};
    t->stream = backend->stream_create(false, &t->err);
    t->send = backend->allocate(bytes, false, &t->err);
    t->recv = backend->allocate(bytes, false, &t->err);
    t->found = backend->allocate(sizeof *t->found, false, &t->err);
    return t->stream && t->send && t->recv && t->found &&
           backend->set(t->found, 0, sizeof *t->found, t->stream, &t->err) == 0;
}

static inline void tester_close(struct tester *t)
{
    t->backend->stream_destroy(t->stream);
    t->backend->release(t->send);
    t->backend->release(t->recv);
    t->backend->release(t->found);
}

static inline bool takes_shares(enum collective_op op)
{
    return op == OP_REDUCE_SCATTER || op == OP_ALLTOALL || op == OP_SCATTER;
}

static inline bool yields_shares(enum collective_op op)
{
    return op == OP_ALL_GATHER || op == OP_ALLTOALL || op == OP_GATHER;
}

static inline bool tester_verify(struct tester *t, const struct collective *call,
                                 struct pattern expected)
{
    if ((call->op == OP_REDUCE || call->op == OP_GATHER) && t->rank != call->root)
        return true;
    expected.offset = takes_shares(call->op) ? call->count * (size_t)t->rank : 0;
    for (int share = 0; share < (yields_shares(call->op) ? t->size : 1); share++) {
        expected.rank = collective_reduces(call->op) ? PATTERN_REDUCED
                        : yields_shares(call->op)    ? share
                        : call->op == OP_SENDRECV    ? (t->rank + t->size - 1) % t->size
                                                     : call->root;
        char *data = (char *)call->recv + (size_t)share * call->count * data_type_size(call->type);
        if (t->backend->verify(data, call->count, &expected, t->found, t->stream, &t->err) < 0)
            return false;
    }
    return true;
}

/* Enqueues the filling, the call and the verification. */
static inline bool tester_enqueue(struct tester *t, const struct collective_case *test)
{
    const struct backend *backend = t->backend;
    char *send = t->send, *recv = t->recv;
    if (test->in_place && test->op != OP_ALLTOALL && test->op != OP_SENDRECV) {
        size_t own_share = (size_t)t->rank * test->count * data_type_size(test->type);
        send = t->recv + (yields_shares(test->op) ? own_share : 0);
        recv = t->recv + (takes_shares(test->op) ? own_share : 0);
    }
    struct collective call = {test->op,        send,      recv, test->count, test->type,
                              test->reduction, test->root};
    struct pattern input = {test->type, test->reduction, t->size, t->rank, ++t->iteration};
    size_t inputs = test->count * (size_t)(takes_shares(test->op) ? t->size : 1);
    bool plants = test->planted && t->rank == test->root;
    return backend->fill(send, inputs, &input, t->stream, &t->err) == 0 &&
           backend->comm_enqueue(t->comm, &call, t->stream, &t->err) == 0 &&
           (!plants || backend->flip_bit(recv, test->count * 4, t->stream, &t->err) == 0) &&
           tester_verify(t, &call, input);
}

/* Waits for the stream. The wrong elements since the last call, or UINT64_MAX after a failure. */
static inline uint64_t tester_take_wrong(struct tester *t)
{
    struct mismatches found;
    if (t->backend->copy(&found, t->found, sizeof found, t->stream, &t->err) < 0 ||
        t->backend->set(t->found, 0, sizeof found, t->stream, &t->err) < 0 ||
        t->backend->stream_synchronize(t->stream, &t->err) < 0)
        return UINT64_MAX;
    return found.count;
}
