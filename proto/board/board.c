/* The rank's thread is the only writer of everything but the counters, which are atomic. It
 * brackets its writes with a version, odd while it writes, so that the agent can take a consistent
 * copy without a lock that a stopped rank might hold.
 *
 * A group's calls are kept as series of like calls, since a benchmark has thousands in flight and
 * the one that differs is the one that matters. */
#include "proto/board/board.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    READ_ATTEMPTS = 8
};

struct board_group {
    struct board *board; /* an address in the rank */
    char name[BOARD_NAME_SIZE];
    int size;
    uint64_t opened; /* its place in the order of opening, from 1; 0 for an unused slot */
    bool closed;
    _Atomic uint64_t completed, returned;
    struct board_series latest;
    uint64_t series_count;
    struct board_series series[BOARD_SERIES]; /* a ring */
};

struct board {
    _Atomic uint64_t beats, progress, version;
    char phase[BOARD_PHASE_SIZE];
    int64_t done, total;
    uint64_t groups_opened;
    struct board_group groups[BOARD_GROUPS];
};

static void begin_write(struct board *board)
{
    uint64_t version = atomic_load_explicit(&board->version, memory_order_relaxed);
    atomic_store_explicit(&board->version, version | 1, memory_order_relaxed);
    atomic_thread_fence(memory_order_release);
}

static void end_write(struct board *board)
{
    uint64_t version = atomic_load_explicit(&board->version, memory_order_relaxed);
    atomic_store_explicit(&board->version, (version | 1) + 1, memory_order_release);
}

static void count_progress(struct board *board)
{
    atomic_fetch_add_explicit(&board->progress, 1, memory_order_relaxed);
}

void board_phase(struct board *board, const char *format, ...)
{
    if (!board)
        return;
    va_list arguments;
    va_start(arguments, format);
    begin_write(board);
    vsnprintf(board->phase, sizeof board->phase, format, arguments);
    end_write(board);
    va_end(arguments);
    count_progress(board);
}

void board_progress(struct board *board, int64_t done, int64_t total)
{
    if (!board)
        return;
    begin_write(board);
    board->done = done;
    board->total = total;
    end_write(board);
    count_progress(board);
}

/* A closed group stays for as long as there is room: it shows that this rank finished what a peer
 * is still waiting in. */
static struct board_group *free_slot(struct board *board)
{
    struct board_group *oldest = NULL;
    for (struct board_group *group = board->groups; group < board->groups + BOARD_GROUPS; group++)
        if ((!group->opened || group->closed) && (!oldest || group->opened < oldest->opened))
            oldest = group;
    return oldest;
}

struct board_group *board_open_group(struct board *board, const char *name, int size)
{
    struct board_group *group = board ? free_slot(board) : NULL;
    if (!group)
        return NULL;
    begin_write(board);
    memset(group, 0, sizeof *group);
    group->board = board;
    snprintf(group->name, sizeof group->name, "%s", name);
    group->size = size;
    group->opened = ++board->groups_opened;
    end_write(board);
    return group;
}

void board_close_group(struct board_group *group)
{
    if (group)
        group->closed = true;
}

static bool continues(const struct board_series *series, const struct board_series *next)
{
    return series->last + 1 == next->first && series->call.op == next->call.op &&
           series->call.type == next->call.type && series->call.count == next->call.count;
}

/* When the ring is full of unfinished calls, the oldest stay: a hang starts with those. */
static void remember(struct board_group *group, const struct board_series *call)
{
    struct board_series *newest =
        &group->series[(group->series_count + BOARD_SERIES - 1) % BOARD_SERIES];
    struct board_series *next = &group->series[group->series_count % BOARD_SERIES];
    if (group->series_count && continues(newest, call)) {
        newest->last = call->last;
    } else if (next->last <= atomic_load_explicit(&group->completed, memory_order_relaxed)) {
        *next = *call;
        group->series_count++;
    }
}

void board_enqueued(struct board_group *group, uint64_t number, const struct board_call *call)
{
    if (!group)
        return;
    begin_write(group->board);
    group->latest = (struct board_series){number, number, *call};
    remember(group, &group->latest);
    end_write(group->board);
}

