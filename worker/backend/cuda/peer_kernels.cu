/* All-reduce over peer memory.
 *
 * The one-shot and the polled two-shot push packs into inboxes, where the data is its own flag:
 * quick to start, but every slot is polled, and then emptied. The staged and the direct two-shot
 * move bare data, and meet their peers to learn that it has arrived.
 *
 * Pack i of a slice always belongs to the same block, whatever the length of the message, and a
 * block deals only with the block of that number in each peer. So blocks need no barrier among
 * themselves, and each can number its own calls.
 *
 * RANKS is the size rounded up to a power of two: loops over it unroll, and keep one pack for each
 * rank in registers. */
#include "worker/backend/cuda/peer_kernels.h"

#include "worker/backend/cuda/pack.cuh"
#include "worker/backend/cuda/timer.cuh"

#define KERNEL_WITH(resident) static __global__ __launch_bounds__(PEER_MAX_THREADS, resident)
#define KERNEL KERNEL_WITH(RANKS > 4 ? 1 : 2)
#define FOR_EACH_RANK(rank) \
    _Pragma("unroll") for (int rank = 0; rank < RANKS; rank++) if (rank < call.size)

/* A slot is full once none of its words is EMPTY, so the data is its own flag, and only 4-byte
 * stores need be atomic. EMPTY is a NaN in all three types; data that equals it travels
 * as another. */
constexpr uint32_t EMPTY = 0x01010101U * INBOX_EMPTY_BYTE, OTHER_NAN = 0x7fff7fff;
constexpr uint32_t POLLS_PER_CHECK = 1024;

DEVICE void store_for_peers(Pack *slot, Pack pack)
{
    asm volatile("st.relaxed.sys.global.v4.u32 [%0], {%1, %2, %3, %4};" ::"l"(slot), "r"(pack.x),
                 "r"(pack.y), "r"(pack.z), "r"(pack.w)
                 : "memory");
}

DEVICE Pack load_from_peers(const Pack *slot)
{
    Pack pack;
    asm volatile("ld.relaxed.sys.global.v4.u32 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pack.x), "=r"(pack.y), "=r"(pack.z), "=r"(pack.w)
                 : "l"(slot)
                 : "memory");
    return pack;
}

DEVICE Pack escape(Pack pack)
{
    auto word = [](uint32_t bits) { return bits == EMPTY ? OTHER_NAN : bits; };
    return {word(pack.x), word(pack.y), word(pack.z), word(pack.w)};
}

DEVICE bool is_full(Pack pack)
{
    return pack.x != EMPTY && pack.y != EMPTY && pack.z != EMPTY && pack.w != EMPTY;
}

/* Bounds one wait. Host memory is far away, so it looks there only now and then. */
struct WaitLimit {
    uint32_t polls = 0;
    int64_t deadline = 0;

    __device__ bool lasts(const peer_launch &call, uint32_t missing_ranks)
    {
        if (++polls % POLLS_PER_CHECK != 0)
            return true;
        int64_t now = device_nanoseconds();
        if (deadline == 0)
            deadline = now + call.timeout;
        if (call.signals->abort || call.signals->missing)
            return false;
        if (now > deadline)
            call.signals->missing = missing_ranks;
        return now <= deadline;
    }
};

/* Only after hearing from all peers: the next kernel's waiting blocks could otherwise take the
 * place of a peer's where ranks share a GPU. */
DEVICE void let_next_kernel_launch()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;");
#endif
}

/* A kernel may start before the one ahead of it has ended, and must touch no memory until then. */
DEVICE void await_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

/* A block's part in one call. */
struct Turn {
    peer_algorithm algorithm;
    block_state *state;
    uint2 before;

    __device__ Turn(const peer_launch &call, peer_algorithm algorithm)
        : algorithm(algorithm), state(&call.own->counters.blocks[algorithm][blockIdx.x])
    {
        await_previous_kernel();
        before = __ldcg(reinterpret_cast<const uint2 *>(state));
    }

    __device__ uint32_t number() const
    {
        return before.x;
    }

    __device__ bool is_broken() const
    {
        return before.y;
    }

    __device__ void end(bool succeeded) const
    {
        __syncthreads(); /* all have read the state */
        if (!succeeded)
            state->broken = true;
        if (threadIdx.x == 0)
            state->calls = number() + 1;
    }
};

/* Warps are dealt out to the blocks in turn, so that a short message also spreads over them. */
DEVICE uint32_t first_pack()
{
    return (threadIdx.x / WARP_THREADS * gridDim.x + blockIdx.x) * WARP_THREADS +
           threadIdx.x % WARP_THREADS;
}

