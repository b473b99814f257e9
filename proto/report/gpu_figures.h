/* The figures of the probes that test each GPU by itself, read and sorted for showing. */
#pragma once

#include "proto/model/result.h"
#include "proto/report/grid.h"

/* The most severe first. */
enum gpu_standing {
    STANDING_WRONG,
    STANDING_SLOW,
    STANDING_UNTESTED,
    STANDING_UNJUDGED,
    STANDING_OK,
    STANDING_COUNT,
};

/* As a figure's `state` has them. Ends with NULL. */
extern const char *const gpu_standing_names[];

/* One GPU in one test. It borrows from the step. */
struct gpu_figure {
    const cJSON *json;
    const char *host;
    int rank;
    enum gpu_standing standing;
    double relative; /* to its peers' median; NaN without peers */
};

/* The GPUs of one model in one test, in order of host and rank. */
struct peer_group {
    const char *test, *model;
    const cJSON *summary; /* NULL if the step has none for them */
    struct gpu_figure *at;
    size_t count;
};

struct peer_groups {
    struct peer_group **at;
    size_t count;
};

struct gpu_figure gpu_figure_from_json(const cJSON *json);
bool gpu_figure_is_faulty(const struct gpu_figure *figure);
/* For qsort: wrong, slow and untested ones come first, and otherwise the slowest. */
int gpu_figure_compare_concern(const void *left, const void *right);
/* "gpu03 rank 17" */
void gpu_figure_name(struct buf *out, const struct gpu_figure *figure);

/* Empty for a step of any other probe. */
struct peer_groups peer_groups_of(const struct step_result *step);
void peer_groups_free(struct peer_groups *groups);

bool gpu_figures_is_summary(const struct table_spec *table);
/* Adds each model that has a summary in any step. */
void gpu_figures_list_models(const struct result *result, struct strings *models);
/* Fills an empty grid with one model's summaries from all steps. */
void gpu_figures_summarise(struct grid *grid, const struct result *result, const char *model);