void board_returned(struct board_group *group)
{
    if (group)
        atomic_store_explicit(&group->returned, group->latest.last, memory_order_relaxed);
}

void board_completed(struct board_group *group, uint64_t number)
{
    if (!group)
        return;
    uint64_t known = atomic_load(&group->completed);
    while (known < number)
        if (atomic_compare_exchange_weak(&group->completed, &known, number)) {
            count_progress(group->board);
            return;
        }
}

void board_beat(struct board *board)
{
    if (board)
        atomic_fetch_add_explicit(&board->beats, 1, memory_order_relaxed);
}

struct board *board_attach(int fd)
{
    void *memory = mmap(NULL, sizeof(struct board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

/* A memfd, because /dev/shm may be full, and would keep the file if the agent were killed. */
struct board *board_create(int *fd)
{
    *fd = memfd_create("pgstore-board", MFD_CLOEXEC);
    if (*fd < 0)
        return NULL;
    struct board *board = ftruncate(*fd, sizeof *board) == 0 ? board_attach(*fd) : NULL;
    if (!board) {
        int cause = errno;
        close(*fd);
        *fd = -1;
        errno = cause;
    }
    return board;
}

void board_detach(struct board *board)
{
    if (board)
        munmap(board, sizeof *board);
}

void board_reset(struct board *board)
{
    board->phase[0] = '\0';
    board->done = board->total = 0;
    for (size_t i = 0; i < BOARD_GROUPS; i++)
        board->groups[i].opened = 0;
}

uint64_t board_beats(const struct board *board)
{
    return atomic_load_explicit(&board->beats, memory_order_relaxed);
}

static void list_pending(const struct board_group *group, struct board_group_snapshot *out)
{
    for (uint64_t i = 0; i < BOARD_SERIES; i++) {
        struct board_series series = group->series[(group->series_count + i) % BOARD_SERIES];
        if (series.first <= out->completed)
            series.first = out->completed + 1;
        for (; series.first <= series.last; series.first++) {
            out->pending[out->pending_count++] = series;
            if (out->pending_count >= BOARD_OLDEST_LISTED)
                break;
        }
    }
}

/* A rank that got a call wrong may still have finished it, and left the others waiting in it. */
static void list_finished(const struct board_group *group, struct board_group_snapshot *out)
{
    for (uint64_t age = 1; age <= BOARD_SERIES && out->finished_count < BOARD_NEWEST_LISTED;
         age++) {
        struct board_series series =
            group->series[(group->series_count + BOARD_SERIES - age) % BOARD_SERIES];
        if (series.first == 0 || series.first > out->completed)
            continue;
        if (series.last > out->completed)
            series.last = out->completed;
        out->finished[out->finished_count++] = series;
    }
}

static void read_group(const struct board_group *group, struct board_group_snapshot *out)
{
    memcpy(out->name, group->name, sizeof out->name - 1);
    out->size = group->size;
    out->completed = group->completed;
    out->enqueued = group->latest;
    out->in_call = out->enqueued.last > group->returned && out->enqueued.last > out->completed;
    list_pending(group, out);
    list_finished(group, out);
}

static void read_once(const struct board *board, struct board_snapshot *out)
{
    memset(out, 0, sizeof *out);
    memcpy(out->phase, board->phase, sizeof out->phase - 1);
    out->progress = board->progress;
    out->done = board->done;
    out->total = board->total;
    for (size_t i = 0; i < BOARD_GROUPS; i++)
        if (board->groups[i].opened)
            read_group(&board->groups[i], &out->groups[out->group_count++]);
}

/* A rank that is always writing is not hung, and one stopped in a write spoils one field at most.
 * So after a few attempts a torn copy will do. */
void board_read(const struct board *board, struct board_snapshot *snapshot)
{
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        uint64_t version = atomic_load_explicit(&board->version, memory_order_acquire);
        read_once(board, snapshot);
        atomic_thread_fence(memory_order_acquire);
        if (version % 2 == 0 && version == atomic_load(&board->version))
            return;
    }
}
