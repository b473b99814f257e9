/* Every GPU beside its peers, test by test. A few GPUs get a row each, with a bar against their
 * peers' median. Many get a map, and rows only for those that stand out. */
#include <math.h>
#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/report/html.h"

enum {
    MOST_GROUPS = 16,
    MOST_ROWS = 16,
    FEWEST_LISTED = 3,
    BAR_WIDTH = 150,
    PEERS_AT = 125, /* where on it the peers' median is */
    BAR_HEIGHT = 16,
};

static const struct grid_column columns[] = {
    {"host"},  {"rank", NULL, true},   {"speed", NULL, true}, {"of peers", NULL, true},
    {"state"}, {"clock", "MHz", true}, {"power", "W", true},  {"temperature", "C", true},
    {"PCIe"},  {"throttling"},
};

enum {
    BAR_AFTER = 1 /* the column, which is never empty */
};

static void add_value(struct grid *grid, const struct gpu_figure *gpu, const char *name)
{
    struct buf text = {0};
    grid_format_value(&text, json_get(gpu->json, name), NULL);
    grid_take(grid, &text);
}

/* The mean of a few samples has no meaningful decimals. */
static void add_reading(struct grid *grid, const struct gpu_figure *gpu, const char *name)
{
    struct buf text = {0};
    double reading = json_number(gpu->json, name, NAN);
    if (!isnan(reading))
        grid_format_number(&text, round(reading));
    grid_take(grid, &text);
}

static void add_row(struct grid *grid, const struct gpu_figure *gpu)
{
    grid_add(grid, *gpu->host ? gpu->host : "?");
    grid_add_count(grid, gpu->rank);
    add_value(grid, gpu, "speed");
    if (isnan(gpu->relative))
        grid_add(grid, "");
    else
        strings_addf(&grid->cells, "%.0f%%", 100 * gpu->relative);
    grid_add(grid, gpu_standing_names[gpu->standing]);
    add_reading(grid, gpu, "sm_clock");
    add_reading(grid, gpu, "power");
    add_reading(grid, gpu, "temperature");
    add_value(grid, gpu, "pcie");
    add_value(grid, gpu, "throttling");
}

static void draw_bar(struct buf *out, const struct gpu_figure *gpu)
{
    buf_puts(out, "<td>");
    if (!isnan(gpu->relative))
        buf_printf(out,
                   "<svg width=%d height=%d><rect class=%s y=2 width=%.1f height=%d></rect>"
                   "<path class=border d='M%d 0v%d'></path></svg>",
                   BAR_WIDTH, BAR_HEIGHT, html_gpu_paints[html_gpu_paint(gpu)],
                   fmin(gpu->relative * PEERS_AT, BAR_WIDTH), BAR_HEIGHT - 4, PEERS_AT, BAR_HEIGHT);
    buf_puts(out, "</td>");
}

static void draw_row(struct buf *out, const struct grid *grid, size_t row,
                     const struct gpu_figure *gpu)
{
    buf_puts(out, "<tr>");
    for (size_t i = 0; i < grid->column_count; i++) {
        html_cell(out, grid, row, i);
        if (i == BAR_AFTER)
            draw_bar(out, gpu);
    }
    buf_puts(out, "</tr>\n");
}

static void draw_headings(struct buf *out, const struct grid *grid)
{
    buf_puts(out, "<tr>");
    for (size_t i = 0; i < grid->column_count; i++) {
        html_heading(out, &grid->columns[i]);
        if (i == BAR_AFTER)
            buf_puts(out, "<th></th>");
    }
    buf_puts(out, "</tr>\n");
}

static void add_tally(struct buf *detail, const struct peer_group *group)
{
    size_t tally[STANDING_COUNT] = {0};
    for (size_t i = 0; i < group->count; i++)
        tally[group->at[i].standing]++;
    const char *separator = "";
    for (size_t standing = 0; standing < STANDING_COUNT; standing++) {
        if (tally[standing] == 0)
            continue;
        buf_printf(detail, "%s%zu %s", separator, tally[standing], gpu_standing_names[standing]);
        separator = ", ";
    }
}

