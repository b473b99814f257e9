/* Where NCCL's kernel events cannot be asked for, or cannot be believed.
 *
 * The GPU counts each channel's work, and NCCL reports a call as started or finished when that
 * count reaches the one that the host expects. Nothing brings the two together again once they
 * differ. If the GPU is ahead, calls are reported early and with other calls' times. If the host
 * is, or the GPU skipped a number, they are never reported, and destroying the communicator waits
 * for them.
 *
 * Before 2.28, NCCL's proxy also merges the kernel events of a batch's transfers on one channel,
 * and fails if their protocols differ: small ones within a host use LL, and all others Simple.
 * Those releases tell of a call only once it is planned, which is too late to stop asking. */
#pragma once

#include <stdbool.h>

struct release_traits {
    bool needs_pool;       /* kernel events take a pool in /dev/shm for each communicator */
    bool transfers_fail;   /* an all-to-all, gather or scatter can break the job */
    bool hides_broadcasts; /* they have no events, and the GPU skips their numbers */
    bool miscounts_self;   /* a send to oneself puts the GPU ahead */
    bool miscounts_mixing; /* so does a replay, if the latest call was not captured */
};

/* `version` is as ncclGetVersion gives it. If it is 0, this assumes the worst of the interface. */
struct release_traits release_traits(int interface, int version);
/* Whether to ask for kernel events, with so many communicators that NCCL has yet to take pools
 * for. The user's variable overrides this. */
bool release_allows_kernel_events(const struct release_traits *traits, int unused_communicators);
