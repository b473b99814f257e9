/* What a process publishes in memory shared with its agent, so that a hang can be explained without
 * the hung process's help. Our own ranks write it through this header, the plug-in in a job's
 * processes through profile.h, and agents read it through reader.h.
 *
 * Writers never block, and all of them take a NULL board. It needs only libc and never aborts, so
 * that it can live in any process. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As /proc shows a board among the files of a process, after "/memfd:". */
#define BOARD_FILE_NAME "pgstore-board"

struct board;
struct board_group;

enum {
    BOARD_GROUPS = 128,
    BOARD_RECORDS = 2048, /* of calls, for each group */
    BOARD_NAME_SIZE = 64,
    BOARD_PHASE_SIZE = 160,
};

/* What kind of thing the rank is doing, which decides how long it may take. */
enum board_activity {
    BOARD_STARTING,
    BOARD_CONNECTING,
    BOARD_WAITING, /* for its peers, through the store */
    BOARD_WORKING,
};

struct board_call {
    uint32_t op, type; /* enum collective_op; enum data_type, or anything above if unknown */
    uint64_t count;
    int32_t peer; /* of a send or a receive; the root of a collective that has one; or else 0 */
};

/* `*fd` (close-on-exec) is the caller's, to hand to the other side. Its size is sealed. Both fail
 * with NULL and errno. */
struct board *board_create(int *fd);
struct board *board_attach(int fd);
void board_detach(const struct board *board);
/* For the agent, while the rank is between tasks. Forgets the last task, and has the rank starting
 * the next `since` a time on CLOCK_MONOTONIC. */
void board_reset(struct board *board, int64_t since);

/* What the rank is doing, such as "creating the communicator of group 2". Counts as progress. */
void board_phase(struct board *board, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* How far the probe has come, in units of its choice. Counts as progress. */
void board_progress(struct board *board, int64_t done, int64_t total);
/* Progress that neither those two nor a completed call would show. */
void board_advance(struct board *board);

/* Returns the activity before it. A change counts as progress. */
enum board_activity board_set_activity(struct board *board, enum board_activity activity);
/* Turns connecting into working. Cheap enough for every call. */
void board_end_connecting(struct board *board);
/* Turns working into waiting, and back. A wait while starting or connecting is part of that. */
void board_set_waiting(struct board *board, bool waiting);
/* The process has created a communicator. It outlasts board_reset. */
void board_set_connected(struct board *board);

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
/* The same for calls that moved data, which it times. `bytes` is the size of call `number`. */
void board_completed_calls(struct board_group *group, uint64_t number, uint64_t bytes);

/* The rank's heartbeat thread calls this. It shows that the process runs, not that it advances. */
void board_beat(struct board *board);
uint64_t board_progress_count(const struct board *board);
/* The bytes that the process has received from the network, and whether anything that it sent went
 * unanswered. Safe from any thread. */
void board_set_traffic(struct board *board, uint64_t bytes, bool retransmitted);
