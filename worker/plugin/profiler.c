/* The three tables that NCCL looks for, and all that the plug-in exports.
 *
 * NCCL uses a handle long after its event has stopped, and may pass one process's context to
 * another. So both are plain numbers. Neither is ever null, since NCCL then leaves out an event's
 * children or a communicator's end. Every function returns 0: NCCL mishandles anything else. */
#include "worker/plugin/calls.h"
#include "worker/plugin/process.h"

#define EXPORTED __attribute__((visibility("default")))
#define PLUGIN_NAME "pgstore"

enum {
    KIND_SHIFT = 62
};

/* A handle's top two bits, and what the rest holds. */
enum handle_kind {
    HANDLE_TICKET,  /* of a launched call */
    HANDLE_CHANNEL, /* its call's ticket */
    HANDLE_BATCH,   /* the context of its first call */
    HANDLE_OTHER,   /* whether it is a call that a graph has captured */
};

static void *pack(enum handle_kind kind, uint64_t value)
{
    return (void *)(uintptr_t)((uint64_t)kind << KIND_SHIFT | value); // NOLINT(*-no-int-to-ptr)
}

/* 0 if it is of another kind. */
static uint64_t unpack(enum handle_kind kind, const void *handle)
{
    uint64_t value = (uintptr_t)handle ^ (uint64_t)kind << KIND_SHIFT;
    return value >> KIND_SHIFT ? 0 : value;
}

static void *context_of(int group)
{
    return pack(HANDLE_TICKET, (uint64_t)group - BOARD_NO_GROUP + 1);
}

static int group_of(uint64_t context)
{
    return context >= 1 && context <= BOARD_GROUPS + 1 ? (int)context + BOARD_NO_GROUP - 1
                                                       : BOARD_NO_GROUP;
}

static void *handle_of_call(uint64_t ticket)
{
    return ticket ? pack(HANDLE_TICKET, ticket) : pack(HANDLE_OTHER, false);
}

/* Before version 5, nothing says that a graph is replayed. But NCCL zeroes the place for a new
 * call's handle and keeps a graph's, so one that is filled in shows every replay but the first. */
static void *start_older_event(int group, uint8_t type, const struct coll_event *coll,
                               const struct p2p_event *p2p, void *const *handle)
{
    if (type == EVENT_COLL)
        return handle_of_call(calls_launch_collective(group, coll, *handle != NULL));
    if (type == EVENT_P2P)
        return handle_of_call(calls_launch_transfer(group, p2p, *handle != NULL));
    return pack(HANDLE_OTHER, false);
}

static void *start_channel(const void *parent, uint64_t gpu_time)
{
    uint64_t ticket = unpack(HANDLE_TICKET, parent);
    board_channel_started(process_board, ticket, (int64_t)gpu_time);
    return pack(HANDLE_CHANNEL, ticket);
}

static int finalize(void *context)
{
    calls_close(group_of((uintptr_t)context));
    return 0;
}

static int init_v3(void **context, int *mask)
{
    *context = context_of(calls_open(3, mask));
    return 0;
}

static int start_event_v3(void *context, void **handle, const struct event_v3 *event)
{
    int group = group_of((uintptr_t)context);
    if (event->type == EVENT_COLL || event->type == EVENT_P2P)
        calls_name(group, event->communicator_id, event->rank, 0);
    if (event->type == EVENT_KERNEL_CHANNEL)
        *handle = start_channel(event->parent, 0);
    else
        *handle = start_older_event(group, event->type, &event->coll, &event->p2p, handle);
    return 0;
}

static int stop_event_v3(void *handle)
{
    uint64_t ticket = unpack(HANDLE_CHANNEL, handle);
    if (ticket)
        board_channel_finished(process_board, ticket, 0);
    return 0;
}

static int record_state_v3(void *handle, int state, const void *arguments)
{
    return 0;
}

static void *open_named(int interface, int *mask, uint64_t id, int rank, int size)
{
    int group = calls_open(interface, mask);
    calls_name(group, id, rank, size);
    return context_of(group);
}

static int init_v4(void **context, int *mask, const char *name, uint64_t id, int nodes, int size,
                   int rank, const void *logger)
{
    *context = open_named(4, mask, id, rank, size);
    return 0;
}

static int start_event_v4(void *context, void **handle, const struct event_v4 *event)
{
    int group = group_of((uintptr_t)context);
    if (event->type == EVENT_KERNEL_CHANNEL)
        *handle = start_channel(event->parent, event->channel.gpu_time);
    else
        *handle = start_older_event(group, event->type, &event->coll, &event->p2p, handle);
    return 0;
}

static int stop_event(void *handle)
{
    uint64_t context = unpack(HANDLE_BATCH, handle);
    if (context)
        calls_leave(group_of(context));
    return 0;
}

static int record_state(void *handle, int state, const void *arguments)
{
    if (state == STATE_CHANNEL_FINISHED)
        board_channel_finished(process_board, unpack(HANDLE_CHANNEL, handle),
                               arguments ? *(const int64_t *)arguments : 0);
    return 0;
}

static int init_v5(void **context, uint64_t id, int *mask, const char *name, int nodes, int size,
                   int rank, const void *logger)
{
    *context = open_named(5, mask, id, rank, size);
    return 0;
}

/* The parent of a call is its batch, and the parent of a launch is its call. */
__attribute__((noinline)) static void *begin_v5(void *context, const struct event_v5 *event)
{
    int group = group_of((uintptr_t)context);
    bool of_graph = unpack(HANDLE_OTHER, event->parent) != 0;
    switch (event->type) {

    case EVENT_GROUP_API:
        return pack(HANDLE_BATCH, (uintptr_t)context_of(group));
    case EVENT_COLL_API:
        calls_enter_collective(group, group_of(unpack(HANDLE_BATCH, event->parent)),
                               &event->coll_api);
        return pack(HANDLE_OTHER, event->coll_api.captured);
    case EVENT_P2P_API:
        calls_enter_transfer(group, group_of(unpack(HANDLE_BATCH, event->parent)), &event->p2p_api);
        return pack(HANDLE_OTHER, event->p2p_api.captured);
    case EVENT_COLL:
        return handle_of_call(calls_launch_collective(group, &event->coll, of_graph));
    case EVENT_P2P:
        return handle_of_call(calls_launch_transfer(group, &event->p2p, of_graph));
    default:
        return pack(HANDLE_OTHER, false);
    }
}

static int start_event_v5(void *context, void **handle, const struct event_v5 *event)
{
    if (event->type == EVENT_KERNEL_CHANNEL)
        *handle = start_channel(event->parent, event->channel.gpu_time);
    else
        *handle = begin_v5(context, event);
    return 0;
}

EXPORTED const struct profiler_v3 ncclProfiler_v3 = {
    PLUGIN_NAME, init_v3, start_event_v3, stop_event_v3, record_state_v3, finalize,
};

EXPORTED const struct profiler_v4 ncclProfiler_v4 = {
    PLUGIN_NAME, init_v4, start_event_v4, stop_event, record_state, finalize,
};

EXPORTED const struct profiler_v5 ncclProfiler_v5 = {
    PLUGIN_NAME, init_v5, start_event_v5, stop_event, record_state, finalize,
};