DEVICE uint32_t pack_stride()
{
    return gridDim.x * blockDim.x;
}

/* The slots with one index, in one of the inboxes that every rank has. */
template <int RANKS> struct Slots {
    const peer_launch &call;
    size_t offset; /* from the start of a workspace to the slot in lane 0 */

    __device__ Slots(const peer_launch &call, size_t inbox_offset, const Turn &turn, uint32_t index)
        : call(call), offset(inbox_offset + turn.number() % 2 * INBOX_BYTES + index * PACK_BYTES)
    {
    }

    __device__ Pack *at(workspace *receiver, int sender) const
    {
        return reinterpret_cast<Pack *>(reinterpret_cast<char *>(receiver) + offset) +
               sender * call.lane_packs;
    }

    /* Gives each peer its own pack. */
    __device__ void send(const Pack (&packs)[RANKS]) const
    {
        FOR_EACH_RANK(rank)
            if (rank != call.rank)
                store_for_peers(at(call.workspaces[rank], call.rank), escape(packs[rank]));
    }

    /* Replaces each peer's pack with the one it sent, and empties the slots again. */
    __device__ bool receive(Pack (&packs)[RANKS]) const
    {
        for (WaitLimit wait_limit;;) {
            uint32_t missing = 0;
            FOR_EACH_RANK(rank)
                if (rank != call.rank)
                    packs[rank] = load_from_peers(at(call.own, rank));
            FOR_EACH_RANK(rank)
                missing |= (rank != call.rank && !is_full(packs[rank])) << rank;
            if (!missing)
                break;
            if (!wait_limit.lasts(call, missing))
                return false;
        }
        let_next_kernel_launch();
        FOR_EACH_RANK(rank)
            if (rank != call.rank)
                *at(call.own, rank) = {EMPTY, EMPTY, EMPTY, EMPTY};
        return true;
    }

    __device__ bool exchange(Pack (&packs)[RANKS]) const
    {
        send(packs);
        return receive(packs);
    }
};

template <int RANKS> DEVICE void replicate(Pack (&packs)[RANKS], Pack pack)
{
#pragma unroll
    for (Pack &copy : packs)
        copy = pack;
}

/* Everyone sends everything to everyone: one trip. */
template <int RANKS> KERNEL void pgstore_one_shot(const __grid_constant__ peer_launch call)
{
    Turn turn(call, ALGORITHM_ONE_SHOT);
    bool ok = true;
    for (uint32_t i = first_pack(); ok && i < call.slice_packs; i += pack_stride()) {
        Pack packs[RANKS];
        replicate(packs, load_pack(call.send, call.bytes, i));
        Slots<RANKS> whole(call, offsetof(workspace, inboxes.whole), turn, i);
        ok = !turn.is_broken() && whole.exchange(packs);
        if (ok)
            store_pack(call.recv, call.bytes, i, sum_packs(packs, call.size, call.type));
    }
    turn.end(ok);
}

/* Asked once for all the packs of a step, so that no branch comes between their loads. */
DEVICE bool are_whole_packs(const peer_launch &call, uint32_t last_index)
{
    return is_whole_pack(call.send, call.bytes, last_index) &&
           is_whole_pack(call.recv, call.bytes, last_index);
}

template <int RANKS, bool WHOLE>
DEVICE bool polled_step(const peer_launch &call, const Turn &turn, uint32_t i)
{
    Slots<RANKS> scattered(call, offsetof(workspace, inboxes.scattered), turn, i);
    Slots<RANKS> gathered(call, offsetof(workspace, inboxes.gathered), turn, i);
    Pack packs[RANKS];
    FOR_EACH_RANK(rank)
        packs[rank] = load_pack<WHOLE>(call.send, call.bytes, rank * call.slice_packs + i);
    if (turn.is_broken() || !scattered.exchange(packs))
        return false;
    replicate(packs, escape(sum_packs(packs, call.size, call.type)));
    if (!gathered.exchange(packs))
        return false;
    FOR_EACH_RANK(rank)
        store_pack<WHOLE>(call.recv, call.bytes, rank * call.slice_packs + i, packs[rank]);
    return true;
}

