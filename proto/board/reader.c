#include "proto/board/reader.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "proto/board/layout.h"
#include "proto/plan/collective.h"

enum {
    READ_ATTEMPTS = 8
};

/* A group's records, as far as they went at one moment. */
struct record_range {
    const struct call_record *ring;
    uint64_t oldest, count;
};

static struct record_range range_of(const struct board *board, const struct board_group *group,
                                    uint64_t from)
{
    uint64_t places = group->places, base = group->base;
    uint64_t count = places > base ? MIN_OF(places - base, BOARD_RECORDS) : 0;
    uint64_t oldest = places - count + 1;
    /* A full ring keeps its oldest calls, which then lie further back. */
    if (count == BOARD_RECORDS && from > base && from < oldest)
        oldest = from;
    return (struct record_range){board->records[group - board->groups], oldest, count};
}

/* NULL if the ring holds another call there. */
static const struct call_record *record_at(const struct record_range *range, uint64_t offset)
{
    uint64_t place = range->oldest + offset;
    const struct call_record *record = &range->ring[place % BOARD_RECORDS];
    return record->place == place ? record : NULL;
}

static struct board_series series_of(const struct call_record *record)
{
    return (struct board_series){
        LOAD(record->first),
        LOAD(record->last),
        {LOAD(record->op), LOAD(record->type), LOAD(record->count), LOAD(record->peer)}};
}

static bool continues(const struct board_series *series, const struct board_series *next)
{
    return series->last + 1 == next->first && series->queued == next->queued &&
           series->call.op == next->call.op && series->call.type == next->call.type &&
           series->call.count == next->call.count && series->call.peer == next->call.peer;
}

static void list_pending(struct board_group_snapshot *out, struct board_series series)
{
    if (out->pending_count >= BOARD_OLDEST_LISTED &&
        continues(&out->pending[out->pending_count - 1], &series)) {
        out->pending[out->pending_count - 1].last = series.last;
        return;
    }
    while (out->pending_count < BOARD_PENDING_LISTED) {
        out->pending[out->pending_count++] = series;
        if (out->pending_count >= BOARD_OLDEST_LISTED || series.first++ >= series.last)
            return;
    }
}

/* A rank that got a call wrong may still have finished it, and left the others waiting in it. */
static void list_finished(struct board_group_snapshot *out, struct board_series series)
{
    if (out->finished_count > 0 && continues(out->finished, &series)) {
        out->finished->last = series.last;
        return;
    }
    memmove(out->finished + 1, out->finished, (BOARD_NEWEST_LISTED - 1) * sizeof series);
    out->finished[0] = series;
    out->finished_count += out->finished_count < BOARD_NEWEST_LISTED;
}

static bool begin_group(const struct board_group *group, struct board_group_snapshot *out)
{
    uint32_t state = group->state;
    if (state != GROUP_OPEN && state != GROUP_CLOSED)
        return false;
    *out = (struct board_group_snapshot){.size = group->size,
                                         .enqueued = series_of(&group->latest),
                                         .opened = group->opened,
                                         .closed = state == GROUP_CLOSED};
    memcpy(out->name, group->name, sizeof out->name - 1);
    return true;
}

static bool read_own_group(const struct board *board, const struct board_group *group,
                           struct board_group_snapshot *out)
{
    if (!begin_group(group, out))
        return false;
    out->started = out->enqueued.last;
    out->completed = group->completed;
    out->in_call = out->enqueued.last > group->returned && out->enqueued.last > out->completed;
    struct record_range range = range_of(board, group, 0);
    for (uint64_t i = 0; i < range.count; i++) {
        const struct call_record *record = record_at(&range, i);
        if (!record)
            continue;
        struct board_series all = series_of(record), done = all;
        done.last = MIN_OF(all.last, out->completed);
        if (done.first <= done.last)
            list_finished(out, done);
        all.first = MAX_OF(all.first, out->completed + 1);
        if (all.first <= all.last)
            list_pending(out, all);
    }
    return true;
}

static void read_timing(const struct board *board, struct board_snapshot *out)
{
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        uint64_t version = board->timing_version;
        out->call_time = board->call_time;
        out->call_bytes = board->call_bytes;
        if (version % 2 == 0 && version == board->timing_version)
            return;
    }
}

