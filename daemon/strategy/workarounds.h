/* The settings that are worth trying on a cluster that hangs. */
#pragma once

#include "proto/util/json.h"

/* A feature that one variable turns off. */
struct workaround {
    const char *variable, *value;
    const char *feature;
    const char *advice;
    bool gives_up_rdma;
};

enum {
    WORKAROUND_COUNT = 7
};

extern const struct workaround workarounds[WORKAROUND_COUNT];

/* Those that `env` does not have yet, as an object of variables, which the caller deletes. Where
 * `others_work`, giving up RDMA is left out: it would only hide a broken port. */
cJSON *workarounds_untried(const cJSON *env, bool others_work);
/* Appends "NCCL_A=1 NCCL_B=0". */
void workarounds_format(struct buf *out, const cJSON *settings);
