/* Plans: lists of steps, checked against the probe catalog. */
#pragma once

#include "proto/plan/catalog.h"

#define PLAN_UNNAMED "unnamed"

/* In place of a timeout: each wait follows from what it should take. */
#define PLAN_AUTO_TIMEOUT "auto"

enum {
    PLAN_DEFAULT_TIMEOUT_S = 60 /* where nothing tells how long that is */
};

struct step {
    char *name;
    const struct probe_spec *probe;
    cJSON *params;     /* checked, in base units, with defaults filled in */
    cJSON *env;        /* an object of strings, all on the allow-list */
    bool clean_env;    /* drop the worker's own NCCL tuning first */
    bool prefix_files; /* its CSV files bear its name, and leave the plain names to another step */
    int64_t timeout;   /* the step's own, else the plan's; 0 for PLAN_AUTO_TIMEOUT */
    const cJSON *plan_env; /* borrowed from its plan */
};

struct plan {
    char *name;
    char *description;
    int64_t timeout;
    /* For every step, as from --env. It stands in for the workers' own environment, so it gives way
     * to a step's `env` and to a diagnosis, and excuses nothing that they would. */
    cJSON *env;
    struct step *steps;
    size_t step_count;
};

/* What the command line changes in a plan before it is checked. */
struct plan_overrides {
    char *const *assignments; /* "STEP.PARAM=VALUE" or "STEP.env.NAME=VALUE" */
    size_t assignment_count;
    int64_t timeout; /* for every step; 0 keeps the plan's */
};

/* Appends the plan as it is written, unchecked. `name` is as for plan_load. */
int plan_find_text(const char *name, struct buf *text, struct error *err);
/* `name` is a file, a built-in plan or a probe. `overrides` may be NULL. */
struct plan *plan_load(const char *name, const struct plan_overrides *overrides, struct error *err);
/* From the text of a plan file. An error names its line. */
struct plan *plan_parse(const char *text, struct error *err);
struct plan *plan_from_json(const cJSON *source, struct error *err);
/* The same, and on failure points `*culprit` at the part of `source` that is at fault. */
struct plan *plan_read(const cJSON *source, const cJSON **culprit, struct error *err);
/* Takes `plan` over, and gives the changed one. */
struct plan *plan_override(struct plan *plan, const struct plan_overrides *overrides,
                           struct error *err);
/* Spells out every value, so that plan_from_json gives the same plan. */
cJSON *plan_to_json(const struct plan *plan);
void plan_destroy(struct plan *plan);

/* Its timeout, or the default for a wait that is not derived. */
int64_t step_flat_timeout(const struct step *step);

/* The plan's env with `own`, which may be NULL, laid over it. The caller deletes it. */
cJSON *step_whole_env(const struct step *step, const cJSON *own);

/* Checks the parameters in `given` (which may be NULL) and fills in the rest. */
cJSON *plan_resolve_params(const struct probe_spec *probe, const cJSON *given, struct error *err);

struct builtin_plan {
    const char *name; /* NULL ends the table */
    const char *text;
};

extern const struct builtin_plan builtin_plans[];
