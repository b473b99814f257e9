/* How the plug-in writes a job's NCCL calls on a board. All of it is safe from any thread, and
 * takes no lock. Groups and tickets are plain numbers: one that is stale or made up changes
 * nothing. */
#pragma once

#include "proto/board/board.h"

enum {
    BOARD_NO_GROUP = -1,
    BOARD_MARKS = 24,
};

/* How much the plug-in sees of a process. It only ever gets worse. */
enum board_sight {
    BOARD_SEES_KERNELS, /* calls, and when the GPU starts and ends each */
    BOARD_SEES_CALLS,   /* only that they were enqueued */
    BOARD_SEES_NOTHING, /* it has gone quiet */
};

/* What the process says of itself, from its environment. */
struct board_identity {
    char job[BOARD_NAME_SIZE]; /* empty if nothing names it */
    int32_t rank;              /* the launcher's, or -1 */
    int32_t interface;         /* the version of NCCL's profiler interface in use */
    uint8_t wrapped;           /* it reports to a wrapper, and not to the standing worker */
};

/* Zeroed is unknown. */
struct board_device {
    char pci[16], uuid[48];
};

/* What the thread is inside of, between calling NCCL and getting control back. */
enum board_calling {
    BOARD_NOT_CALLING,
    BOARD_CALLING_COLLECTIVE,
    BOARD_CALLING_TRANSFER, /* a send or a receive */
};

/* Before anybody else has the board. Also keeps it from the process's children, and from being
 * written through `fd`. */
void board_introduce(struct board *board, int fd, const struct board_identity *identity);
void board_limit_sight(struct board *board, enum board_sight sight);
void board_exited(struct board *board, int status);

/* Returns the group, or BOARD_NO_GROUP if the board is full. `device` may be NULL. */
int board_open_communicator(struct board *board, const struct board_device *device);
/* Readers skip it until then. Only the first naming counts, and a later one is cheap. `size` is 0
 * if unknown. */
void board_name_communicator(struct board *board, int slot, uint64_t id, int rank, int size);
void board_close_communicator(struct board *board, int slot);
/* Its members' counts of calls cannot be compared, as where graphs replay unseen. */
void board_set_uncounted(struct board *board, int slot);
void board_set_calling(struct board *board, int slot, enum board_calling calling);

/* NCCL has launched a call. Returns its ticket, which is never 0 and is below 2^62; or 0.
 * `replayed` if that was, or may have been, a graph's doing. */
uint64_t board_launched(struct board *board, int slot, const struct board_call *call,
                        bool replayed);
/* NCCL may report the call's end while its kernel still waits for peers. It then has no duration.
 */
void board_ends_early(struct board *board, uint64_t ticket);
/* One of the call's channels has started or ended, at that time on the GPU's clock, or at 0 if NCCL
 * does not say. For a group, one thread at a time. */
void board_channel_started(struct board *board, uint64_t ticket, int64_t gpu_time);
void board_channel_finished(struct board *board, uint64_t ticket, int64_t gpu_time);
