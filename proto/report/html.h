/* The pieces of the page. Nothing from a result reaches it except through html_text. */
#pragma once

#include "proto/model/result.h"
#include "proto/report/excerpts.h"
#include "proto/report/gpu_figures.h"
#include "proto/report/grid.h"
#include "proto/report/switch_layout.h"

/* Safe between tags and in a quoted attribute. */
void html_text(struct buf *out, const char *text);
/* The same, and empties `text`. */
void html_take(struct buf *out, struct buf *text);
/* Everything up to the body. A browser loads it again every `refresh_seconds`, unless that is 0. */
void html_begin_page(struct buf *out, const char *title, int refresh_seconds);
/* The links between the pages that a daemon serves. */
void html_navigation(struct buf *out);
void html_badge(struct buf *out, const char *word);
/* An entry of a <dl>, or nothing if `text` is empty. */
void html_term(struct buf *out, const char *name, const char *text);
/* A title, with its detail in small print. */
void html_caption(struct buf *out, const char *title, const char *detail);
/* A paragraph of small print, or nothing for NULL. Frees the sentence. */
void html_note(struct buf *out, char *sentence);
/* The style sheet's class for a verdict, severity or state; "" for any other word. */
const char *html_class_of(const char *word);
void html_heading(struct buf *out, const struct grid_column *column);
void html_cell(struct buf *out, const struct grid *grid, size_t row, size_t column);
void html_grid(struct buf *out, const struct grid *grid);
/* The N of the style sheet's classes hN and onN, from 0 for a speed that is as it should be. */
size_t html_shade(double speed, double median);
/* The cell of a matrix where a part meets itself. */
void html_diagonal_cell(struct buf *out, double corner, double size);
void html_shade_legend(struct buf *out);
/* The classes of a GPU's cell or bar, which begin with the shades, and end with NULL. */
extern const char *const html_gpu_paints[];
size_t html_gpu_paint(const struct gpu_figure *gpu);
void html_gpu_legend(struct buf *out);
/* What a pointer over the GPU's cell shows. */
void html_gpu_title(struct buf *out, const struct gpu_figure *gpu);
/* The group must not be empty. */
void html_gpu_map(struct buf *out, const struct peer_group *group);

/* Each appends a figure for the step, or nothing if it has no such measurements. */
void html_size_charts(struct buf *out, const struct step_result *step, const cJSON *params);
void html_heat_map(struct buf *out, const struct step_result *step,
                   const struct switch_layout *layout);
void html_tiers(struct buf *out, const struct step_result *step,
                const struct switch_layout *layout);
void html_gpus(struct buf *out, const struct peer_groups *groups);
void html_peer_matrices(struct buf *out, const struct step_result *step);
void html_burn_charts(struct buf *out, const struct step_result *step,
                      const struct peer_groups *groups);
/* All that there is to show of a step that compares settings; false for any other. */
bool html_vary(struct buf *out, const struct step_result *step);
/* Nothing if nobody is accused. */
void html_accused(struct buf *out, const struct result *result, const struct excerpts *excerpts);
/* For a result that has `watch`. */
void html_waiting(struct buf *out, const struct result *result);
/* `spans` is an array of the rows of the table "trace", or NULL. */
void html_timeline(struct buf *out, const cJSON *spans);
