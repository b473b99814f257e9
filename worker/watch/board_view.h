/* One process's board, followed over time, as the ranks of a report. The board may hold any bytes,
 * and they may change at any moment. It does no I/O. */
#pragma once

#include "worker/watch/hidden_waits.h"

enum {
    MAX_PROCESS_RANKS = 32,
    MAX_TRACE_IN_REPORT = 512, /* calls of one communicator, unless they are recalled */
};

struct board_view;

/* Takes the mapping over. */
NEVER_NULL struct board_view *board_view_create(const struct board *board, int64_t now);
void board_view_destroy(struct board_view *view);
struct board_process board_view_process(const struct board_view *view);

/* Call it ten times a second, and just before board_view_fill. */
void board_view_poll(struct board_view *view, int64_t now);
/* At least 1. A rank keeps its index. */
size_t board_view_rank_count(const struct board_view *view);
int64_t board_view_moved_at(const struct board_view *view, size_t index);

/* An order is the first of these, and then any number of the other. */
void board_view_clear_order(struct board_view *view);
void board_view_order(struct board_view *view, size_t index, const char *communicator, bool recall);

/* Adds the device and the communicators, and their groups if `rank` has a state. What covers the
 * time since the last report starts anew. Pass `early` to hidden_waits_reveal before the next poll.
 */
void board_view_fill(struct board_view *view, size_t index, struct watched_rank *rank,
                     struct early_call_lists *early, int64_t now);