/* Each rank sums one slice, and sends the sums to everyone: two trips, and less data. */
template <int RANKS> KERNEL void pgstore_two_shot_polled(const __grid_constant__ peer_launch call)
{
    Turn turn(call, ALGORITHM_TWO_SHOT_POLLED);
    bool ok = true;
    for (uint32_t i = first_pack(); ok && i < call.slice_packs; i += pack_stride())
        ok = are_whole_packs(call, (call.size - 1) * call.slice_packs + i)
                 ? polled_step<RANKS, true>(call, turn, i)
                 : polled_step<RANKS, false>(call, turn, i);
    turn.end(ok);
}

enum Meeting {
    FIRST = 1,
    SECOND = 2
};

/* Waits until this block has got here in every rank. With `publish`, its loads and stores so far
 * come before whatever they do next; without, they learn only that earlier kernels ended. */
DEVICE bool meet(const peer_launch &call, const Turn &turn, Meeting meeting, bool publish)
{
    uint32_t barrier_number = 2 * turn.number() + meeting;
    bool ok = true;
    if (publish)
        __syncthreads();
    if (threadIdx.x < call.size) {
        workspace *peer = call.workspaces[threadIdx.x];
        uint32_t *theirs = &peer->counters.arrivals[turn.algorithm][blockIdx.x][call.rank];
        uint32_t *ours = &call.own->counters.arrivals[turn.algorithm][blockIdx.x][threadIdx.x];
        if (publish)
            asm volatile("fence.acq_rel.sys;" ::: "memory");
        asm volatile("st.relaxed.sys.global.u32 [%0], %1;" ::"l"(theirs), "r"(barrier_number)
                     : "memory");
        uint32_t reached;
        WaitLimit wait_limit;
        do {
            asm volatile("ld.acquire.sys.global.u32 %0, [%1];"
                         : "=r"(reached)
                         : "l"(ours)
                         : "memory");
        } while (int32_t(reached - barrier_number) < 0 &&
                 (ok = wait_limit.lasts(call, 1U << threadIdx.x)));
    }
    return __syncthreads_and(ok);
}

/* Takes this thread's packs from `index` to `end` through a Step, which touches the caller's
 * buffers up to `ahead` packs further on. A step takes DEPTH packs, a stride apart, and loads them
 * all before it needs the first. */
template <int RANKS, template <int, bool, int> class Step>
DEVICE void sweep(const peer_launch &call, uint32_t index, uint32_t end, uint32_t ahead)
{
    constexpr int DEPTH = PEER_MAX_RANKS / RANKS;
    uint32_t reach = (DEPTH - 1) * pack_stride();
    for (; index + reach < end && are_whole_packs(call, index + reach + ahead);
         index += DEPTH * pack_stride())
        Step<RANKS, true, DEPTH>::run(call, index);
    for (; index < end && are_whole_packs(call, index + ahead); index += pack_stride())
        Step<RANKS, true, 1>::run(call, index);
    for (; index < end; index += pack_stride())
        Step<RANKS, false, 1>::run(call, index);
}

DEVICE Pack *staging_lane(const peer_launch &call, workspace *owner, int sender)
{
    return reinterpret_cast<Pack *>(owner->staging) + sender * call.lane_packs;
}

/* Pushes each peer's slice of the input into that peer's staging area. */
template <int RANKS, bool WHOLE, int DEPTH> struct Scatter {
    DEVICE void run(const peer_launch &call, uint32_t index)
    {
        Pack packs[DEPTH][RANKS];
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            FOR_EACH_RANK(rank)
                if (rank != call.rank)
                    packs[i][rank] = load_pack<WHOLE>(
                        call.send, call.bytes, rank * call.slice_packs + index + i * pack_stride());
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            FOR_EACH_RANK(rank)
                if (rank != call.rank)
                    staging_lane(call, call.workspaces[rank],
                                 call.rank)[index + i * pack_stride()] = packs[i][rank];
    }
};

/* Sums this rank's slice, into its output and into its own lane. It crosses no link. */
template <int RANKS, bool WHOLE, int DEPTH> struct Reduce {
    DEVICE Pack term(const peer_launch &call, int rank, uint32_t index)
    {
        uint32_t own = call.rank * call.slice_packs + index;
        if (!WHOLE && rank == call.rank)
            return load_pack(call.send, call.bytes, own);
        /* A choice of address, so that no branch comes between the loads. */
        return __ldcg(rank == call.rank ? reinterpret_cast<const Pack *>(call.send) + own
                                        : staging_lane(call, call.own, rank) + index);
    }

    DEVICE void run(const peer_launch &call, uint32_t index)
    {
        Pack packs[DEPTH][RANKS];
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            FOR_EACH_RANK(rank)
                packs[i][rank] = term(call, rank, index + i * pack_stride());
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            Pack sum = sum_packs(packs[i], call.size, call.type);
            staging_lane(call, call.own, call.rank)[index + i * pack_stride()] = sum;
            store_pack<WHOLE>(call.recv, call.bytes,
                              call.rank * call.slice_packs + index + i * pack_stride(), sum);
        }
    }
};

