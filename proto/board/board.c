/* The rank's thread brackets its writes with a version, odd while it writes, so that the agent can
 * take a consistent copy without a lock that a stopped rank might hold.
 *
 * Like calls share a record, since a benchmark has thousands in flight and the one that differs is
 * the one that matters. */
#include "proto/board/board.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "proto/board/layout.h"

static void begin_write(struct board *board)
{
    uint64_t version = atomic_load_explicit(&board->version, memory_order_relaxed);
    atomic_store_explicit(&board->version, version | 1, memory_order_relaxed);
    atomic_thread_fence(memory_order_release);
}

static void end_write(struct board *board)
{
    uint64_t version = atomic_load_explicit(&board->version, memory_order_relaxed);
    RELEASE(board->version, (version | 1) + 1);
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
    begin_write(board);
    va_start(arguments, format);
    /* NOLINTNEXTLINE(clang-analyzer-valist.Uninitialized): it errs in a file built twice */
    vsnprintf(board->phase, sizeof board->phase, format, arguments);
    va_end(arguments);
    end_write(board);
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

void board_advance(struct board *board)
{
    if (board)
        count_progress(board);
}

enum board_activity board_set_activity(struct board *board, enum board_activity activity)
{
    enum board_activity before = board ? board->activity : activity;
    if (before == activity)
        return before;
    int64_t now = board_now(), lasted = now - board->activity_since;
    begin_write(board);
    if ((before == BOARD_STARTING || before == BOARD_CONNECTING) && lasted > board->setup_time)
        board->setup_time = lasted;
    if (before == BOARD_CONNECTING)
        board->connected_at = now;
    board->activity_since = now;
    board->activity = activity;
    count_progress(board);
    end_write(board);
    return before;
}

void board_end_connecting(struct board *board)
{
    if (board && board->activity == BOARD_CONNECTING)
        board_set_activity(board, BOARD_WORKING);
}

void board_set_waiting(struct board *board, bool waiting)
{
    if (board && board->activity == (waiting ? BOARD_WORKING : BOARD_WAITING))
        board_set_activity(board, waiting ? BOARD_WAITING : BOARD_WORKING);
}

void board_set_connected(struct board *board)
{
    if (board)
        board->connected = 1;
}

struct board_group *board_open_group(struct board *board, const char *name, int size)
{
    struct board_group *group = board ? board_claim_group(board) : NULL;
    if (!group)
        return NULL;
    begin_write(board);
    group->board = board;
    snprintf(group->name, sizeof group->name, "%s", name);
    group->size = size;
    board_publish_group(board, group);
    end_write(board);
    return group;
}

void board_close_group(struct board_group *group)
{
    if (group)
        group->state = GROUP_CLOSED;
}

static bool continues(const struct call_record *record, uint64_t number,
                      const struct board_call *call)
{
    return LOAD(record->last) + 1 == number && LOAD(record->op) == call->op &&
           LOAD(record->type) == call->type && LOAD(record->count) == call->count;
}

/* When the ring is full of unfinished calls, the oldest stay: a hang starts with those. */
static void remember(struct board_group *group, uint64_t number, const struct board_call *call)
{
    struct call_record *ring = group->board->records[group - group->board->groups];
    uint64_t place = LOAD(group->places);
    struct call_record *newest = &ring[place % BOARD_RECORDS];
    struct call_record *next = &ring[(place + 1) % BOARD_RECORDS];
    if (place > LOAD(group->base) && continues(newest, number, call)) {
        STORE(newest->last, number);
    } else if (LOAD(next->place) <= LOAD(group->base) ||
               LOAD(next->last) <= LOAD(group->completed)) {
        record_write(next, number, call);
        STORE(next->place, place + 1);
        STORE(group->places, place + 1);
    }
}

void board_enqueued(struct board_group *group, uint64_t number, const struct board_call *call)
{
    if (!group)
        return;
    if (LOAD(group->latest.last) <= LOAD(group->completed))
        STORE(group->busy_since, board_now());
    begin_write(group->board);
    record_write(&group->latest, number, call);
    remember(group, number, call);
    end_write(group->board);
}

void board_returned(struct board_group *group)
{
    if (group)
        STORE(group->returned, LOAD(group->latest.last));
}

/* Returns how many calls were not known to have completed. */
static uint64_t complete(struct board_group *group, uint64_t number)
{
    uint64_t known = atomic_load(&group->completed);
    while (known < number)
        if (atomic_compare_exchange_weak(&group->completed, &known, number)) {
            count_progress(group->board);
            return number - known;
        }
    return 0;
}

void board_completed(struct board_group *group, uint64_t number)
{
    if (group)
        complete(group, number);
}

/* Of two threads that publish at once, either has an answer as recent as the other's. */
static void publish_timing(struct board *board, int64_t time, uint64_t bytes)
{
    uint64_t version = atomic_load(&board->timing_version);
    if (version % 2 ||
        !atomic_compare_exchange_strong(&board->timing_version, &version, version + 1))
        return;
    RELEASE(board->call_time, time > 0 ? time : 1);
    RELEASE(board->call_bytes, bytes);
    RELEASE(board->timing_version, version + 2);
}

void board_completed_calls(struct board_group *group, uint64_t number, uint64_t bytes)
{
    if (!group)
        return;
    struct board *board = group->board;
    /* Read first: once the calls count as completed, an enqueue may move it. */
    int64_t start = atomic_load(&group->busy_since);
    uint64_t calls = complete(group, number);
    if (!calls)
        return;
    int64_t now = board_now();
    atomic_store_explicit(&group->busy_since, now, memory_order_relaxed);
    if (board->activity == BOARD_CONNECTING)
        return;
    int64_t connected_at = atomic_load(&board->connected_at);
    if (start < connected_at)
        start = connected_at;
    publish_timing(board, (now - start) / (int64_t)calls, bytes);
}

void board_beat(struct board *board)
{
    if (!board)
        return;
    board->beat_at = board_now();
    atomic_fetch_add_explicit(&board->beats, 1, memory_order_relaxed);
}

uint64_t board_progress_count(const struct board *board)
{
    return atomic_load_explicit(&board->progress, memory_order_relaxed);
}

void board_set_traffic(struct board *board, uint64_t bytes, bool retransmitted)
{
    if (!board)
        return;
    board->traffic = bytes;
    board->retransmitted = retransmitted;
}

struct board *board_attach(int fd)
{
    void *memory = mmap(NULL, sizeof(struct board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

/* A memfd, because /dev/shm may be full, and would keep the file if the agent were killed. */
struct board *board_create(int *fd)
{
    /* Going over this limit would end the process with a signal. */
    struct rlimit file_size;
    if (getrlimit(RLIMIT_FSIZE, &file_size) == 0 && file_size.rlim_cur < sizeof(struct board)) {
        *fd = -1;
        errno = EFBIG;
        return NULL;
    }
    *fd = memfd_create(BOARD_FILE_NAME, MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (*fd < 0)
        return NULL;
    struct board *board = NULL;
    if (ftruncate(*fd, sizeof *board) == 0 &&
        fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW) == 0)
        board = board_attach(*fd);
    if (board) {
        board->magic = BOARD_MAGIC;
    } else {
        int cause = errno;
        close(*fd);
        *fd = -1;
        errno = cause;
    }
    return board;
}

void board_detach(const struct board *board)
{
    if (board)
        munmap((void *)board, sizeof *board);
}

void board_reset(struct board *board, int64_t since)
{
    board->activity = BOARD_STARTING;
    board->activity_since = since;
    board->setup_time = 0;
    board->call_time = 0;
    board->phase[0] = '\0';
    board->done = board->total = 0;
    for (size_t i = 0; i < BOARD_GROUPS; i++)
        board->groups[i].state = GROUP_UNUSED;
}
