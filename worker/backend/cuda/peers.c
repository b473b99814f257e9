#include "worker/backend/cuda/peers.h"

#include <stdlib.h>
#include <strings.h>

#include "proto/util/clock.h"
#include "worker/backend/cuda/peer_kernels.h"
#include "worker/backend/cuda/runtime.h"

enum {
    /* Beyond this, polling and emptying inboxes costs more than the staged kernel's two fences. */
    POLLED_MAX_BYTES = 1 << 20
};

/* What a rank tells the others. */
struct peer_handle {
    cudaIpcMemHandle_t memory;
    cudaUUID_t gpu;
    int multiprocessors;
};
_Static_assert(sizeof(struct peer_handle) <= PEER_HANDLE_SIZE, "the handle must fit");

struct peer_reducer {
    struct peer_launch common;
    const void *kernels[ALGORITHM_COUNT];
    unsigned blocks; /* at most; 0 until connected */
    bool overlaps_launches;
};

static const char *refuses(int size, enum data_type type, enum reduction reduction)
{
    if (size < 2 || size > PEER_MAX_RANKS)
        return "the kernels serve 2 to 8 ranks";
    if (type != TYPE_BFLOAT16 && type != TYPE_HALF && type != TYPE_FLOAT)
        return "the kernels serve bfloat16, half and float";
    return reduction == REDUCE_SUM ? NULL : "the kernels only sum";
}

static void disconnect(struct peer_reducer *reducer)
{
    struct peer_launch *common = &reducer->common;
    reducer->blocks = 0;
    for (int rank = 0; rank < common->size; rank++) {
        if (common->workspaces[rank] && rank != common->rank)
            cudaIpcCloseMemHandle(common->workspaces[rank]);
        common->workspaces[rank] = NULL;
    }
}

static void destroy(struct peer_reducer *reducer)
{
    if (!reducer)
        return;
    disconnect(reducer);
    cudaFree(reducer->common.own);
    cudaFreeHost(reducer->common.signals);
    free(reducer);
}

/* Hopper and later can start a kernel while the one before it ends; graphs keep that from 12.3. */
static bool can_overlap_launches(const struct cudaFuncAttributes *kernel)
{
    int driver = 0;
    cudaDriverGetVersion(&driver);
    return kernel->ptxVersion >= 90 && MIN_OF(driver, CUDART_VERSION) >= 12030;
}

/* Now, because loading one later could wait for a kernel that is waiting for a peer. */
static int load_kernels(struct peer_reducer *reducer, struct error *err)
{
    struct cudaFuncAttributes attributes;
    for (int i = 0; i < ALGORITHM_COUNT; i++) {
        reducer->kernels[i] = peer_kernel_for(i, reducer->common.size);
        if (cuda_check(cudaFuncGetAttributes(&attributes, reducer->kernels[i]),
                       "cannot load the all-reduce kernels", err) < 0)
            return -1;
    }
    reducer->overlaps_launches = can_overlap_launches(&attributes);
    return 0;
}

static int allocate(struct peer_launch *common, struct error *err)
{
    if (cuda_check(cudaMalloc((void **)&common->own, sizeof *common->own), "cudaMalloc", err) < 0 ||
        cuda_check(
            cudaHostAlloc((void **)&common->signals, sizeof *common->signals, cudaHostAllocMapped),
            "cudaHostAlloc", err) < 0)
        return -1;
    *common->signals = (struct peer_signals){0};

    struct workspace *own = common->own;
    struct stream *stream = (struct stream *)cudaStreamPerThread;
    if (cuda_set(&own->inboxes, INBOX_EMPTY_BYTE, sizeof own->inboxes, stream, err) < 0 ||
        cuda_set(&own->counters, 0, sizeof own->counters, stream, err) < 0)
        return -1;
    return cuda_stream_synchronize(stream, err);
}

