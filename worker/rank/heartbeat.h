/* A thread that shows on the board that the process runs and, while the rank gets nowhere, whether
 * data still arrives. It lasts as long as the process. */
#pragma once

#include "proto/board/board.h"
#include "proto/util/error.h"

int heartbeat_start(struct board *board, struct error *err);
