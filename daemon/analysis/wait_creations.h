/* The waits of ranks that are creating a communicator. */
#pragma once

#include "daemon/analysis/wait_edges.h"

void wait_creations_follow(struct graph_builder *builder);
