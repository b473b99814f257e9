/* An accepted run, cut down to what later runs are held against. It travels in `submit`. */
#pragma once

#include "proto/model/class_speed.h"
#include "proto/model/result.h"
#include "proto/plan/likeness.h"
#include "proto/util/map.h"

/* The speeds of one step's parts. Those that the run itself found faulty are left out, and a drill
 * has none. */
struct baseline_step {
    const char *run;    /* borrowed from the baseline */
    struct map classes; /* by test and build; private */
    struct map gpus;    /* by test, model and host; private */
};

struct baseline {
    /* Only its id, backend, size, tested hosts, their specs and the plan, and of each step the
     * name, probe, state, verdict, env and the figures that are compared. A step that was cut short
     * has none. */
    struct result result;
    struct baseline_step *steps; /* one for each of the result's */
};

/* From the result of any release. Fails, saying why, for one that cannot be a baseline. */
struct baseline *baseline_create(const struct result *accepted, struct error *err);
/* Takes any JSON at all, such as the trimmed result that an earlier release stored with a run. */
struct baseline *baseline_from_json(const cJSON *json);
cJSON *baseline_to_json(const struct baseline *baseline);
void baseline_destroy(struct baseline *baseline);

/* A step that is like this one and has speeds by part, or NULL. Its name decides between several.
 * `baseline` may be NULL. */
const struct baseline_step *baseline_find_step(const struct baseline *baseline, const char *name,
                                               const struct step_terms *terms);
/* The class of that test and build: with this setup if there is one, and otherwise the largest.
 * NULL if there is none, or no `step`. */
const struct class_speed *baseline_find_class(const struct baseline_step *step, const char *test,
                                              const char *build, const char *setup);
/* What a GPU of this model reached by itself in the rank's slot, or 0. */
double baseline_gpu_speed(const struct baseline_step *step, const char *test, const char *model,
                          const struct cluster_rank *rank);
