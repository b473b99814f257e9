/* What a rank publishes in memory shared with its agent, so that a hang can be explained without
 * the hung process's help. Writers never block, and all of them take a NULL board.
 * It needs only libc and never aborts, so that it can live in any process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct board;
struct board_group;

enum {
    BOARD_GROUPS = 64,
    BOARD_SERIES = 32,       /* remembered for each group */
    BOARD_OLDEST_LISTED = 8, /* unfinished calls that are listed even if they are alike */
    BOARD_NEWEST_LISTED = 2, /* series of finished calls */
    BOARD_NAME_SIZE = 64,
    BOARD_PHASE_SIZE = 160,
};

/* The board gives `op` and `type` no meaning. */
struct board_call {
    uint32_t op, type;
    uint64_t count;
};

/* The calls numbered `first` to `last` are alike. */
struct board_series {
    uint64_t first, last;
    struct board_call call;
};

/* What the rank is doing, such as "creating the communicator of group 2". Counts as progress. */
void board_phase(struct board *board, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* How far the probe has come, in units of its choice. Counts as progress. */
void board_progress(struct board *board, int64_t done, int64_t total);

/* `name` must mean the same group on every member, and no other within the task. NULL when the
 * board is full, which the other calls accept. */
struct board_group *board_open_group(struct board *board, const char *name, int size);
void board_close_group(struct board_group *group);
/* Calls are numbered from 1. Publish before anything that can block, communicator creation too. */
void board_enqueued(struct board_group *group, uint64_t number, const struct board_call *call);
/* The library has handed the thread back from the last call, which may still be running. */
void board_returned(struct board_group *group);
/* Every call up to `number` has finished. Counts as progress. Safe from the watchdog's thread. */
void board_completed(struct board_group *group, uint64_t number);

/* The rank's heartbeat thread calls this. It shows that the process runs, not that it advances. */
void board_beat(struct board *board);

/* The agent's side. None of it blocks, or trusts the rank, which may stop at any instruction. */

/* `*fd` (close-on-exec) is the caller's, to hand to the rank for board_attach. Both fail with
 * NULL and errno. */
struct board *board_create(int *fd);
struct board *board_attach(int fd);
void board_detach(struct board *board);
/* Forgets the last task's phase and groups. Only while the rank is between tasks. */
void board_reset(struct board *board);
uint64_t board_beats(const struct board *board);

struct board_group_snapshot {
    char name[BOARD_NAME_SIZE];
    int size;
    uint64_t completed;
    struct board_series enqueued; /* the last call; numbered 0 if there was none */
    bool in_call;                 /* the rank's thread has not come back from it */
    /* The oldest unfinished calls, and then each that differs from the one before it. */
    struct board_series pending[BOARD_OLDEST_LISTED + BOARD_SERIES];
    struct board_series finished[BOARD_NEWEST_LISTED]; /* newest first */
    size_t pending_count, finished_count;
};

/* Over 100 KB. Its text is terminated and its counts are in range, whatever the rank wrote. */
struct board_snapshot {
    char phase[BOARD_PHASE_SIZE];
    uint64_t progress;
    int64_t done, total;
    struct board_group_snapshot groups[BOARD_GROUPS];
    size_t group_count;
};

void board_read(const struct board *board, struct board_snapshot *snapshot);
