/* Collectives as messages: rings and chains where NCCL uses them, and direct sends elsewhere. */
#pragma once

#include "worker/backend/cpu/mesh.h"

enum {
    SEGMENT_BYTES = 512 * 1024
};

struct cpu_group {
    struct mesh *mesh;
    int rank, size;
    char *incoming, *outgoing; /* SEGMENT_BYTES each */
};

/* Runs the collectives among `calls` in order, and then all the sends and receives at once. */
int cpu_group_run(const struct cpu_group *group, const struct collective *calls, size_t count,
                  struct error *err);
