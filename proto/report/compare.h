/* One run's figures against another's. */
#pragma once

#include "proto/model/result.h"
#include "proto/plan/catalog.h"

/* One figure in both runs. */
struct change {
    char *label;      /* "all_reduce float 1 MiB" */
    const char *unit; /* borrowed; NULL for none */
    double before, after;
    double slowdown; /* how many times as long the later run takes */
    double spread;   /* measured within the runs, as a fraction; NaN if neither did */
    double noise;    /* a smaller relative change means nothing */
};

/* One column of one step's table. `step` is borrowed from the result. */
struct series {
    const char *step;
    const struct table_spec *table;
    const struct column_spec *column;
    struct change *changes;
    size_t count;
};

struct comparison {
    struct series *series;
    size_t count;
    size_t figures;
    double typical_noise;
};

/* Refuses a watched job, which is no baseline and has none. */
int compare_check_run(const struct result *result, struct error *err);
/* Fails, saying why, if the two results have no figure that can be compared. */
int compare_results(const struct result *baseline, const struct result *result,
                    struct comparison *comparison, struct error *err);
void comparison_free(struct comparison *comparison);
bool change_is_slower(const struct change *change);
bool change_is_faster(const struct change *change);

/* Adds a `regression` wherever the later run is slower beyond the noise. */
void compare_add_regressions(const struct comparison *comparison, const char *baseline_run,
                             struct findings *findings);
/* Withdraws the findings that a step had nothing to hold its speed against, where the baseline
 * would have shown half the speed. */
void compare_settle_unjudged(const struct comparison *comparison, struct findings *findings);
