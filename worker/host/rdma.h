/* The host's InfiniBand and RoCE ports, from sysfs. */
#pragma once

#include "proto/util/json.h"

/* Adds "rdma_ports", how many there are. Unless NCCL's `settings` turn RDMA off, also adds, of the
 * ports that they select: "rdma_up" (how many), "rdma_rates" ("8 x 400 Gb/s"), "rdma_total" (their
 * sum) and "rdma_down" (the others' names and states). */
void rdma_describe(const cJSON *settings, cJSON *row);
/* How many ports are up, whatever the settings. */
int rdma_count_up(void);
