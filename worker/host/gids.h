/* The addresses of RoCE ports: each port has a table of GIDs, of which NCCL uses one entry. */
#pragma once

#include "proto/util/json.h"
#include "worker/host/rdma.h"

/* `ports` are those that NCCL may use, fastest first, and `index` is NCCL_IB_GID_INDEX or negative.
 * Where some are RoCE ports, adds "gid_empty" (those whose entry is empty), "gid_kind" (of the
 * fastest ports' entries, as "RoCE v2 with IPv4", or "empty") and "gid_best" (the index that NCCL
 * would choose by itself on the first of them). Without an index, "gid_empty" has only the fastest
 * ports, and the kind is "empty" only if no port at all has an entry. */
void gids_describe(const struct rdma_ports *ports, int index, cJSON *row);
