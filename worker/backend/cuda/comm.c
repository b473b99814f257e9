#include "worker/backend/cuda/comm.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "worker/backend/cuda/debug_log.h"
#include "worker/backend/cuda/library.h"
#include "worker/backend/cuda/runtime.h"

_Static_assert(sizeof(ncclUniqueId) == COMM_ID_SIZE, "the id is NCCL's");

enum {
    SYMMETRIC_WINDOW = 1 /* NCCL_WIN_COLL_SYMMETRIC */
};

struct cuda_comm {
    ncclComm_t handle;
    int rank, size;
};

struct registration {
    void *handle; /* NULL where NCCL found nothing to gain */
    bool symmetric;
};

static atomic_uint creations;

int cuda_comm_make_id(unsigned char id[COMM_ID_SIZE], struct error *err)
{
    ncclUniqueId made = {0};
    int status = nccl_check(nccl.GetUniqueId(&made), "ncclGetUniqueId", err);
    memcpy(id, &made, sizeof made);
    return status;
}

struct comm *cuda_comm_create(const unsigned char id[COMM_ID_SIZE], int rank, int size,
                              int64_t deadline, struct error *err)
{
    creations++;
    struct cuda_comm *comm = xcalloc(1, sizeof *comm);
    *comm = (struct cuda_comm){.rank = rank, .size = size};
    ncclUniqueId unique;
    memcpy(&unique, id, sizeof unique);
    if (nccl_check(nccl.CommInitRank(&comm->handle, size, unique, rank), "ncclCommInitRank", err)) {
        cuda_comm_abort((struct comm *)comm);
        return NULL;
    }
    return (struct comm *)comm;
}

unsigned cuda_comm_creations(void)
{
    return creations;
}

/* All-to-all, gather, scatter and the ring shift, as sends and receives in one group. */
static ncclResult_t exchange(const struct cuda_comm *comm, const struct collective *call,
                             cudaStream_t stream)
{
    bool shift = call->op == OP_SENDRECV, gather = call->op == OP_GATHER;
    bool scatter = call->op == OP_SCATTER, is_root = comm->rank == call->root;
    int only_to = shift ? (comm->rank + 1) % comm->size : call->root;
    int only_from = shift ? (comm->rank + comm->size - 1) % comm->size : call->root;
    size_t share = call->count * data_type_size(call->type);
    ncclDataType_t type = (ncclDataType_t)call->type;

    ncclResult_t result = nccl.GroupStart();
    for (int peer = 0; peer < comm->size && result == ncclSuccess; peer++) {
        if (shift || gather ? peer == only_to : !scatter || is_root)
            result = nccl.Send((const char *)call->send + (shift || gather ? 0 : share * peer),
                               call->count, type, peer, comm->handle, stream);
        if (result == ncclSuccess && (shift || scatter ? peer == only_from : !gather || is_root))
            result = nccl.Recv((char *)call->recv + (shift || scatter ? 0 : share * peer),
                               call->count, type, peer, comm->handle, stream);
    }
    ncclResult_t ended = nccl.GroupEnd();
    return result == ncclSuccess ? ended : result;
}

static ncclResult_t issue(const struct cuda_comm *comm, const struct collective *call,
                          cudaStream_t stream)
{
    const void *send = call->send;
    void *recv = call->recv;
    size_t count = call->count;
    ncclDataType_t type = (ncclDataType_t)call->type;
    ncclRedOp_t reduction = (ncclRedOp_t)call->reduction;
    ncclComm_t handle = comm->handle;

    switch (call->op) {
    case OP_ALL_REDUCE:
        return nccl.AllReduce(send, recv, count, type, reduction, handle, stream);
    case OP_ALL_GATHER:
        return nccl.AllGather(send, recv, count, type, handle, stream);
    case OP_REDUCE_SCATTER:
        return nccl.ReduceScatter(send, recv, count, type, reduction, handle, stream);
    case OP_BROADCAST:
        return nccl.Broadcast(send, recv, count, type, call->root, handle, stream);
    case OP_REDUCE:
        return nccl.Reduce(send, recv, count, type, reduction, call->root, handle, stream);
    case OP_SEND:
        return nccl.Send(send, count, type, call->root, handle, stream);
    case OP_RECV:
        return nccl.Recv(recv, count, type, call->root, handle, stream);
    case OP_ALLTOALL:
        if (nccl.AlltoAll)
            return nccl.AlltoAll(send, recv, count, type, handle, stream);
        break;
    case OP_GATHER:
        if (nccl.Gather)
            return nccl.Gather(send, recv, count, type, call->root, handle, stream);
        break;
    case OP_SCATTER:
        if (nccl.Scatter)
            return nccl.Scatter(send, recv, count, type, call->root, handle, stream);
        break;
    case OP_SENDRECV:
        break;
    }
    return exchange(comm, call, stream);
}

