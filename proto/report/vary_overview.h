/* A `vary` step's figures, set side by side. */
#pragma once

#include "proto/model/result.h"
#include "proto/plan/probes/vary.h"
#include "proto/plan/variations.h"
#include "proto/report/grid.h"

/* All figures are borrowed, and any may be NULL. */
struct vary_column {
    const cJSON *setting, *sizes[VARY_MOST_SIZES];
    size_t size_count;
    char heading[16]; /* "default", "#3" */
};

struct vary_overview {
    const cJSON *outcome;
    struct vary_column columns[MOST_COMBINATIONS + 1]; /* by number; the first is the default */
    size_t count;
    struct strings conf, notes;
    struct strings failures; /* "#3 hung: no progress for 10 s" */
};

extern const char vary_legend[];

/* NULL unless the step has compared settings. */
struct vary_overview *vary_overview_create(const struct step_result *step);
void vary_overview_destroy(struct vary_overview *overview);

/* "Winner: NCCL_ALGO=Ring", "No winner" */
void vary_overview_headline(struct buf *out, const struct vary_overview *overview);
void vary_overview_settings(struct grid *grid, const struct vary_overview *overview);
/* The bus bandwidth by size of the default, and of up to `most` settings from number `*next` on,
 * which it advances. False if none is left. The grid borrows from the overview. */
bool vary_overview_sizes(struct grid *grid, const struct vary_overview *overview, size_t *next,
                         size_t most);