static void read_once(const struct board *board, struct board_snapshot *out)
{
    memset(out, 0, offsetof(struct board_snapshot, groups));
    memcpy(out->phase, board->phase, sizeof out->phase - 1);
    out->progress = board->progress;
    out->done = board->done;
    out->total = board->total;
    uint32_t activity = board->activity;
    out->activity = MIN_OF(activity, BOARD_WORKING);
    out->connected = board->connected != 0;
    out->setup_time = board->setup_time;
    out->traffic = board->traffic;
    out->retransmitted = board->retransmitted;
    int64_t beat_at = board->beat_at;
    out->since_beat = beat_at > 0 ? board_now() - beat_at : INT64_MAX;
    read_timing(board, out);
    for (size_t i = 0; i < BOARD_GROUPS; i++)
        out->group_count +=
            read_own_group(board, &board->groups[i], &out->groups[out->group_count]);
}

/* A rank that is always writing is not hung, and one stopped in a write spoils one field at most.
 * So after a few attempts a torn copy will do. */
void board_read(const struct board *board, struct board_snapshot *snapshot)
{
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        uint64_t version = ACQUIRE(board->version);
        read_once(board, snapshot);
        atomic_thread_fence(memory_order_acquire);
        if (version % 2 == 0 && version == board->version)
            return;
    }
}

uint64_t board_beats(const struct board *board)
{
    return LOAD(board->beats);
}

const struct board *board_inspect(int fd)
{
    struct stat info;
    int seals = fcntl(fd, F_GET_SEALS);
    const struct board *board = NULL;
    if (seals >= 0 && seals & F_SEAL_SHRINK && fstat(fd, &info) == 0 &&
        info.st_size == sizeof *board) {
        board = mmap(NULL, sizeof *board, PROT_READ, MAP_SHARED, fd, 0);
        if (board == MAP_FAILED)
            return NULL;
        if (board->magic == BOARD_MAGIC)
            return board;
    }
    board_detach(board);
    errno = EPROTO;
    return NULL;
}

struct board_process board_read_process(const struct board *board)
{
    uint32_t sight = board->sight;
    struct board_process process = {board->identity, MIN_OF(sight, BOARD_SEES_NOTHING),
                                    board->exited != 0};
    process.exit_status = board->exit_status & 0xff;
    process.identity.job[sizeof process.identity.job - 1] = '\0';
    return process;
}

static void read_marks(const struct board_group *group, struct board_group_snapshot *out)
{
    for (int level = BOARD_MARKS - 1; level >= 0; level--) {
        uint64_t mark = ACQUIRE(group->marks[level]), latest = group->collectives;
        uint32_t age = (uint32_t)latest - (uint32_t)(mark >> 32);
        if (mark && age < latest)
            out->marks[out->mark_count++] = (struct board_mark){latest - age, (uint32_t)mark};
    }
}

static void read_peers(const struct board_group *group, struct board_group_snapshot *out)
{
    for (const struct peer_slot *slot = group->peers; slot < group->peers + PEER_SLOTS; slot++) {
        uint32_t key = LOAD(slot->key);
        if (key && out->peer_count == BOARD_PEERS_LISTED)
            out->more_peers = true;
        else if (key)
            out->peers[out->peer_count++] =
                (struct board_peer){(int32_t)(key - 1), LOAD(slot->calls[0]), LOAD(slot->calls[1])};
    }
}

/* The place of the oldest call that runs, or else of the next to start. */
static uint64_t first_unfinished(const struct board *board, const struct board_group *group)
{
    uint64_t base = group->base, started = group->started_place, first = MAX_OF(started, base) + 1;
    const struct call_record *ring = board->records[group - board->groups];
    for (const struct call_record *record = ring; record < ring + BOARD_RECORDS; record++) {
        uint64_t place = record->place;
        if (place > base && place < first && record_is_running(record))
            first = place;
    }
    return first;
}

/* A group's kernels run in order. So a call that NCCL never reported the start of is over, if a
 * later one has started and none before it still runs. */