static int write_exported(struct workspace *own, unsigned char handle[PEER_HANDLE_SIZE],
                          struct error *err)
{
    struct peer_handle exported = {0};
    int ordinal;
    struct cudaDeviceProp device;
    if (cuda_check(cudaIpcGetMemHandle(&exported.memory, own), "cudaIpcGetMemHandle", err) < 0 ||
        cuda_check(cudaGetDevice(&ordinal), "cudaGetDevice", err) < 0 ||
        cuda_check(cudaGetDeviceProperties(&device, ordinal), "cudaGetDeviceProperties", err) < 0)
        return -1;
    exported.gpu = device.uuid;
    exported.multiprocessors = device.multiProcessorCount;
    memset(handle, 0, PEER_HANDLE_SIZE);
    memcpy(handle, &exported, sizeof exported);
    return 0;
}

/* Sites set these where the driver offers peer access that hangs or corrupts. Any level below the
 * widest rules out some pairs of GPUs, and which those are is not known here. */
const char *cuda_peer_access_ban(void)
{
    const long widest = 4; /* SYS, in NCCL's older numbering */
    const char *level = getenv("NCCL_P2P_LEVEL");
    if (streq(getenv("NCCL_P2P_DISABLE"), "1"))
        return "NCCL_P2P_DISABLE forbids peer memory";
    if (level && *level && !streq(level, "SYS") && strtol(level, NULL, 0) < widest)
        return "NCCL_P2P_LEVEL restricts peer memory";
    return NULL;
}

static struct peer_reducer *create(int rank, int size, int64_t timeout,
                                   unsigned char handle[PEER_HANDLE_SIZE], struct error *err)
{
    const char *reason = cuda_peer_access_ban();
    if (!reason)
        reason = refuses(size, TYPE_FLOAT, REDUCE_SUM);
    if (reason) {
        error_set(err, "%s", reason);
        return NULL;
    }
    struct peer_reducer *reducer = xcalloc(1, sizeof *reducer);
    reducer->common = (struct peer_launch){
        .rank = rank,
        .size = size,
        .timeout = timeout,
    };
    if (load_kernels(reducer, err) < 0 || allocate(&reducer->common, err) < 0 ||
        write_exported(reducer->common.own, handle, err) < 0) {
        destroy(reducer);
        return NULL;
    }
    return reducer;
}

/* Blocks wait for their peers', so all must be resident together, also where ranks share a GPU.
 * Every rank arrives at the same number. */
static unsigned count_blocks(const struct peer_handle *exports, int size)
{
    int blocks = PEER_MAX_BLOCKS;
    for (int rank = 0; rank < size; rank++) {
        int sharers = 1;
        for (int other = rank + 1; other < size; other++)
            sharers += memcmp(&exports[rank].gpu, &exports[other].gpu, sizeof exports->gpu) == 0;
        blocks = MIN_OF(blocks, exports[rank].multiprocessors / sharers);
    }
    return (unsigned)MAX_OF(blocks, 1);
}

static int connect_peers(struct peer_reducer *reducer, const unsigned char *handles,
                         struct error *err)
{
    struct peer_launch *common = &reducer->common;
    struct peer_handle exports[PEER_MAX_RANKS];
    for (int rank = 0; rank < common->size; rank++) {
        memcpy(&exports[rank], handles + (size_t)rank * PEER_HANDLE_SIZE, sizeof *exports);
        void *mapped = common->own;
        if (rank != common->rank && cuda_check(cudaIpcOpenMemHandle(&mapped, exports[rank].memory,
                                                                    cudaIpcMemLazyEnablePeerAccess),
                                               "cudaIpcOpenMemHandle", err) < 0)
            return error_wrap(err, "cannot map the memory of rank %d", rank);
        common->workspaces[rank] = mapped;
    }
    reducer->blocks = count_blocks(exports, common->size);
    return 0;
}

static void *shared_memory(struct peer_reducer *reducer)
{
    return reducer->common.own->shared;
}

static int check(struct peer_reducer *reducer, struct error *err)
{
    const struct peer_launch *common = &reducer->common;
    uint32_t missing = common->signals->missing;
    if (missing)
        return error_coded(err, ERROR_TIMEOUT,
                           "the all-reduce kernel timed out after %g s waiting for group rank %d",
                           to_seconds(common->timeout), ffs((int)missing) - 1);
    return common->signals->abort ? error_set(err, "the all-reduce kernel was aborted") : 0;
}

static void abort_kernels(struct peer_reducer *reducer)
{
    reducer->common.signals->abort = true;
}

static uint32_t divide_up(uint32_t total, uint32_t part)
{
    return (total + part - 1) / part;
}

