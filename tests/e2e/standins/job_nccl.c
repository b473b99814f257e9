#include "tests/e2e/standins/job_nccl.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    GROUP = 1 << 0,
    COLL = 1 << 1,
    P2P = 1 << 2,
    KERNEL_CH = NCCL_PROFILE_KERNEL_CH,
    GROUP_API = 1 << 8,
    COLL_API = 1 << 9,
    P2P_API = 1 << 10,

    KERNEL_CH_STOP = 22,
    GROUP_START_API_STOP = 23,
    GROUP_END_API_START = 24,
};

/* Up to version 4 the type is one byte, and the rest of this field is padding. */
struct descriptor {
    uint64_t type;
    void *parentObj;
    int rank;
    union {
        struct {
            const char *name;
            uint64_t commHash, seqNumber;
            const char *func;
            const void *sendBuff, *recvBuff;
            size_t count;
            int root;
            const char *datatype;
            uint8_t nMaxChannels, nWarps;
            const char *algo, *proto;
        } coll_v3;
        struct {
            const char *name;
            uint64_t commHash;
            const char *func;
            void *buff;
            const char *datatype;
            size_t count;
            int peer;
        } p2p_v3;
        struct {
            uint64_t seqNumber;
            const char *func;
            const void *sendBuff, *recvBuff;
            size_t count;
            int root;
            const char *datatype;
            uint8_t nChannels, nWarps;
            const char *algo, *proto;
            void *parentGroup;
        } coll;
        struct {
            const char *func;
            void *buff;
            const char *datatype;
            size_t count;
            int peer;
            uint8_t nChannels;
            void *parentGroup;
        } p2p;
        struct {
            uint8_t channelId;
            uint64_t pTimer;
        } kernelCh;
        struct {
            bool graphCaptured;
            int groupDepth;
        } groupApi;
        struct {
            const char *func;
            size_t count;
            const char *datatype;
            int root;
            void *stream;
            bool graphCaptured;
        } collApi;
        struct {
            const char *func;
            size_t count;
            const char *datatype;
            void *stream;
            bool graphCaptured;
        } p2pApi;
    };
};

static const struct {
    const char *name;
    union {
        int (*v3)(void **context, int *mask);
        int (*v4)(void **context, int *mask, const char *commName, uint64_t commHash, int nNodes,
                  int nranks, int rank, void *logfn);
        int (*v5)(void **context, uint64_t commId, int *mask, const char *commName, int nNodes,
                  int nranks, int rank, void *logfn);
    } init;
    int (*startEvent)(void *context, void **handle, struct descriptor *descriptor);
    int (*stopEvent)(void *handle);
    int (*recordEventState)(void *handle, int state, void *arguments);
    int (*finalize)(void *context);
} * profiler;

static const char *const function_names[] = {
    "Broadcast", "Reduce", "AllGather", "ReduceScatter", "AllReduce", "Send", "Recv",
};

static int version;
int nccl_release, nccl_mask;
_Thread_local int nccl_device;

int ncclGetVersion(int *release);
int cuCtxGetDevice(int *device);
int cuDeviceGetPCIBusId(char *text, int size, int device);
int cuDeviceGetUuid(unsigned char uuid[16], int device);

int ncclGetVersion(int *release)
{
    *release = nccl_release;
    return 0;
}

int cuCtxGetDevice(int *device)
{
    *device = nccl_device;
    return 0;
}

int cuDeviceGetPCIBusId(char *text, int size, int device)
{
    snprintf(text, (size_t)size, "0000:%02X:00.0", 0x10 + device);
    return 0;
}

int cuDeviceGetUuid(unsigned char uuid[16], int device)
{
    memset(uuid, 0xab, 16);
    uuid[15] = (unsigned char)device;
    return 0;
}

bool nccl_load(int interface)
{
    const char *path = getenv("NCCL_PROFILER_PLUGIN");
    void *library = path && *path ? dlopen(strcmp(path, "STATIC_PLUGIN") == 0 ? NULL : path,
                                           RTLD_NOW | RTLD_LOCAL)
                                  : NULL;
    char symbol[32];
    snprintf(symbol, sizeof symbol, "ncclProfiler_v%d", interface);
    version = interface;
    if (!nccl_release)
        nccl_release = version == 3 ? 22605 : version == 4 ? 22707 : 22809;
    profiler = library ? dlsym(library, symbol) : NULL;
    return profiler != NULL;
}

int nccl_init(struct nccl_communicator *c)
{
    if (!profiler)
        return 0;
    if (version == 3)
        return profiler->init.v3(&c->context, &nccl_mask);
    if (version == 4)
        return profiler->init.v4(&c->context, &nccl_mask, NULL, c->id, 1, c->size, c->rank, NULL);
    return profiler->init.v5(&c->context, c->id, &nccl_mask, NULL, 1, c->size, c->rank, NULL);
}

void nccl_finalize(struct nccl_communicator *communicator)
{
    if (profiler && communicator->context)
        profiler->finalize(communicator->context);
}

static void start(const struct nccl_task *task, void **handle, struct descriptor *descriptor)
{
    if (version < 5)
        descriptor->type |= UINT64_C(0xdeadbeef) << 8;
    profiler->startEvent(task->communicator->context, handle, descriptor);
}

