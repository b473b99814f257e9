/* Whether two steps test the same thing. The catalog gives each parameter its role. */
#pragma once

#include "proto/plan/catalog.h"

/* A step as it ran, of this release or an earlier one. All is borrowed, and may be NULL. */
struct step_terms {
    const struct probe_spec *probe;
    const cJSON *params; /* its entry in the plan, where what is missing has its default */
    const cJSON *env;    /* what the plan, --env or a workaround set for its ranks */
};

/* Whether speeds may depend on any variable of `env`, which may be NULL. They depend on all but
 * those for logging, and those that only say which worker it is. */
bool env_affects_speed(const cJSON *env);
/* Appends " NAME=VALUE" for each such variable, in the order of names. */
void env_describe_tuning(struct buf *out, const cJSON *env);

/* Whether their speeds may be held against each other. If not, adds to `differences`, which may be
 * NULL, a line for each: `split: none, then MOD 2`. */
bool steps_alike(const struct step_terms *earlier, const struct step_terms *later,
                 struct strings *differences);
/* Appends a text that like steps share, and no others. */
void step_signature(struct buf *out, const struct step_terms *terms);
/* Whether `later` would have met any fault that `earlier` could: like it, and no less thorough. */
bool step_covers(const struct step_terms *later, const struct step_terms *earlier);
