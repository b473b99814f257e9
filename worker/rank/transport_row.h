/* What carried a task's data and, if that was sockets, what else could have. */
#pragma once

#include "proto/util/json.h"
#include "worker/backend/backend.h"

/* Call it once NCCL has started, and so has copied its files' settings into the environment. */
NEVER_NULL cJSON *transport_row_create(const struct transport_info *used);
