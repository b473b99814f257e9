/* The rank's thread is the only writer of all that is not atomic. It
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
#include <time.h>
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
    _Atomic int64_t busy_since; /* the last completion, or the enqueue that ended being idle */
    struct board_series latest;
    uint64_t series_count;
    struct board_series series[BOARD_SERIES]; /* a ring */
};

struct board {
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

    uint64_t groups_opened;
    struct board_group groups[BOARD_GROUPS];
};

static int64_t monotonic_now(void)
{
    struct timespec now = {0};
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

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
    int64_t now = monotonic_now(), lasted = now - board->activity_since;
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
    if (group->latest.last <= atomic_load_explicit(&group->completed, memory_order_relaxed))
        atomic_store_explicit(&group->busy_since, monotonic_now(), memory_order_relaxed);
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
    atomic_store_explicit(&board->call_time, time > 0 ? time : 1, memory_order_release);
    atomic_store_explicit(&board->call_bytes, bytes, memory_order_release);
    atomic_store_explicit(&board->timing_version, version + 2, memory_order_release);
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
    int64_t now = monotonic_now();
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
    board->beat_at = monotonic_now();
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

void board_reset(struct board *board, int64_t since)
{
    board->activity = BOARD_STARTING;
    board->activity_since = since;
    board->setup_time = 0;
    board->call_time = 0;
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
    out->completed = atomic_load(&group->completed);
    out->enqueued = group->latest;
    out->in_call = out->enqueued.last > group->returned && out->enqueued.last > out->completed;
    list_pending(group, out);
    list_finished(group, out);
}

static void read_timing(const struct board *board, struct board_snapshot *out)
{
    for (int attempt = 0; attempt < READ_ATTEMPTS; attempt++) {
        uint64_t version = atomic_load(&board->timing_version);
        out->call_time = atomic_load(&board->call_time);
        out->call_bytes = atomic_load(&board->call_bytes);
        if (version % 2 == 0 && version == atomic_load(&board->timing_version))
            return;
    }
}

static void read_once(const struct board *board, struct board_snapshot *out)
{
    memset(out, 0, sizeof *out);
    memcpy(out->phase, board->phase, sizeof out->phase - 1);
    out->progress = atomic_load(&board->progress);
    out->done = board->done;
    out->total = board->total;
    uint32_t activity = atomic_load(&board->activity);
    out->activity = activity < BOARD_WORKING ? activity : BOARD_WORKING;
    out->connected = board->connected != 0;
    out->setup_time = board->setup_time;
    out->traffic = atomic_load(&board->traffic);
    out->retransmitted = atomic_load(&board->retransmitted);
    int64_t beat_at = atomic_load(&board->beat_at);
    out->since_beat = beat_at > 0 ? monotonic_now() - beat_at : INT64_MAX;
    read_timing(board, out);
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