/* "bf16  H100: 1 slow, 7 ok; median 660 TFLOP/s, 67% of the hardware's peak" */
static void draw_caption(struct buf *out, const struct peer_group *group)
{
    struct buf detail = {0};
    buf_printf(&detail, "%s%s", group->model, *group->model ? ": " : "");
    add_tally(&detail, group);
    double median = json_number(group->summary, "speed", 0);
    if (median > 0) {
        buf_puts(&detail, group->count > 1 ? "; median " : "; ");
        grid_format_number(&detail, median);
        buf_printf(&detail, " %s", json_text(group->summary, "unit", ""));
    }
    double of_peak = json_number(group->summary, "of_peak", 0);
    if (of_peak > 0 && of_peak < 1e6)
        buf_printf(&detail, ", %.0f%% of the hardware's peak", 100 * of_peak);
    if (streq(group->test, "all_reduce"))
        buf_puts(&detail, "; each host is under its first rank");
    html_caption(out, group->test, buf_text(&detail));
    buf_free(&detail);
}

/* One table, so that the bars of all its groups line up. */
static void draw_table(struct buf *out, struct peer_group *const *groups, size_t count,
                       bool captioned)
{
    struct grid grid = {0};
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        grid_add_column(&grid, columns[i].name, columns[i].unit, columns[i].numeric);
    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < groups[i]->count; j++)
            add_row(&grid, &groups[i]->at[j]);
    grid_drop_empty_columns(&grid);
    buf_puts(out, "<div class=scroll><table class=gpus>\n");
    draw_headings(out, &grid);
    for (size_t i = 0, row = 0; i < count; i++) {
        if (captioned) {
            buf_printf(out, "<tr><td class=test colspan=%zu>", grid.column_count + 1);
            draw_caption(out, groups[i]);
            buf_puts(out, "</td></tr>\n");
        }
        for (size_t j = 0; j < groups[i]->count; j++)
            draw_row(out, &grid, row++, &groups[i]->at[j]);
    }
    buf_puts(out, "</table></div>\n");
    grid_free(&grid);
}

static void list_outliers(struct buf *out, const struct peer_group *group)
{
    struct peer_group worst = {.at = xcalloc(group->count, sizeof *group->at)}, *listed = &worst;
    memcpy(worst.at, group->at, group->count * sizeof *group->at);
    qsort(worst.at, group->count, sizeof *worst.at, gpu_figure_compare_concern);
    size_t faulty = 0;
    while (faulty < group->count && gpu_figure_is_faulty(&worst.at[faulty]))
        faulty++;
    worst.count = MIN_OF(MAX_OF(faulty, FEWEST_LISTED), MOST_ROWS);
    draw_table(out, &listed, 1, false);
    buf_printf(out, "<p class=note>The worst %zu of %zu", worst.count, group->count);
    if (faulty > worst.count)
        buf_printf(out, "; %zu more are slow or wrong", faulty - worst.count);
    buf_puts(out, ". The run's files have them all.</p>\n");
    free(worst.at);
}

static void draw_figure(struct buf *out, struct peer_group *group)
{
    buf_puts(out, "<figure class=peers><figcaption>");
    draw_caption(out, group);
    buf_puts(out, "</figcaption>\n");
    if (group->count > MOST_ROWS) {
        html_gpu_map(out, group);
        list_outliers(out, group);
    } else {
        draw_table(out, &group, 1, false);
    }
    buf_puts(out, "</figure>\n");
}

void html_gpus(struct buf *out, const struct peer_groups *groups)
{
    size_t count = MIN_OF(groups->count, MOST_GROUPS);
    bool few = true, compared = false;
    for (size_t i = 0; i < count; i++) {
        few &= groups->at[i]->count <= MOST_ROWS;
        for (size_t j = 0; j < groups->at[i]->count; j++)
            compared |= !isnan(groups->at[i]->at[j].relative);
    }
    if (few && count > 0)
        draw_table(out, groups->at, count, true);
    for (size_t i = 0; !few && i < count; i++)
        draw_figure(out, groups->at[i]);
    if (compared || !few)
        html_gpu_legend(out);
    if (groups->count > count)
        buf_printf(out, "<p class=note>And %zu more tests or models, in the run's files.</p>\n",
                   groups->count - count);
}