static int launch(const struct peer_reducer *reducer, enum peer_algorithm algorithm,
                  struct peer_launch *call, struct stream *stream, struct error *err)
{
    uint32_t packs = divide_up(call->bytes, PACK_BYTES);
    call->slice_packs = algorithm == ALGORITHM_ONE_SHOT
                            ? packs
                            : divide_up(packs, call->size * LINE_PACKS) * LINE_PACKS;
    uint32_t warps = divide_up(call->slice_packs, WARP_THREADS);
    uint32_t blocks = MIN_OF(warps, reducer->blocks);
    uint32_t threads = MIN_OF(divide_up(warps, blocks) * WARP_THREADS, PEER_MAX_THREADS);

    cudaLaunchAttribute overlap = {
        .id = cudaLaunchAttributeProgrammaticStreamSerialization,
        .val.programmaticStreamSerializationAllowed = true,
    };
    cudaLaunchConfig_t config = {
        .gridDim = {blocks, 1, 1},
        .blockDim = {threads, 1, 1},
        .stream = as_cuda_stream(stream),
        .attrs = &overlap,
        .numAttrs = reducer->overlaps_launches,
    };
    return cuda_check(cudaLaunchKernelExC(&config, reducer->kernels[algorithm], (void *[]){call}),
                      "cannot launch the all-reduce kernel", err);
}

static uint32_t lane_packs(enum peer_algorithm algorithm, int size)
{
    int bytes = algorithm == ALGORITHM_TWO_SHOT_STAGED ? STAGING_BYTES : INBOX_BYTES;
    return bytes / PACK_BYTES / (size * WARP_THREADS) * WARP_THREADS;
}

static size_t bytes_per_launch(enum peer_algorithm algorithm, const struct peer_launch *call)
{
    if (algorithm == ALGORITHM_TWO_SHOT_DIRECT)
        return PEER_SHARED_BYTES;
    size_t slices = algorithm == ALGORITHM_ONE_SHOT ? 1 : call->size;
    return slices * call->lane_packs * PACK_BYTES;
}

static bool is_shared(const struct peer_reducer *reducer, const void *buffer)
{
    return (uintptr_t)buffer - (uintptr_t)reducer->common.own->shared < PEER_SHARED_BYTES;
}

static enum peer_algorithm choose_two_shot(const struct peer_reducer *reducer,
                                           const struct collective *call, size_t bytes)
{
    if (is_shared(reducer, call->send) && is_shared(reducer, call->recv))
        return ALGORITHM_TWO_SHOT_DIRECT;
    return bytes <= POLLED_MAX_BYTES ? ALGORITHM_TWO_SHOT_POLLED : ALGORITHM_TWO_SHOT_STAGED;
}

static int all_reduce(struct peer_reducer *reducer, enum peer_kernel kernel,
                      const struct collective *call, struct stream *stream, struct error *err)
{
    struct peer_launch piece = reducer->common;
    const char *reason = refuses(piece.size, call->type, call->reduction);
    if (reason || !reducer->blocks)
        return error_set(err, "%s", reason ? reason : "peer memory is not connected");
    if (check(reducer, err) < 0)
        return -1;

    size_t bytes = call->count * data_type_size(call->type);
    enum peer_algorithm algorithm =
        kernel == PEER_ONE_SHOT ? ALGORITHM_ONE_SHOT : choose_two_shot(reducer, call, bytes);
    piece.type = call->type;
    piece.lane_packs = lane_packs(algorithm, piece.size);
    size_t capacity = bytes_per_launch(algorithm, &piece);
    for (size_t done = 0; done < bytes; done += capacity) {
        piece.send = (const char *)call->send + done;
        piece.recv = (char *)call->recv + done;
        piece.bytes = (uint32_t)MIN_OF(capacity, bytes - done);
        if (launch(reducer, algorithm, &piece, stream, err) < 0)
            return -1;
    }
    return 0;
}

const struct peer_ops cuda_peers = {
    .refuses = refuses,
    .create = create,
    .connect = connect_peers,
    .shared_memory = shared_memory,
    .all_reduce = all_reduce,
    .check = check,
    .abort = abort_kernels,
    .disconnect = disconnect,
    .destroy = destroy,
};
