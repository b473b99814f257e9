/* The rank's thread is the only writer of everything but the counters, which are atomic. It
 * brackets its writes with a version, odd while it writes, so that the agent can take a consistent
 * copy without a lock that a stopped rank might hold.
 *
 * A group's calls are kept as series of like calls, since a benchmark has thousands in flight and
 * the one that differs is the one that matters. */
#include "worker/pg/board.h"

#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/util/text.h"

enum {
    MAX_GROUPS = 64,
    MAX_SERIES = 32,   /* remembered for each group */
    OLDEST_LISTED = 8, /* unfinished calls that are listed even if they are alike */
    NEWEST_LISTED = 2, /* series of finished calls */
    COPY_ATTEMPTS = 8,
};

struct series {
    uint64_t first, last; /* call numbers */
    uint64_t count;
    uint32_t op, type;
};

struct board_group {
    struct board *board; /* an address in the rank */
    char name[64];
    int size;
    uint64_t opened; /* its place in the order of opening, from 1; 0 for an unused slot */
    bool closed;
    _Atomic uint64_t completed, returned;
    struct series latest;
    uint64_t series_count;
    struct series series[MAX_SERIES]; /* a ring */
};

struct board {
    _Atomic uint64_t beats, progress, version;
    char phase[160];
    int64_t done, total;
    uint64_t groups_opened;
    struct board_group groups[MAX_GROUPS];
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
    for (struct board_group *group = board->groups; group < board->groups + MAX_GROUPS; group++)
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
    text_copy(group->name, sizeof group->name, name);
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

static bool continues(const struct series *series, const struct series *call)
{
    return series->last + 1 == call->first && series->op == call->op &&
           series->type == call->type && series->count == call->count;
}

/* When the ring is full of unfinished calls, the oldest stay: a hang starts with those. */
static void remember(struct board_group *group, const struct series *call)
{
    struct series *newest = &group->series[(group->series_count + MAX_SERIES - 1) % MAX_SERIES];
    struct series *next = &group->series[group->series_count % MAX_SERIES];
    if (group->series_count && continues(newest, call)) {
        newest->last = call->last;
    } else if (next->last <= atomic_load_explicit(&group->completed, memory_order_relaxed)) {
        *next = *call;
        group->series_count++;
    }
}

void board_enqueued(struct board_group *group, uint64_t number, const struct collective *call)
{
    if (!group)
        return;
    begin_write(group->board);
    group->latest = (struct series){number, number, call->count, call->op, call->type};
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

struct board *board_attach(int fd, struct error *err)
{
    void *memory = mmap(NULL, sizeof(struct board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED) {
        error_errno(err, "cannot map the board");
        return NULL;
    }
    return memory;
}

/* A memfd, because /dev/shm may be full, and would keep the file if the agent were killed. */
struct board *board_create(int *fd, struct error *err)
{
    struct board *board = NULL;
    *fd = memfd_create("pgstore-board", MFD_CLOEXEC);
    if (*fd < 0 || ftruncate(*fd, sizeof *board) < 0)
        error_errno(err, "cannot create the board");
    else
        board = board_attach(*fd, err);
    if (!board && *fd >= 0) {
        close(*fd);
        *fd = -1;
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
    for (size_t i = 0; i < MAX_GROUPS; i++)
        board->groups[i].opened = 0;
}

uint64_t board_beats(const struct board *board)
{
    return atomic_load_explicit(&board->beats, memory_order_relaxed);
}

/* A rank that is always writing is not hung, and one stopped in a write spoils one field at most.
 * So after a few attempts a torn copy will do. */
static void take_copy(const struct board *board, struct board *copy)
{
    for (int attempt = 0; attempt < COPY_ATTEMPTS; attempt++) {
        uint64_t version = atomic_load_explicit(&board->version, memory_order_acquire);
        memcpy(copy, board, sizeof *copy);
        atomic_thread_fence(memory_order_acquire);
        if (version % 2 == 0 && version == atomic_load(&board->version))
            return;
    }
}

static const char *name_at(const char *const *names, uint32_t index)
{
    for (uint32_t i = 0; names[i]; i++)
        if (i == index)
            return names[i];
    return "unknown";
}

static void describe_call(cJSON *call, const struct series *series, uint64_t number)
{
    json_add_integer(call, "number", (int64_t)number);
    json_add_text(call, "op", name_at(collective_op_names, series->op));
    json_add_integer(call, "count", (int64_t)series->count);
    json_add_text(call, "type", name_at(data_type_names, series->type));
}

static void describe_pending(cJSON *pending, const struct board_group *group)
{
    int listed = 0;
    for (uint64_t i = 0; i < MAX_SERIES; i++) {
        const struct series *series = &group->series[(group->series_count + i) % MAX_SERIES];
        uint64_t number = MAX_OF(series->first, group->completed + 1);
        for (; number <= series->last; number++) {
            cJSON *call = json_add_object(pending, NULL);
            describe_call(call, series, number);
            json_add_integer(call, "through", (int64_t)series->last);
            if (++listed >= OLDEST_LISTED)
                break;
        }
    }
}

/* A rank that got a call wrong may still have finished it, and left the others waiting in it. */
static void describe_finished(cJSON *finished, const struct board_group *group)
{
    int listed = 0;
    for (uint64_t age = 1; age <= MAX_SERIES && listed < NEWEST_LISTED; age++) {
        const struct series *series =
            &group->series[(group->series_count + MAX_SERIES - age) % MAX_SERIES];
        if (series->first == 0 || series->first > group->completed)
            continue;
        cJSON *call = json_add_object(finished, NULL);
        describe_call(call, series, series->first);
        json_add_integer(call, "through", (int64_t)MIN_OF(series->last, group->completed));
        listed++;
    }
}

static void describe_group(cJSON *out, const struct board_group *group)
{
    json_add_textf(out, "name", "%.*s", (int)sizeof group->name, group->name);
    json_add_integer(out, "size", group->size);
    json_add_integer(out, "completed", (int64_t)group->completed);
    if (group->latest.last)
        describe_call(json_add_object(out, "enqueued"), &group->latest, group->latest.last);
    if (group->latest.last > MAX_OF(group->returned, group->completed))
        json_add_flag(out, "in_call", true);
    describe_pending(json_add_array(out, "pending"), group);
    describe_finished(json_add_array(out, "finished"), group);
}

void board_describe(const struct board *board, cJSON *state)
{
    struct board *copy = xcalloc(1, sizeof *copy);
    take_copy(board, copy);
    json_add_textf(state, "phase", "%.*s", (int)sizeof copy->phase, copy->phase);
    json_add_integer(state, "progress", (int64_t)copy->progress);
    json_add_integer(state, "done", copy->done);
    json_add_integer(state, "total", copy->total);
    cJSON *groups = json_add_array(state, "groups");
    for (size_t i = 0; i < MAX_GROUPS; i++)
        if (copy->groups[i].opened)
            describe_group(json_add_object(groups, NULL), &copy->groups[i]);
    free(copy);
}
