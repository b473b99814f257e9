/* Which steps of two runs, and which of their figures, may be held against each other. */
#pragma once

#include "proto/model/host_specs.h"
#include "proto/plan/catalog.h"

struct compared_run {
    const struct result *result; /* borrowed */
    struct host_specs hosts;
    cJSON *env; /* the variables that it set for all of its steps, which are its settings */
};

/* What a figure's value depends on, besides its step's terms. */
enum figure_reach {
    REACH_GPU,
    REACH_HOST,
    REACH_PAIR,
    REACH_RUN,
    REACH_COUNT,
};

struct step_pair {
    const struct step_result *before, *after;
    const struct probe_spec *probe;
};

/* A step, or some of its figures, that were not compared. */
struct left_out {
    const char *step;                /* borrowed */
    const struct step_result *later; /* NULL if it is only the earlier run's */
    char *why;
};

struct step_matching {
    struct step_pair *pairs;
    size_t pair_count;
    char *obstacles[REACH_COUNT]; /* why figures of that reach cannot be compared, or NULL */
    struct left_out *left_out;
    size_t left_out_count;
};

struct compared_run compared_run_open(const struct result *result);
void compared_run_close(struct compared_run *run);

/* Steps that measure no speed are passed over. */
struct step_matching step_matching_make(const struct compared_run *before,
                                        const struct compared_run *after);
/* Of a step of the later run. */
void step_matching_leave_out(struct step_matching *matching, const struct step_result *step,
                             const char *format, ...) PRINTF_LIKE(3);
void step_matching_free(struct step_matching *matching);

/* `test` is that of a GPU's own figure, and otherwise NULL. */
enum figure_reach figure_reach_of(const struct probe_spec *probe, const char *test);
