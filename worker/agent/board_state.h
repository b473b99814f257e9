/* The part of a rank's state that comes from its board. */
#pragma once

#include "proto/board/reader.h"
#include "proto/model/rank_state.h"

/* `state` must have no phase and no groups yet. */
void board_state_fill(const struct board *board, struct rank_state *state);

/* Whatever the snapshot's numbers are, the state's are in range. */
struct group_state board_state_group(const struct board_group_snapshot *from);
struct call board_state_call(uint64_t number, const struct board_call *call);
