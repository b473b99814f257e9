/* Puts a job's calls on the board, and takes back what the board claims to see wherever NCCL's
 * events would mislead. There are three degrees:
 *
 * - Kernel events are no longer believed, if they have slipped (release.h) or if NCCL ran a call
 *   without events. A rank that waits in such a call would look as if its GPU were stuck.
 * - They are no longer asked for, if that could harm the job. That is permanent: asking again would
 *   leave gaps in the GPU's count.
 * - A communicator is uncounted, if its graphs replay without them. NCCL then reports a replay only
 *   on the members that use the network. */
#include "worker/plugin/calls.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "proto/plan/collective.h"
#include "worker/plugin/libraries.h"
#include "worker/plugin/process.h"
#include "worker/plugin/release.h"

#define GET(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define SET(field, value) atomic_store_explicit(&(field), (value), memory_order_relaxed)

enum {
    CACHE_LINE = 64,
    WORD_BITS = 64,
    UNKNOWN_NAME = UINT8_MAX,
    COLLECTIVE_KINDS = OP_REDUCE + 1,
};

/* NCCL lets one thread at a time call a communicator, but another may launch its calls. */
struct plugin_communicator {
    _Alignas(CACHE_LINE) int *mask;
    int interface;
    struct release_traits traits;
    _Atomic int rank, size;
    _Atomic bool named, awaits_pool;

    _Atomic bool calling, has_graphs;
    _Atomic pthread_t capturer; /* the thread of the latest call, if that was captured; or 0 */
    _Atomic uint64_t called, launched; /* collectives outside graphs */
    _Atomic uint64_t next_sequence[COLLECTIVE_KINDS];
    /* The other communicators of the batch that began with this one. */
    _Atomic uint64_t batched[BOARD_GROUPS / WORD_BITS];
};

static struct plugin_communicator communicators[BOARD_GROUPS];
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static _Atomic bool without_kernel_events;

static struct plugin_communicator *communicator_of(int group)
{
    return group >= 0 && group < BOARD_GROUPS ? &communicators[group] : NULL;
}

static void distrust_kernel_events(void)
{
    board_limit_sight(process_board, BOARD_SEES_CALLS);
}

static void give_up_kernel_events(void)
{
    without_kernel_events = true;
    distrust_kernel_events();
}

static void write_mask(int *mask, int interface)
{
    int events = EVENT_COLL | EVENT_P2P;
    if (interface >= 5)
        events |= EVENT_GROUP_API | EVENT_COLL_API | EVENT_P2P_API;
    if (!without_kernel_events)
        events |= EVENT_KERNEL_CHANNEL;
    __atomic_store_n(mask, process_board ? events : 0, __ATOMIC_RELAXED);
}

static int count_awaiting_pools(void)
{
    int count = 0;
    for (int group = 0; group < BOARD_GROUPS; group++)
        count += GET(communicators[group].awaits_pool);
    return count;
}

static int open_communicator(int interface, int *mask, const struct release_traits *traits,
                             const struct board_device *device)
{
    process_open_board(interface);
    if (!release_allows_kernel_events(traits, count_awaiting_pools() + 1))
        give_up_kernel_events();
    write_mask(mask, interface);
    int group = board_open_communicator(process_board, device);
    if (group == BOARD_NO_GROUP)
        board_limit_sight(process_board, BOARD_SEES_NOTHING);
    else
        communicators[group] = (struct plugin_communicator){
            .mask = mask, .interface = interface, .traits = *traits, .awaits_pool = true};
    return group;
}

int calls_open(int interface, int *mask)
{
    if (process_is_forked()) {
        write_mask(mask, interface);
        return BOARD_NO_GROUP;
    }
    int job_errno = errno;
    struct release_traits traits = release_traits(interface, libraries_nccl_version(mask));
    struct board_device device = libraries_device();
    pthread_mutex_lock(&opening);
    int group = open_communicator(interface, mask, &traits, &device);
    pthread_mutex_unlock(&opening);
    errno = job_errno;
    return group;
}

void calls_name(int group, uint64_t id, int rank, int size)
{
    struct plugin_communicator *communicator = communicator_of(group);
    if (!communicator || GET(communicator->named))
        return;
    SET(communicator->rank, rank);
    SET(communicator->size, size);
    SET(communicator->named, true);
    if (size == 1)
        SET(communicator->awaits_pool, false);
    board_name_communicator(process_board, group, id, rank, size);
}

void calls_close(int group)
{
    struct plugin_communicator *communicator = communicator_of(group);
    if (!communicator)
        return;
    SET(communicator->awaits_pool, false);
    board_close_communicator(process_board, group);
}

static void note_graph(int group)
{
    SET(communicators[group].has_graphs, true);
    if (GET(without_kernel_events))
        board_set_uncounted(process_board, group);
}

/* NCCL takes no new batch before it has launched the last, unless that queued behind a graph. */
static void check_for_hidden_calls(struct plugin_communicator *communicator)
{
    if (GET(communicator->called) > GET(communicator->launched) && !GET(communicator->has_graphs))
        distrust_kernel_events();
}

static void enter(int group, int first_group, enum board_calling calling, bool captured)
{
    struct plugin_communicator *communicator = &communicators[group];
    struct plugin_communicator *first = communicator_of(first_group);
    if (!GET(communicator->calling))
        check_for_hidden_calls(communicator);
    SET(communicator->capturer, captured ? pthread_self() : 0);
    if (captured)
        note_graph(group);
    if (captured || !first)
        return;
    if (first != communicator)
        first->batched[group / WORD_BITS] |= UINT64_C(1) << group % WORD_BITS;
    SET(communicator->calling, true);
    board_set_calling(process_board, group, calling);
}

