/* One run's figures against another's. compare_findings.h draws the conclusions. */
#pragma once

#include "proto/report/compare_settings.h"

enum {
    ERRORS_OF_NOISE = 3
};

/* One figure in both runs. */
struct change {
    char *label;         /* "all_reduce float 1 MiB" */
    const cJSON *figure; /* the later run's */
    const char *unit;    /* borrowed; NULL for none */
    double before, after;
    double slowdown; /* how many times as long the later run takes */
    /* As fractions, and NaN if neither run measured any: of the change, and of the change in one of
     * the measurements that the figure stands for. */
    double spread, single_spread;
    double error; /* the standard error of the slowdown's logarithm */
};

/* From the best. */
enum series_outcome {
    SERIES_NO_SLOWER,
    SERIES_NOISY,        /* a loss that matters could hide */
    SERIES_SEEMS_SLOWER, /* by that much, yet within the noise */
    SERIES_SLOWER,
};

/* Ends with NULL. */
extern const char *const series_outcome_names[];

/* One column of one step's table. */
struct series {
    const char *step; /* the later one's name */
    const struct step_pair *steps;
    const struct table_spec *table;
    const struct column_spec *column;
    struct change *changes;
    size_t count;
    enum series_outcome outcome;
    double sensitivity; /* the smallest loss of speed that it would have seen */
    bool stands_in;     /* it times threads in place of GPUs, which are never steady */
};

/* Borrows from both results. */
struct comparison {
    struct compared_run before, after;
    bool on_gpus;
    struct step_matching steps;
    struct setting_changes settings;
    struct series *series;
    size_t count;
    size_t figures, earlier_figures; /* compared, and how many the later run could have had */
};

/* Fails, saying why, for runs that cannot have a figure in common. Others may have none, too. */
int compare_results(const struct result *baseline, const struct result *result,
                    struct comparison *comparison, struct error *err);
void comparison_free(struct comparison *comparison);

/* The standard error that goes with a spread. */
double compare_error_of(double spread);
/* A smaller relative change means nothing. */
double change_noise(const struct change *change);
bool change_is_slower(const struct change *change);
bool change_is_faster(const struct change *change);
