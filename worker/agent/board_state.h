/* The part of a rank state (docs/protocol.md) that comes from the rank's board. */
#pragma once

#include "proto/board/board.h"
#include "proto/util/json.h"

void board_state_describe(const struct board *board, cJSON *state);
