/* What a rank publishes in memory shared with its agent, so that a hang can be explained without
 * the hung process's help. Writers never block, and all of them take a NULL board. */
#pragma once

#include "proto/util/json.h"
#include "worker/backend/backend.h"

struct board;
struct board_group;

/* What the rank is doing, such as "creating the communicator of group 2". Counts as progress. */
void board_phase(struct board *board, const char *format, ...) PRINTF_LIKE(2);
/* How far the probe has come, in units of its choice. Counts as progress. */
void board_progress(struct board *board, int64_t done, int64_t total);

/* `name` must mean the same group on every member, and no other within the task. NULL when the
 * board is full, which the other calls accept. */
struct board_group *board_open_group(struct board *board, const char *name, int size);
void board_close_group(struct board_group *group);
/* Calls are numbered from 1. Publish before anything that can block, communicator creation too. */
void board_enqueued(struct board_group *group, uint64_t number, const struct collective *call);
/* The library has handed the thread back from the last call, which may still be running. */
void board_returned(struct board_group *group);
/* Every call up to `number` has finished. Counts as progress. Safe from the watchdog's thread. */
void board_completed(struct board_group *group, uint64_t number);

/* The rank's heartbeat thread calls this. It shows that the process runs, not that it advances. */
void board_beat(struct board *board);

/* The agent's side. None of it blocks, or trusts the rank, which may stop at any instruction. */

/* `*fd` (close-on-exec) is the caller's, to hand to the rank for board_attach. */
struct board *board_create(int *fd, struct error *err);
struct board *board_attach(int fd, struct error *err);
void board_detach(struct board *board);
/* Forgets the last task's phase and groups. Only while the rank is between tasks. */
void board_reset(struct board *board);
uint64_t board_beats(const struct board *board);
/* Adds "phase", "progress", "done", "total" and "groups" to a rank state (docs/protocol.md). */
void board_describe(const struct board *board, cJSON *state);
