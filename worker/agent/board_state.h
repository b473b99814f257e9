/* The part of a rank's state that comes from its board. */
#pragma once

#include "proto/board/board.h"
#include "proto/model/rank_state.h"

/* `state` must have no phase and no groups yet. */
void board_state_fill(const struct board *board, struct rank_state *state);
