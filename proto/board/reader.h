/* The agent's side of a board. None of it blocks, or trusts the writer, which may stop at any
 * instruction and in a job may write anything. Text is terminated, and the lengths of lists are in
 * range. Other numbers may be any at all. Times are nanoseconds. */
#pragma once

#include "proto/board/profile.h"

enum {
    BOARD_OLDEST_LISTED = 8, /* unfinished calls that are listed even if they are alike */
    BOARD_PENDING_LISTED = 40,
    BOARD_NEWEST_LISTED = 2, /* series of finished calls */
    BOARD_PEERS_LISTED = 64,
};

/* The calls numbered `first` to `last` are alike. In a job, a transfer is numbered among those with
 * its peer in its direction, or is 0 if there are too many peers. */
struct board_series {
    uint64_t first, last;
    struct board_call call;
    bool queued; /* the GPU is known not to have started it */
};

/* The digest of a group's collectives up to that one. */
struct board_mark {
    uint64_t number;
    uint32_t digest;
};

struct board_peer {
    int32_t peer;
    uint64_t sends, receives;
};

struct board_group_snapshot {
    char name[BOARD_NAME_SIZE];
    int size;
    /* In a job, these four are about its collectives. */
    uint64_t started, completed;
    struct board_series enqueued; /* the last call; numbered 0 if there was none */
    struct board_series finished[BOARD_NEWEST_LISTED]; /* newest first */
    /* The oldest unfinished calls, and then each that differs from the one before it. */
    struct board_series pending[BOARD_PENDING_LISTED];
    size_t pending_count, finished_count;
    bool in_call; /* the rank's thread has not come back from the library */

    /* Only in a job. */
    uint64_t opened; /* tells apart the groups that have had one slot */
    int rank;
    struct board_device device;
    bool closed, uncounted;
    enum board_calling calling;
    uint64_t transfers, bytes;
    int64_t busy_time; /* for which its kernels have run, as of the last to end */
    struct board_mark marks[BOARD_MARKS]; /* the roundest first */
    struct board_peer peers[BOARD_PEERS_LISTED];
    size_t mark_count, peer_count;
    bool more_peers;
};

/* Over half a megabyte. */
struct board_snapshot {
    char phase[BOARD_PHASE_SIZE];
    uint64_t progress;
    int64_t done, total;
    enum board_activity activity;
    bool connected;
    int64_t setup_time; /* the longest stretch of starting or of connecting that has ended */
    int64_t call_time;  /* for each of the calls that last completed together; 0 if none has */
    uint64_t call_bytes;
    uint64_t traffic; /* 0 if unknown */
    bool retransmitted;
    int64_t since_beat; /* INT64_MAX before the first */
    size_t group_count;
    struct board_group_snapshot groups[BOARD_GROUPS];
};

/* Of one of our own ranks. */
void board_read(const struct board *board, struct board_snapshot *snapshot);
uint64_t board_beats(const struct board *board);

/* The rest is for a job's process. */

struct board_process {
    struct board_identity identity;
    enum board_sight sight;
    bool exited; /* through exit(), with this status */
    int exit_status;
};

/* A finished call, or where the plug-in sees no kernels, one that was launched. */
struct board_timed_call {
    uint64_t number;
    struct board_call call;
    int64_t start, duration; /* on a clock of the rank's own; 0 if it has not finished */
    int64_t delay;           /* from its launch to its start */
    int64_t noticed_at;      /* its start, on CLOCK_MONOTONIC, and a little late */
    bool replayed;
    bool ends_early; /* so its duration may leave out its wait for the others */
};

/* Maps another's board, to be read only. NULL and errno unless it is of this layout, and sealed so
 * that it cannot be cut short under the reader. `fd` may be closed afterwards. */
const struct board *board_inspect(int fd);
struct board_process board_read_process(const struct board *board);
/* False if the slot, which is below BOARD_GROUPS, has no group with a name. */
bool board_read_communicator(const struct board *board, int slot,
                             struct board_group_snapshot *snapshot);
/* Changes whenever anything happens in that slot. It is cheap. */
uint64_t board_communicator_progress(const struct board *board, int slot);
/* The calls that the slot still has records of, oldest first, from the one after `*place` up to the
 * first that is unfinished. Moves `*place`, which starts as 0, past them, and returns how many.
 * With `unfinished_too` it goes on to the end. */
size_t board_read_calls(const struct board *board, int slot, uint64_t *place, bool unfinished_too,
                        struct board_timed_call calls[BOARD_RECORDS]);
