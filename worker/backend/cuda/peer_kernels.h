/* What the host and the all-reduce kernels agree on. docs/reference/kernels.md explains the design.
 */
#pragma once

#include <cuda_runtime_api.h>

#include "worker/backend/backend.h"

enum peer_algorithm {
    ALGORITHM_ONE_SHOT,
    ALGORITHM_TWO_SHOT_POLLED, /* on short messages in any buffer */
    ALGORITHM_TWO_SHOT_STAGED, /* on long ones */
    ALGORITHM_TWO_SHOT_DIRECT, /* on buffers in shared memory */
    ALGORITHM_COUNT,
};

enum {
    PACK_BYTES = 16, /* what a thread moves at a time */
    LINE_PACKS = 8,  /* slices start on a cache line */
    WARP_THREADS = 32,
    PEER_MAX_BLOCKS = 32,
    PEER_MAX_THREADS = 512,
    INBOX_BYTES = 4 << 20,
    INBOX_EMPTY_BYTE = 0xff,
    STAGING_BYTES = 16 << 20, /* enough that two meetings cost little beside moving it */
};

/* A block keeps count of its own calls, on the device, so that a graph can be replayed. */
struct block_state {
    uint32_t calls;
    uint32_t broken; /* it has given up on a peer, and takes no further part */
};

/* Calls use the two halves in turn. Each half has an equal lane for every sender. */
struct inbox {
    char halves[2][INBOX_BYTES];
};

/* One rank's device memory, which all ranks map. */
struct workspace {
    struct {
        struct inbox whole, scattered, gathered;
    } inboxes;
    char staging[STAGING_BYTES]; /* an equal lane for every sender; the owner's holds its sums */
    char shared[PEER_SHARED_BYTES];
    struct {
        struct block_state blocks[ALGORITHM_COUNT][PEER_MAX_BLOCKS];
        /* By sender, with a cache line for each block. */
        uint32_t arrivals[ALGORITHM_COUNT][PEER_MAX_BLOCKS][WARP_THREADS];
    } counters;
};

/* In mapped host memory, so that the host needs no CUDA call to stop or examine a stuck kernel. */
struct peer_signals {
    volatile uint32_t abort;
    volatile uint32_t missing; /* a bit for each rank that a kernel timed out on */
};

struct peer_launch {
    struct workspace *workspaces[PEER_MAX_RANKS], *own;
    struct peer_signals *signals;
    int64_t timeout;
    int rank, size;
    enum data_type type;
    const char *send;
    char *recv;
    uint32_t bytes;
    uint32_t slice_packs; /* what one rank sums: the whole message in the one-shot */
    uint32_t lane_packs;  /* the capacity of a lane, in an inbox or the staging area */
};

#ifdef __cplusplus
extern "C" {
#endif

/* Takes one `struct peer_launch`. */
const void *peer_kernel_for(enum peer_algorithm algorithm, int size);

#ifdef __cplusplus
}
#endif