void calls_enter_collective(int group, int first_group, const struct coll_api_event *event)
{
    struct plugin_communicator *communicator = communicator_of(group);
    if (!communicator)
        return;
    if (communicator->traits.hides_broadcasts && streq(event->function, "Broadcast")) {
        give_up_kernel_events();
        write_mask(communicator->mask, communicator->interface);
    }
    enter(group, first_group, BOARD_CALLING_COLLECTIVE, event->captured);
    SET(communicator->called, GET(communicator->called) + !event->captured);
}

void calls_enter_transfer(int group, int first_group, const struct p2p_api_event *event)
{
    if (communicator_of(group))
        enter(group, first_group, BOARD_CALLING_TRANSFER, event->captured);
}

static void leave(int group)
{
    SET(communicators[group].calling, false);
    board_set_calling(process_board, group, BOARD_NOT_CALLING);
}

void calls_leave(int first_group)
{
    struct plugin_communicator *first = communicator_of(first_group);
    if (!first)
        return;
    leave(first_group);
    for (int word = 0; word < BOARD_GROUPS / WORD_BITS; word++) {
        uint64_t others = GET(first->batched[word]) ? atomic_exchange(&first->batched[word], 0) : 0;
        for (; others; others &= others - 1)
            leave(word * WORD_BITS + __builtin_ctzll(others));
    }
}

struct nccl_name {
    const char *name;
    uint32_t value;
};

static uint32_t look_up(const struct nccl_name *names, const char *name)
{
    while (names->name && !streq(names->name, name))
        names++;
    return names->value;
}

static uint32_t op_of(const char *function)
{
    static const struct nccl_name names[] = {
        {"AllReduce", OP_ALL_REDUCE},
        {"AllGather", OP_ALL_GATHER},
        {"ReduceScatter", OP_REDUCE_SCATTER},
        {"Broadcast", OP_BROADCAST},
        {"Reduce", OP_REDUCE},
        {NULL, UNKNOWN_NAME},
    };
    return look_up(names, function);
}

/* The commonest first. NCCL's own table lacks uint8. */
static uint32_t type_of(const char *datatype)
{
    static const struct nccl_name names[] = {
        {"ncclBfloat16", TYPE_BFLOAT16}, {"ncclFloat32", TYPE_FLOAT},
        {"ncclInt8", TYPE_INT8},         {"ncclFloat16", TYPE_HALF},
        {"ncclInt64", TYPE_INT64},       {"ncclInt32", TYPE_INT32},
        {"Unknown", TYPE_UINT8},         {"ncclUint8", TYPE_UINT8},
        {"ncclFloat64", TYPE_DOUBLE},    {"ncclUint32", TYPE_UINT32},
        {"ncclUint64", TYPE_UINT64},     {"ncclFloat8e4m3", TYPE_F8E4M3},
        {"ncclFloat8e5m2", TYPE_F8E5M2}, {NULL, UNKNOWN_NAME},
    };
    return look_up(names, datatype);
}

/* False if it is no replay after all: NCCL reports at capture a graph that it will not follow. */
static bool note_replay(int group)
{
    struct plugin_communicator *communicator = &communicators[group];
    pthread_t capturer = GET(communicator->capturer);
    note_graph(group);
    if (capturer == pthread_self()) {
        board_set_uncounted(process_board, group);
        distrust_kernel_events();
        return false;
    }
    /* Before version 5 no capture is seen, so any replay may follow a call outside one. */
    if (!capturer && communicator->traits.miscounts_mixing)
        distrust_kernel_events();
    return true;
}

/* A call behind a replay is launched late by CUDA's thread, as the replay is. So on a communicator
 * with graphs, no call's delay tells anything. */
static uint64_t launch(int group, const struct board_call *call, bool of_graph)
{
    struct plugin_communicator *communicator = &communicators[group];
    if (of_graph && !note_replay(group))
        return 0;
    SET(communicator->awaits_pool, false);
    return board_launched(process_board, group, call, GET(communicator->has_graphs));
}

uint64_t calls_launch_collective(int group, const struct coll_event *event, bool of_graph)
{
    struct plugin_communicator *communicator = communicator_of(group);
    uint32_t op = op_of(event->function);
    if (!communicator || op == UNKNOWN_NAME)
        return 0;
    /* Without kernel events, the calls of a graph do not advance it. */
    if (event->sequence < GET(communicator->next_sequence[op]))
        note_graph(group);
    SET(communicator->next_sequence[op], event->sequence + 1);
    SET(communicator->launched, GET(communicator->launched) + !of_graph);
    struct board_call call = {op, type_of(event->datatype), event->count,
                              collective_has_root(op) ? event->root : 0};
    uint64_t ticket = launch(group, &call, of_graph);
    /* A channel's end is stamped by its first thread, which outside rings may only have sent. */
    if (!streq(event->algorithm, "RING"))
        board_ends_early(process_board, ticket);
    return ticket;
}

uint64_t calls_launch_transfer(int group, const struct p2p_event *event, bool of_graph)
{
    struct plugin_communicator *communicator = communicator_of(group);
    if (!communicator)
        return 0;
    /* A copy within the GPU, which has no kernel events. */
    if (event->peer == GET(communicator->rank)) {
        if (communicator->traits.miscounts_self && GET(communicator->size) != 1)
            distrust_kernel_events();
        return 0;
    }
    struct board_call call = {streq(event->function, "Send") ? OP_SEND : OP_RECV,
                              type_of(event->datatype), event->count, event->peer};
    return launch(group, &call, of_graph);
}
