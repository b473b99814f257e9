/* NCCL numbers calls for each function apart, and sends and receives not at all. So the board
 * numbers a group's collectives in one sequence, and its transfers for each peer and direction.
 *
 * A digest sums up every collective so far. Members that made the same calls have the same digest
 * at the same number, and after one difference they never have again. It is kept at the latest odd
 * multiple of each power of two, so that members that are read at different moments have a round
 * number in common.
 *
 * NCCL does not reliably say how many channels a call has. A call counts as finished while as many
 * have ended as have started. */
#include "proto/board/profile.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "proto/board/layout.h"
#include "proto/plan/collective.h"

#ifndef F_SEAL_FUTURE_WRITE
#define F_SEAL_FUTURE_WRITE 0x10 /* Linux before 5.1 refuses it, and the board works without */
#endif

enum {
    PEER_PROBES = 16
};

void board_introduce(struct board *board, int fd, const struct board_identity *identity)
{
    board->identity = *identity;
    board->activity = BOARD_WORKING;
    madvise(board, sizeof *board, MADV_DONTFORK);
    madvise(board, sizeof *board, MADV_DONTDUMP);
    fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE);
}

void board_limit_sight(struct board *board, enum board_sight sight)
{
    uint32_t known = board ? board->sight : sight;
    while (known < sight && !atomic_compare_exchange_weak(&board->sight, &known, sight))
        continue;
}

void board_exited(struct board *board, int status)
{
    if (!board)
        return;
    board->exit_status = status;
    board->exited = 1;
}

static struct board_group *open_group(struct board *board, int group)
{
    if (!board || group < 0 || group >= BOARD_GROUPS)
        return NULL;
    return board->groups[group].state == GROUP_OPEN ? &board->groups[group] : NULL;
}

int board_open_communicator(struct board *board, const struct board_device *device)
{
    struct board_group *group = board ? board_claim_group(board) : NULL;
    if (!group)
        return BOARD_NO_GROUP;
    int slot = (int)(group - board->groups);
    if (device)
        group->device = *device;
    /* Has the kernel find the pages now, and not during a call. */
    for (size_t i = 0; i < BOARD_RECORDS; i++)
        STORE(board->records[slot][i].place, 0);
    board_publish_group(board, group);
    return slot;
}

void board_name_communicator(struct board *board, int slot, uint64_t id, int rank, int size)
{
    struct board_group *group = open_group(board, slot);
    uint8_t unnamed = 0;
    if (!group || LOAD(group->named) ||
        !atomic_compare_exchange_strong(&group->named, &unnamed, GROUP_OPENING))
        return;
    for (int digit = 0; digit < 16; digit++)
        group->name[digit] = "0123456789abcdef"[id >> (60 - 4 * digit) & 15];
    group->rank = rank;
    group->size = size;
    group->named = GROUP_OPEN;
}

void board_close_communicator(struct board *board, int slot)
{
    board_close_group(open_group(board, slot));
}

void board_set_uncounted(struct board *board, int slot)
{
    struct board_group *group = open_group(board, slot);
    if (group)
        STORE(group->uncounted, 1);
}

void board_set_calling(struct board *board, int slot, enum board_calling calling)
{
    struct board_group *group = open_group(board, slot);
    if (!group)
        return;
    STORE(group->calling, (uint8_t)calling);
    if (calling != BOARD_NOT_CALLING)
        STORE(group->entries, LOAD(group->entries) + 1);
}

static uint32_t hash_call(uint64_t number, const struct board_call *call)
{
    uint64_t hash = (number * UINT64_C(0x9e3779b97f4a7c15) ^ call->count) * 0x2545f4914f6cdd1d;
    hash ^=
        hash >> 29 ^ ((uint64_t)(uint32_t)call->peer << 16 | call->op << 8 | (uint8_t)call->type);
    return (uint32_t)(hash * UINT64_C(0xd6e8feb86659fd93) >> 32);
}

static uint64_t number_collective(struct board_group *group, const struct board_call *call)
{
    uint64_t number = atomic_fetch_add_explicit(&group->collectives, 1, memory_order_relaxed) + 1;
    uint32_t digest = LOAD(group->digest) + hash_call(number, call);
    STORE(group->digest, digest);
    RELEASE(group->marks[__builtin_ctzll(number | 1U << (BOARD_MARKS - 1))],
            mark_pack(number, digest));
    record_write(&group->latest, number, call);
    return number;
}

/* 0 if the group has more peers than can be told apart. */
static uint64_t number_transfer(struct board_group *group, const struct board_call *call)
{
    STORE(group->transfers, LOAD(group->transfers) + 1);
    uint32_t key = (uint32_t)call->peer + 1;
    for (uint32_t probe = 0; probe < PEER_PROBES; probe++) {
        struct peer_slot *slot = &group->peers[(key + probe) % PEER_SLOTS];
        uint32_t found = LOAD(slot->key);
        if (found == key ||
            (!found && (atomic_compare_exchange_strong(&slot->key, &found, key) || found == key)))
            return atomic_fetch_add_explicit(&slot->calls[call->op == OP_RECV], 1,
                                             memory_order_relaxed) +
                   1;
    }
    return 0;
}

