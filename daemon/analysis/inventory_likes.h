/* Chooses what in the baseline a host is held against, and holds it against that. */
#pragma once

#include "daemon/analysis/inventory_faults.h"

/* A host of each way in which the baseline's are built, the commonest first. */
struct like_builds {
    struct like_build *at; /* for the caller to free */
    size_t count;
};

struct like_builds like_builds_list(const struct host_specs *baseline);
/* Given `host`, `now` and `loaded_widths`, fills in the rest. `before` stays NULL if the baseline
 * has neither the host nor its like. */
void inventory_faults_find(struct inventory_faults *faults, const struct host_specs *baseline,
                           const struct like_builds *builds);