int cuda_comm_check_type(enum collective_op op, enum data_type type, struct error *err)
{
    if (type < TYPE_F8E4M3)
        return 0;
    int device, major;
    if (nccl_require(NCCL_HAS_FP8, err) < 0 ||
        cuda_check(cudaGetDevice(&device), "cudaGetDevice", err) < 0 ||
        cuda_check(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device),
                   "cudaDeviceGetAttribute", err) < 0)
        return -1;
    if (major >= 9)
        return 0;
    if (collective_reduces(op))
        return error_set(err, "reducing %s needs compute capability 9.0", data_type_names[type]);
    return nccl_require(NCCL_MOVES_FP8_ANYWHERE, err);
}

int cuda_comm_enqueue(struct comm *opaque, const struct collective *call, struct stream *stream,
                      struct error *err)
{
    struct cuda_comm *comm = (struct cuda_comm *)opaque;
    const char *name = collective_op_names[call->op];
    if (call->type >= TYPE_F8E4M3 && nccl_require(NCCL_HAS_FP8, err) < 0)
        return -1;
    if (collective_has_root(call->op) && (call->root < 0 || call->root >= comm->size))
        return error_set(err, "%s: there is no rank %d among %d", name, call->root, comm->size);
    return nccl_check(issue(comm, call, as_cuda_stream(stream)), name, err);
}

void cuda_comm_batch_begin(void)
{
    nccl.GroupStart();
}

int cuda_comm_batch_end(struct error *err)
{
    return nccl_check(nccl.GroupEnd(), "ncclGroupEnd", err);
}

int cuda_comm_check(struct comm *opaque, struct error *err)
{
    struct cuda_comm *comm = (struct cuda_comm *)opaque;
    ncclResult_t state = ncclSuccess;
    if (nccl_check(nccl.CommGetAsyncError(comm->handle, &state), "ncclCommGetAsyncError", err) < 0)
        return -1;
    return nccl_check(state, "NCCL", err);
}

void cuda_comm_abort(struct comm *opaque)
{
    struct cuda_comm *comm = (struct cuda_comm *)opaque;
    if (!comm)
        return;
    if (comm->handle)
        nccl.CommAbort(comm->handle);
    free(comm);
}

int cuda_comm_destroy(struct comm *opaque, struct error *err)
{
    struct cuda_comm *comm = (struct cuda_comm *)opaque;
    if (!comm)
        return 0;
    /* Destroying a failed communicator would leave this thread inside an NCCL group. */
    if (cuda_comm_check(opaque, err) < 0) {
        cuda_comm_abort(opaque);
        return -1;
    }
    int status = nccl_check(nccl.CommDestroy(comm->handle), "ncclCommDestroy", err);
    free(comm);
    debug_log_flush();
    return status;
}

void *cuda_comm_register(struct comm *opaque, void *memory, size_t bytes, bool symmetric,
                         struct error *err)
{
    struct cuda_comm *comm = (struct cuda_comm *)opaque;
    if (nccl_require(symmetric ? NCCL_HAS_WINDOWS : NCCL_HAS_REGISTRATION, err) < 0)
        return NULL;
    void *handle = NULL;
    ncclResult_t result =
        symmetric ? nccl.CommWindowRegister(comm->handle, memory, bytes, &handle, SYMMETRIC_WINDOW)
                  : nccl.CommRegister(comm->handle, memory, bytes, &handle);
    if (nccl_check(result, symmetric ? "ncclCommWindowRegister" : "ncclCommRegister", err) < 0)
        return NULL;
    struct registration *registration = xcalloc(1, sizeof *registration);
    *registration = (struct registration){handle, symmetric};
    return registration;
}

void cuda_comm_deregister(struct comm *opaque, void *registration)
{
    struct cuda_comm *comm = (struct cuda_comm *)opaque;
    struct registration *known = registration;
    if (known && known->handle && comm)
        (known->symmetric ? nccl.CommWindowDeregister : nccl.CommDeregister)(comm->handle,
                                                                             known->handle);
    free(known);
}
