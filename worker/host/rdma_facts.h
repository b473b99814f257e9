/* What preflight says of the RDMA ports. */
#pragma once

#include "proto/util/json.h"
#include "worker/host/rdma.h"

/* Adds "rdma_ports", how many there are. Unless NCCL's `settings` turn RDMA off, also adds
 * "peer_memory" and, of the ports that they select: "rdma_selected" ("mlx5_0:1,mlx5_1:1"),
 * "rdma_up" (how many), "rdma_rates" ("8 x 400 Gb/s"), "rdma_total" (their sum), "rdma_down" (the
 * others' names and states), "rdma_openable" (how many of those that are up can be opened,
 * where there is a /dev/infiniband), and what gids_describe does. */
void rdma_describe(const struct rdma_ports *ports, const cJSON *settings, cJSON *row);
/* Adds the columns of table preflight_ports that do not name the host. */
void rdma_describe_port(const struct rdma_port *port, cJSON *row);
