/* NCCL, loaded at run time so that users test the library their jobs use. All that differs between
 * its versions is settled here. */
#pragma once

#include <nccl.h>

#include "worker/backend/backend.h"

typedef ncclResult_t nccl_rooted_call(const void *send, void *recv, size_t count,
                                      ncclDataType_t type, int root, ncclComm_t comm,
                                      cudaStream_t stream);
typedef ncclResult_t nccl_moving_call(const void *send, void *recv, size_t count,
                                      ncclDataType_t type, ncclComm_t comm, cudaStream_t stream);

struct nccl {
    struct library_info file; /* its path and version */

    __typeof__(ncclGetErrorString) *GetErrorString;
    __typeof__(ncclGetUniqueId) *GetUniqueId;
    __typeof__(ncclCommInitRank) *CommInitRank;
    __typeof__(ncclCommGetAsyncError) *CommGetAsyncError;
    __typeof__(ncclCommAbort) *CommAbort;
    __typeof__(ncclCommDestroy) *CommDestroy;
    __typeof__(ncclGroupStart) *GroupStart;
    __typeof__(ncclGroupEnd) *GroupEnd;
    __typeof__(ncclAllReduce) *AllReduce;
    __typeof__(ncclReduceScatter) *ReduceScatter;
    __typeof__(ncclReduce) *Reduce;
    __typeof__(ncclSend) *Send;
    __typeof__(ncclRecv) *Recv;
    nccl_moving_call *AllGather;
    nccl_rooted_call *Broadcast;

    /* NULL in older libraries, and spelled out because older headers lack them too. */
    const char *(*GetLastError)(ncclComm_t comm);
    ncclResult_t (*MemAlloc)(void **memory, size_t bytes);
    ncclResult_t (*MemFree)(void *memory);
    ncclResult_t (*CommRegister)(ncclComm_t comm, void *memory, size_t bytes, void **handle);
    ncclResult_t (*CommDeregister)(ncclComm_t comm, void *handle);
    ncclResult_t (*CommWindowRegister)(ncclComm_t comm, void *memory, size_t bytes, void **window,
                                       int flags);
    ncclResult_t (*CommWindowDeregister)(ncclComm_t comm, void *window);
    nccl_moving_call *AlltoAll;
    nccl_rooted_call *Gather, *Scatter;
};

enum nccl_feature {
    NCCL_HAS_BASICS,
    NCCL_HAS_REGISTRATION,
    NCCL_HAS_FP8,
    NCCL_HAS_WINDOWS,
    NCCL_MOVES_FP8_ANYWHERE,
};

extern struct nccl nccl;

/* `path` is the library, its folder or its prefix; NULL searches. */
int nccl_load(const char *path, struct error *err);
/* Fails, naming both versions, if the loaded library is too old. */
int nccl_require(enum nccl_feature feature, struct error *err);
/* 0 for success; otherwise -1, with `what`, the result and NCCL's latest warning in `err`. */
int nccl_check(ncclResult_t result, const char *what, struct error *err);
