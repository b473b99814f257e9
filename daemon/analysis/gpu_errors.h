/* Keeps what the driver and the kernel's log say of each GPU in a run. */
#pragma once

#include "proto/model/findings.h"
#include "proto/model/xid.h"
#include "proto/util/map.h"

struct gpu_record {
    struct gpu_state state; /* the worst that any worker has seen, but the latest of its links */
    int most_nvlinks_up;
    bool was_in_fabric;
    struct xid *xids;
    size_t xid_count;
    struct gpu_load throttled; /* the latest load with a fault, or zeroed */
    char *throttled_step;
};

struct gpu_host {
    int host; /* its part */
    struct gpu_record *gpus;
    size_t count;
    bool unwatched; /* its monitor has died, or hangs in the driver */
};

/* Zeroed is empty, once it has its cluster. */
struct gpu_errors {
    const struct cluster *cluster; /* borrowed */
    struct map hosts;              /* by index of part */
    bool changed;                  /* since it was last judged, loads aside */
    bool settled;                  /* a step is over, so a GPU without a state will get none */
};

/* Whether a table is one of those that it takes. */
bool gpu_errors_takes(const char *table);
/* A row of such a table, about any GPU of that rank's host. */
void gpu_errors_add(struct gpu_errors *errors, const char *step, int rank, const char *table,
                    const cJSON *row);

cJSON *gpu_errors_to_json(const struct gpu_errors *errors);
void gpu_errors_from_json(struct gpu_errors *errors, const cJSON *array);
void gpu_errors_free(struct gpu_errors *errors);