static uint64_t bytes_of(const struct board_call *call)
{
    return call->count * (call->type <= TYPE_F8E5M2 ? data_type_size(call->type) : 1);
}

/* When the ring is full of unfinished calls, the oldest stay: a hang starts with those. */
static bool must_stay(const struct board *board, const struct board_group *group,
                      const struct call_record *record)
{
    uint64_t place = LOAD(record->place);
    return LOAD(board->sight) == BOARD_SEES_KERNELS && place > LOAD(group->base) &&
           (place > ACQUIRE(group->started_place) || record_is_running(record));
}

uint64_t board_launched(struct board *board, int slot, const struct board_call *call, bool replayed)
{
    struct board_group *group = open_group(board, slot);
    if (!group)
        return 0;
    bool transfer = collective_is_transfer((int)call->op);
    uint64_t number = transfer ? number_transfer(group, call) : number_collective(group, call);
    uint64_t place = atomic_fetch_add_explicit(&group->places, 1, memory_order_relaxed) + 1;
    STORE(group->bytes, LOAD(group->bytes) + bytes_of(call));

    struct call_record *record = &board->records[slot][place % BOARD_RECORDS];
    if (!must_stay(board, group, record)) {
        STORE(record->place, 0);
        atomic_thread_fence(memory_order_release);
        record_write(record, number, call);
        STORE(record->replayed, replayed);
        STORE(record->ends_early, false);
        STORE(record->channels_started, 0);
        STORE(record->channels_finished, 0);
        STORE(record->enqueued_at, board_now());
        STORE(record->end, 0);
        RELEASE(record->place, place);
    }
    return place * BOARD_GROUPS + (uint64_t)slot;
}

/* NULL if the call has none, or the ticket is stale. */
static struct call_record *record_of(struct board *board, uint64_t ticket)
{
    uint64_t place = ticket / BOARD_GROUPS;
    struct call_record *record =
        board && place ? &board->records[ticket % BOARD_GROUPS][place % BOARD_RECORDS] : NULL;
    return record && LOAD(record->place) == place ? record : NULL;
}

/* Counts progress in the ticket's group, and returns that; or NULL unless it is open. */
static struct board_group *advance(struct board *board, uint64_t ticket)
{
    uint64_t place = ticket / BOARD_GROUPS;
    struct board_group *group = open_group(board, (int)(ticket % BOARD_GROUPS));
    if (!group || place <= LOAD(group->base) || place > LOAD(group->places))
        return NULL;
    STORE(group->channel_events, LOAD(group->channel_events) + 1);
    return group;
}

void board_ends_early(struct board *board, uint64_t ticket)
{
    struct call_record *record = record_of(board, ticket);
    if (record)
        STORE(record->ends_early, true);
}

/* A call has up to 64 channels, so all but its first start and its last end touch only its record.
 */
__attribute__((noinline)) static void start_call(struct board *board, uint64_t ticket,
                                                 struct call_record *record, int64_t gpu_time)
{
    struct board_group *group = advance(board, ticket);
    if (!group)
        return;
    if (record) {
        int64_t now = board_now();
        STORE(record->started_at, now);
        STORE(record->start, gpu_time ? gpu_time : now);
        STORE(record->channels_started, 1);
    }
    /* A reader that saw this before the record would take the call for one that is over. */
    if (ticket / BOARD_GROUPS > LOAD(group->started_place))
        RELEASE(group->started_place, ticket / BOARD_GROUPS);
}

__attribute__((noinline)) static void end_call(struct board *board, uint64_t ticket,
                                               struct call_record *record, int64_t gpu_time)
{
    struct board_group *group = advance(board, ticket);
    if (!group)
        return;
    int64_t time = gpu_time ? gpu_time : board_now(), end = MAX_OF(time, LOAD(record->end));
    STORE(record->end, end);
    RELEASE(record->channels_finished, LOAD(record->channels_started));
    /* Calls that share a kernel overlap, and their time counts once. */
    int64_t from = MAX_OF(LOAD(record->start), LOAD(group->busy_until));
    if (end > from) {
        STORE(group->busy_time, (int64_t)((uint64_t)LOAD(group->busy_time) + end - from));
        STORE(group->busy_until, end);
    }
}

void board_channel_started(struct board *board, uint64_t ticket, int64_t gpu_time)
{
    struct call_record *record = record_of(board, ticket);
    uint8_t started = record ? LOAD(record->channels_started) : 0;
    if (started == 0) {
        start_call(board, ticket, record, gpu_time);
        return;
    }
    if (gpu_time && gpu_time < LOAD(record->start))
        STORE(record->start, gpu_time);
    STORE(record->channels_started, started + 1);
}

void board_channel_finished(struct board *board, uint64_t ticket, int64_t gpu_time)
{
    struct call_record *record = record_of(board, ticket);
    if (!record || !record_is_running(record))
        return;
    uint8_t finished = LOAD(record->channels_finished) + 1;
    if (finished == LOAD(record->channels_started)) {
        end_call(board, ticket, record, gpu_time);
        return;
    }
    if (gpu_time > LOAD(record->end))
        STORE(record->end, gpu_time);
    RELEASE(record->channels_finished, finished);
}
