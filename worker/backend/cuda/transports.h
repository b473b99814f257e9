/* Learns from the lines of NCCL's INFO log what carries the data: no call of its API tells. */
#pragma once

#include "proto/util/map.h"
#include "proto/util/text.h"
#include "worker/backend/backend.h"

/* Zeroed is empty. */
struct transports {
    struct map ports;   /* as a network lists them: "IB/0" to "mlx5_0:1" */
    struct map devices; /* as they are named later: "IB/2" to "mlx5_0+mlx5_1" */
    bool libfabric_on_tcp;
    struct transport_info used;
};

void transports_read_line(struct transports *transports, const char *line);
void transports_free(struct transports *transports);