/* Pulls each peer's sums into the output. Pushed, they would need one more copy on arrival. */
template <int RANKS, bool WHOLE, int DEPTH> struct Gather {
    DEVICE void run(const peer_launch &call, uint32_t index)
    {
        Pack packs[DEPTH][RANKS];
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            FOR_EACH_RANK(rank)
                if (rank != call.rank)
                    packs[i][rank] = __ldcg(staging_lane(call, call.workspaces[rank], rank) +
                                            index + i * pack_stride());
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            FOR_EACH_RANK(rank)
                if (rank != call.rank)
                    store_pack<WHOLE>(call.recv, call.bytes,
                                      rank * call.slice_packs + index + i * pack_stride(),
                                      packs[i][rank]);
    }
};

/* The two-shot for long messages. The staging area needs no second half: a peer refills its lane
 * after the second meeting, when it has been summed, and the sums are replaced after the next
 * call's first, when all have pulled them. With two blocks resident, its registers would spill. */
template <int RANKS>
KERNEL_WITH(1)
void pgstore_two_shot_staged(const __grid_constant__ peer_launch call)
{
    Turn turn(call, ALGORITHM_TWO_SHOT_STAGED);
    if (turn.is_broken())
        return turn.end(false);
    uint32_t last_slice = (call.size - 1) * call.slice_packs;
    sweep<RANKS, Scatter>(call, first_pack(), call.slice_packs, last_slice);
    if (!meet(call, turn, FIRST, true))
        return turn.end(false);
    let_next_kernel_launch();
    sweep<RANKS, Reduce>(call, first_pack(), call.slice_packs, call.rank * call.slice_packs);
    if (!meet(call, turn, SECOND, true))
        return turn.end(false);
    sweep<RANKS, Gather>(call, first_pack(), call.slice_packs, last_slice);
    turn.end(true);
}

/* Where a peer has the buffer that this rank has at `own`. */
template <typename Byte> DEVICE Byte *in_peer(const peer_launch &call, int rank, Byte *own)
{
    return call.workspaces[rank]->shared + (own - call.own->shared);
}

template <int RANKS, bool WHOLE, int DEPTH> struct ReduceDirectly {
    DEVICE void run(const peer_launch &call, uint32_t index)
    {
        Pack packs[DEPTH][RANKS];
#pragma unroll
        for (int i = 0; i < DEPTH; i++)
            FOR_EACH_RANK(rank)
                packs[i][rank] = load_pack<WHOLE>(in_peer(call, rank, call.send), call.bytes,
                                                  index + i * pack_stride());
#pragma unroll
        for (int i = 0; i < DEPTH; i++) {
            Pack sum = sum_packs(packs[i], call.size, call.type);
            FOR_EACH_RANK(rank)
                store_pack<WHOLE>(in_peer(call, rank, call.recv), call.bytes,
                                  index + i * pack_stride(), sum);
        }
    }
};

/* The two-shot, straight from the peers' inputs into their outputs. */
template <int RANKS> KERNEL void pgstore_two_shot_direct(const __grid_constant__ peer_launch call)
{
    Turn turn(call, ALGORITHM_TWO_SHOT_DIRECT);
    if (turn.is_broken() || !meet(call, turn, FIRST, false))
        return turn.end(false);
    let_next_kernel_launch();
    sweep<RANKS, ReduceDirectly>(call, call.rank * call.slice_packs + first_pack(),
                                 (call.rank + 1) * call.slice_packs, 0);
    turn.end(meet(call, turn, SECOND, true));
}

template <int RANKS> static const void *kernel_for(peer_algorithm algorithm)
{
    void (*const kernels[ALGORITHM_COUNT])(peer_launch) = {
        pgstore_one_shot<RANKS>, pgstore_two_shot_polled<RANKS>, pgstore_two_shot_staged<RANKS>,
        pgstore_two_shot_direct<RANKS>};
    return reinterpret_cast<const void *>(kernels[algorithm]);
}

const void *peer_kernel_for(peer_algorithm algorithm, int size)
{
    return size <= 2   ? kernel_for<2>(algorithm)
           : size <= 4 ? kernel_for<4>(algorithm)
                       : kernel_for<8>(algorithm);
}
