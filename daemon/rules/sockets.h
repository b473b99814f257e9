/* NCCL falls back from RDMA to sockets without a word, at a fraction of the speed. */
#pragma once

#include "daemon/rules/rule.h"

/* `row` has the "transport" that the rank used, and "rdma_up", the ports that its host has up. */
bool sockets_are_unexpected(const struct rule_context *context, int rank, const cJSON *row);
/* Nothing if `ranks` is empty. */
void sockets_report(const struct ranks *ranks, struct findings *findings);
