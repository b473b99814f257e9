/* Learns from the lines of NCCL's INFO log what carries the data: no call of its API tells. */
#pragma once

#include "proto/util/text.h"
#include "worker/backend/backend.h"

/* Zeroed is empty. */
struct transports {
    struct strings devices; /* "IB/0=mlx5_0:1" */
    struct transport_info used;
};

void transports_read_line(struct transports *transports, const char *line);
void transports_free(struct transports *transports);
