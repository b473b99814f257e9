/* The board's bytes, private to this folder. A change needs another BOARD_MAGIC, since a job's
 * plug-in and the worker that reads it may be of different releases. */
#pragma once

#include <stdatomic.h>
#include <time.h>

#include "proto/board/profile.h"

#define BOARD_MAGIC UINT64_C(0x706773626f617201)

#define LOAD(field) atomic_load_explicit(&(field), memory_order_relaxed)
#define STORE(field, value) atomic_store_explicit(&(field), (value), memory_order_relaxed)
/* For a field from which another thread concludes that earlier stores have been made. x86 keeps
 * that order by itself, and aarch64 does not. */
#define ACQUIRE(field) atomic_load_explicit(&(field), memory_order_acquire)
#define RELEASE(field, value) atomic_store_explicit(&(field), (value), memory_order_release)

enum {
    PEER_SLOTS = 256,
};

/* The calls numbered `first` to `last`, which are alike. The plug-in gives each call its own. */
struct call_record {
    _Atomic uint64_t place; /* among its slot's records, from 1; 0 while it is being written */
    _Atomic uint64_t first, last, count;
    _Atomic int32_t peer;
    _Atomic uint8_t op, type, replayed, ends_early;
    _Atomic uint8_t channels_started, channels_finished;
    _Atomic int64_t enqueued_at, started_at; /* on the host's clock */
    _Atomic int64_t start, end;              /* on the GPU's, if NCCL gives it */
};

struct peer_slot {
    _Atomic uint32_t key; /* the peer plus 1, or 0 */
    _Atomic uint64_t calls[2];
};

enum group_use {
    GROUP_UNUSED,
    GROUP_OPENING,
    GROUP_OPEN,
    GROUP_CLOSED,
};

struct board_group {
    _Atomic uint32_t state;
    _Atomic uint64_t opened; /* its place in the order of opening, from 1 */
    /* Places go on counting when the slot is used again, so that old records and tickets, which are
     * those up to `base`, match nothing. */
    _Atomic uint64_t places, base;

    /* From here on it is zeroed for each group. */
    struct board *board; /* an address in the rank */
    char name[BOARD_NAME_SIZE];
    int size;
    struct call_record latest; /* of our own ranks' calls; of a job's collectives */

    /* Only in our own ranks. */
    _Atomic uint64_t completed, returned;
    _Atomic int64_t busy_since; /* the last completion, or the enqueue that ended being idle */

    /* Only in a job: what the threads that call NCCL write, */
    int rank;
    struct board_device device;
    _Atomic uint8_t named, calling, uncounted;
    _Atomic uint64_t entries, collectives, transfers, bytes;
    _Atomic uint32_t digest;
    _Atomic uint64_t marks[BOARD_MARKS];
    struct peer_slot peers[PEER_SLOTS];
    /* and what the one that follows its kernels does. */
    _Atomic uint64_t started_place, channel_events;
    _Atomic int64_t busy_time, busy_until;
};

struct board {
    uint64_t magic;
    _Atomic uint64_t beats, progress, version;
    char phase[BOARD_PHASE_SIZE];
    int64_t done, total;
    _Atomic int64_t beat_at;
    _Atomic uint64_t traffic;
    _Atomic uint8_t retransmitted;

    _Atomic uint32_t activity;
    int64_t activity_since, setup_time;
    _Atomic int64_t connected_at; /* when connecting last ended */
    uint8_t connected;

    /* Any thread may complete calls, so their timing has a version of its own. */
    _Atomic uint64_t timing_version, call_bytes;
    _Atomic int64_t call_time;

    /* Only in a job. */
    struct board_identity identity;
    _Atomic uint32_t sight, exited;
    _Atomic int32_t exit_status;

    _Atomic uint64_t groups_opened;
    struct board_group groups[BOARD_GROUPS];
    struct call_record records[BOARD_GROUPS][BOARD_RECORDS]; /* a ring for each */
};

/* A zeroed slot that is the caller's until it publishes it, or NULL. Safe from any thread. */
struct board_group *board_claim_group(struct board *board);
void board_publish_group(struct board *board, struct board_group *group);

static inline int64_t board_now(void)
{
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static inline void record_write(struct call_record *record, uint64_t number,
                                const struct board_call *call)
{
    STORE(record->op, (uint8_t)call->op);
    STORE(record->type, call->type < UINT8_MAX ? (uint8_t)call->type : UINT8_MAX);
    STORE(record->count, call->count);
    STORE(record->peer, call->peer);
    STORE(record->first, number);
    STORE(record->last, number);
}

/* The ends are read first, so that every start and time that came before them is seen too. */
static inline bool record_is_running(const struct call_record *record)
{
    uint8_t finished = ACQUIRE(record->channels_finished);
    return LOAD(record->channels_started) != finished;
}

/* A mark holds the low half of its call's number above the digest, so that one store writes it. */
static inline uint64_t mark_pack(uint64_t number, uint32_t digest)
{
    return number << 32 | digest;
}
