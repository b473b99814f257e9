/* One run's figures against another's. */
#pragma once

#include "proto/plan/catalog.h"

/* One figure in both runs. */
struct change {
    char *label; /* "all_reduce float 1 MiB" */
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

/* A copy of only what a comparison reads: the rest of a result can be many megabytes. */
cJSON *compare_make_baseline(const cJSON *result);

/* Fails, saying why, if the two result documents have no figure that can be compared. */
int compare_results(const cJSON *baseline, const cJSON *result, struct comparison *comparison,
                    struct error *err);
void comparison_free(struct comparison *comparison);
bool change_is_slower(const struct change *change);
bool change_is_faster(const struct change *change);

/* Appends a "regression" finding wherever `result` is slower than `baseline` beyond the noise, and
 * returns how many figures could be compared. Both are result documents. */
size_t compare_find_regressions(const cJSON *baseline, const cJSON *result, cJSON *findings);