static void list_calls(const struct board *board, const struct board_group *group,
                       struct board_group_snapshot *out)
{
    uint64_t first = first_unfinished(board, group), places = group->places;
    uint64_t started_place = MAX_OF(group->started_place, group->base);
    struct record_range range = range_of(board, group, first);
    uint64_t listed_after_start = 0;
    bool all_started = true, all_completed = true;
    for (uint64_t i = 0; i < range.count; i++) {
        const struct call_record *record = record_at(&range, i);
        if (!record)
            continue;
        struct board_series series = series_of(record);
        bool pending = range.oldest + i >= first;
        series.queued = pending && LOAD(record->channels_started) == 0;
        pending &= series.queued || record_is_running(record);
        listed_after_start += range.oldest + i > started_place;
        if (pending)
            list_pending(out, series);
        if (collective_is_transfer((int)series.call.op))
            continue;
        if (!pending)
            list_finished(out, series);
        if (pending && all_completed)
            out->completed = series.first - 1;
        if (series.queued && all_started)
            out->started = series.first - 1;
        all_completed &= !pending;
        all_started &= !series.queued;
    }
    /* Calls that found the ring full have no record. */
    uint64_t unlisted = places - started_place - listed_after_start;
    if (places > started_place && !out->transfers && unlisted <= out->enqueued.last) {
        out->started = MIN_OF(out->started, out->enqueued.last - unlisted);
        out->completed = MIN_OF(out->completed, out->started);
    }
}

bool board_read_communicator(const struct board *board, int slot, struct board_group_snapshot *out)
{
    const struct board_group *group = &board->groups[slot];
    uint64_t opened = group->opened;
    if (group->named != GROUP_OPEN || !begin_group(group, out))
        return false;
    uint8_t calling = group->calling;
    out->rank = group->rank;
    memcpy(out->device.pci, group->device.pci, sizeof out->device.pci - 1);
    memcpy(out->device.uuid, group->device.uuid, sizeof out->device.uuid - 1);
    out->uncounted = group->uncounted;
    out->calling = calling <= BOARD_CALLING_TRANSFER && !out->closed ? calling : BOARD_NOT_CALLING;
    out->in_call = out->calling != BOARD_NOT_CALLING;
    out->transfers = group->transfers;
    out->bytes = group->bytes;
    out->busy_time = group->busy_time;
    out->started = out->completed = out->enqueued.last;
    read_marks(group, out);
    read_peers(group, out);
    if (board->sight == BOARD_SEES_KERNELS)
        list_calls(board, group, out);
    /* The slot may have been given to another group meanwhile. That changes `state` first and
     * `opened` last, so reading them in the same order cannot miss both. */
    atomic_thread_fence(memory_order_acquire);
    return group->state != GROUP_OPENING && group->opened == opened;
}

uint64_t board_communicator_progress(const struct board *board, int slot)
{
    const struct board_group *group = &board->groups[slot];
    uint64_t opened = LOAD(group->opened);
    if (!opened)
        return 0;
    return (opened << 40) + LOAD(group->state) + LOAD(group->places) + LOAD(group->entries) +
           LOAD(group->channel_events);
}

static int64_t difference(int64_t later, int64_t earlier)
{
    return later > earlier && earlier > 0 ? later - earlier : 0;
}

size_t board_read_calls(const struct board *board, int slot, uint64_t *place, bool unfinished_too,
                        struct board_timed_call calls[BOARD_RECORDS])
{
    const struct board_group *group = &board->groups[slot];
    bool timed = board->sight == BOARD_SEES_KERNELS;
    uint64_t first = timed ? first_unfinished(board, group) : UINT64_MAX;
    struct record_range range = range_of(board, group, 0);
    size_t count = 0;
    for (uint64_t i = 0; i < range.count; i++) {
        const struct call_record *record = record_at(&range, i);
        if (!record || range.oldest + i <= *place)
            continue;
        if (range.oldest + i >= first && !unfinished_too)
            break;
        struct board_series series = series_of(record);
        calls[count] = (struct board_timed_call){series.first, series.call,
                                                 .replayed = LOAD(record->replayed)};
        if (record->channels_finished > 0 && !record_is_running(record)) {
            calls[count].start = LOAD(record->start);
            calls[count].ends_early = LOAD(record->ends_early);
            calls[count].noticed_at = LOAD(record->started_at);
            calls[count].duration = difference(LOAD(record->end), calls[count].start);
            calls[count].delay = difference(LOAD(record->started_at), LOAD(record->enqueued_at));
        }
        atomic_thread_fence(memory_order_acquire);
        count += record_at(&range, i) != NULL;
        *place = range.oldest + i;
    }
    return count;
}
