/* NCCL's side of its profiler interface: which events it sends to a plug-in, and in what order. It
 * follows src/plugin/profiler.cc of 2.26.5 (version 3), 2.27.7 (4) and 2.28.9 (5), and shares no
 * declaration with our plug-in. It also answers for the release and the driver, in a program that
 * exports its symbols and has the driver's soname. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    NCCL_MAX_CHANNELS = 64,
    NCCL_PROFILE_KERNEL_CH = 1 << 6,
};

enum nccl_function {
    NCCL_BROADCAST,
    NCCL_REDUCE,
    NCCL_ALL_GATHER,
    NCCL_REDUCE_SCATTER,
    NCCL_ALL_REDUCE,
    NCCL_SEND,
    NCCL_RECV,
};

struct nccl_communicator {
    uint64_t id;
    int rank, size;

    void *context;
    uint64_t sequence[NCCL_SEND];
};

struct nccl_task {
    struct nccl_communicator *communicator;
    enum nccl_function function;
    size_t count;
    const char *datatype;
    int root; /* or peer */
    int channels;
    bool captured;
    bool tree; /* its algorithm, in place of a ring */

    int mask;
    void *api_handle, *group_handle, *handle;
};

extern int nccl_release; /* what ncclGetVersion says; nccl_load sets it if it is 0 */
extern int nccl_mask;
extern _Thread_local int nccl_device;

/* Opens NCCL_PROFILER_PLUGIN. If that fails, the rest sends no events. */
bool nccl_load(int interface);
/* Returns the plug-in's answer. */
int nccl_init(struct nccl_communicator *communicator);
void nccl_finalize(struct nccl_communicator *communicator);

/* The caller's thread makes a group of calls. Returns what nccl_leave needs. */
void *nccl_enter(struct nccl_task *tasks, size_t count);
/* Once, or at each replay of a captured task. */
void nccl_launch(struct nccl_task *task);
void nccl_leave(void *group_api);
/* All three, for one call outside a graph. */
void nccl_call(struct nccl_task *task);

/* The proxy has seen the GPU start or finish all of a task's channels. */
void nccl_start_kernel(const struct nccl_task *task, uint64_t gpu_time, void **channels);
void nccl_finish_kernel(const struct nccl_task *task, uint64_t gpu_time, void **channels);