static void stop(void *handle)
{
    if (handle)
        profiler->stopEvent(handle);
}

static void record(void *handle, int state, void *arguments)
{
    if (handle)
        profiler->recordEventState(handle, state, arguments);
}

static bool is_p2p(const struct nccl_task *task)
{
    return task->function >= NCCL_SEND;
}

static void send_api_event(struct nccl_task *task, void *group_api)
{
    const char *name = function_names[task->function];
    if (is_p2p(task) && task->mask & (P2P_API | P2P | KERNEL_CH))
        start(task, &task->api_handle,
              &(struct descriptor){
                  P2P_API, group_api,
                  .p2pApi = {name, task->count, task->datatype, NULL, task->captured}});
    if (!is_p2p(task) && task->mask & (COLL_API | COLL | KERNEL_CH))
        start(task, &task->api_handle,
              &(struct descriptor){COLL_API, group_api,
                                   .collApi = {name, task->count, task->datatype, task->root, NULL,
                                               task->captured}});
    stop(task->api_handle);
}

void *nccl_enter(struct nccl_task *tasks, size_t count)
{
    void *group_api = NULL;
    for (struct nccl_task *task = tasks; task < tasks + count; task++) {
        task->mask = profiler ? __atomic_load_n(&nccl_mask, __ATOMIC_RELAXED) : 0;
        task->api_handle = task->group_handle = task->handle = NULL;
        if (version < 5 || !task->mask)
            continue;
        if (task == tasks) {
            start(task, &group_api,
                  &(struct descriptor){GROUP_API, .groupApi = {task->captured, 1}});
            record(group_api, GROUP_START_API_STOP, NULL);
        }
        send_api_event(task, group_api);
    }
    record(group_api, GROUP_END_API_START, NULL);
    return group_api;
}

static void start_task_event(struct nccl_task *t)
{
    const struct nccl_communicator *c = t->communicator;
    const char *name = function_names[t->function];
    const char *algorithm = t->tree ? "TREE" : "RING";
    uint8_t channels = (uint8_t)t->channels;
    void *parent = version < 5 ? t->group_handle : t->api_handle;
    if (is_p2p(t) && version == 3)
        start(t, &t->handle,
              &(struct descriptor){
                  P2P, parent, c->rank,
                  .p2p_v3 = {NULL, c->id, name, NULL, t->datatype, t->count, t->root}});
    else if (is_p2p(t))
        start(t, &t->handle,
              &(struct descriptor){
                  P2P, parent, c->rank,
                  .p2p = {name, NULL, t->datatype, t->count, t->root, channels, t->group_handle}});
    else if (version == 3)
        start(t, &t->handle,
              &(struct descriptor){COLL, parent, c->rank,
                                   .coll_v3 = {NULL, c->id, c->sequence[t->function], name, NULL,
                                               NULL, t->count, t->root, t->datatype, channels, 16,
                                               algorithm, "SIMPLE"}});
    else
        start(t, &t->handle,
              &(struct descriptor){COLL, parent, c->rank,
                                   .coll = {c->sequence[t->function], name, NULL, NULL, t->count,
                                            t->root, t->datatype, channels, 16, algorithm, "SIMPLE",
                                            t->group_handle}});
}

void nccl_launch(struct nccl_task *task)
{
    if (task->mask & (GROUP | COLL | P2P | KERNEL_CH))
        start(task, &task->group_handle, &(struct descriptor){GROUP});
    if ((task->group_handle || version >= 5) &&
        task->mask & ((is_p2p(task) ? P2P : COLL) | KERNEL_CH))
        start_task_event(task);
    if (!is_p2p(task) && (!task->captured || task->mask & KERNEL_CH))
        task->communicator->sequence[task->function]++;
    stop(task->handle);
    stop(task->group_handle);
}

void nccl_leave(void *group_api)
{
    stop(group_api);
}

void nccl_call(struct nccl_task *task)
{
    void *group_api = nccl_enter(task, 1);
    nccl_launch(task);
    nccl_leave(group_api);
}

static int reported_channels(const struct nccl_task *task)
{
    bool to_itself = is_p2p(task) && task->root == task->communicator->rank;
    return task->mask & KERNEL_CH && !to_itself ? task->channels : 0;
}

void nccl_start_kernel(const struct nccl_task *task, uint64_t gpu_time, void **channels)
{
    struct descriptor descriptor = {KERNEL_CH, task->handle};
    descriptor.kernelCh.pTimer = version == 3 ? 0 : gpu_time;
    for (int channel = 0, count = reported_channels(task); channel < count; channel++) {
        descriptor.kernelCh.channelId = (uint8_t)channel;
        start(task, &channels[channel], &descriptor);
    }
}

void nccl_finish_kernel(const struct nccl_task *task, uint64_t gpu_time, void **channels)
{
    for (int channel = 0, count = reported_channels(task); channel < count; channel++) {
        if (version > 3)
            record(channels[channel], KERNEL_CH_STOP, &gpu_time);
        stop(channels[channel]);
    }
}
