/* The environment of a rank process: the worker's own, adjusted for the task. */
#pragma once

#include "proto/util/json.h"
#include "proto/util/text.h"

struct env_request {
    const cJSON *variables; /* the task's; may be NULL */
    bool clean;             /* without the worker's own NCCL tuning */
    bool share_gpu;         /* NCCL keeps to loopback sockets, unless told otherwise */
    const char *host_id;    /* makes NCCL take the rank for a host of its own; may be NULL */
};

/* Fills `out` with NAME=VALUE. Fails if the task sets a variable that plans may not. */
int environment_build(const struct env_request *request, struct strings *out, struct error *err);
bool environment_equal(const struct strings *a, const struct strings *b);
