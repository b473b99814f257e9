/* Bandwidth and latency against size, as inline SVG. */
#include <math.h>
#include <stdlib.h>

#include "proto/report/html.h"
#include "proto/report/html_plot.h"
#include "proto/report/overview.h"
#include "proto/util/map.h"

enum {
    MOST_SWEEPS = 4,
    MOST_DOTS = 64,
};

struct chart_line {
    const char *column, *label; /* NULL ends a list */
    enum {
        LINE_MEASURED,
        LINE_PREDICTED, /* one level, drawn dashed from edge to edge */
        LINE_FLOOR,     /* likewise, and `column` is a parameter of the step */
    } kind;
};

struct chart {
    const char *title, *unit;
    bool logarithmic; /* in microseconds */
    const struct chart_line *lines;
};

/* Of a power of ten of microseconds. */
static void label_time(struct buf *out, double power)
{
    if (power >= 6)
        buf_printf(out, "%g s", pow(10, power - 6));
    else if (power >= 3)
        buf_printf(out, "%g ms", pow(10, power - 3));
    else
        buf_printf(out, "%g us", pow(10, power));
}

static const struct chart charts[] = {
    {"Bus bandwidth", "GB/s", false,
     (const struct chart_line[]){{"busbw", "out of place"},
                                 {"in_place_busbw", "in place"},
                                 {"predicted_busbw", "predicted ring", LINE_PREDICTED},
                                 {"min_busbw", "floor for the best size", LINE_FLOOR},
                                 {"min_avg_busbw", "floor for the mean", LINE_FLOOR},
                                 {0}}},
    {"Latency", "us", true,
     (const struct chart_line[]){
         {"time", "pipelined"}, {"p50", "single call, median"}, {"p99", "p99"}, {0}}},
};

/* The figures of one operation and type, in order of size. */
struct sweep_points {
    const cJSON **at;
    size_t count;
    const cJSON *params; /* of their step; may be NULL */
};

/* In log2 of bytes across, and in the chart's unit or its log10 upwards. Both are NaN for what
 * cannot be drawn. */
static double size_of(const cJSON *figure)
{
    double bytes = json_number(figure, "bytes", 0);
    return bytes >= 1 && bytes < 1e18 ? log2(bytes) : NAN;
}

static double height_of(const struct chart *chart, const cJSON *figure, const char *column)
{
    double value = json_number(figure, column, 0);
    if (value < 1e-12 || value > 1e12)
        return NAN;
    return chart->logarithmic ? log10(value) : value;
}

static const cJSON *source_of(const struct chart_line *line, const struct sweep_points *points,
                              size_t index)
{
    return line->kind == LINE_FLOOR ? points->params : points->at[index];
}

static struct axis size_axis(const struct sweep_points *points)
{
    double low = INFINITY, high = -INFINITY;
    for (size_t i = 0; i < points->count; i++) {
        low = fmin(low, size_of(points->at[i]));
        high = fmax(high, size_of(points->at[i]));
    }
    return plot_size_axis(low, high);
}

/* False if there is nothing to draw. */
static bool value_axis(const struct chart *chart, const struct sweep_points *points,
                       struct axis *axis)
{
    double low = INFINITY, high = -INFINITY;
    for (const struct chart_line *line = chart->lines; line->column; line++) {
        for (size_t i = 0; i < points->count; i++) {
            low = fmin(low, height_of(chart, source_of(line, points, i), line->column));
            high = fmax(high, height_of(chart, source_of(line, points, i), line->column));
        }
    }
    if (low > high)
        return false;
    *axis = chart->logarithmic ? (struct axis){floor(low), floor(high) + 1, 1, label_time}
                               : plot_linear_axis(high);
    return true;
}

static void draw_dot(struct buf *out, const struct chart *chart, const cJSON *figure,
                     const char *column, const struct plot *plot)
{
    struct buf title = {0};
    grid_format_value(&title, json_get(figure, "bytes"), "B");
    buf_puts(&title, ": ");
    grid_format_number(&title, json_number(figure, column, 0));
    buf_printf(&title, " %s", chart->unit);
    plot_dot(out, plot, size_of(figure), height_of(chart, figure, column), buf_text(&title));
    buf_free(&title);
}

/* Whether the line has any point. */
static bool draw_line(struct buf *out, const struct chart *chart, const char *column,
                      const struct sweep_points *points, const struct plot *plot)
{
    struct buf path = {0};
    for (size_t i = 0; i < points->count; i++) {
        double height = height_of(chart, points->at[i], column);
        if (isnan(height))
            continue;
        plot_extend(&path, plot, size_of(points->at[i]), height, path.length > 0);
        if (points->count <= MOST_DOTS)
            draw_dot(out, chart, points->at[i], column, plot);
    }
    buf_printf(out, "<path class=line d='%s'/>", buf_text(&path));
    bool drawn = path.length > 0;
    buf_free(&path);
    return drawn;
}

static bool draw_level(struct buf *out, double height, const struct plot *plot)
{
    if (!isnan(height))
        plot_level(out, plot, height);
    return !isnan(height);
}

static void draw_chart(struct buf *out, const struct chart *chart, const char *name,
                       const struct sweep_points *points)
{
    struct plot plot = {size_axis(points)};
    if (!value_axis(chart, points, &plot.y))
        return;
    char *detail = chart->logarithmic ? xstrdup(name) : xasprintf("%s, %s", chart->unit, name);
    plot_begin(out, &plot, chart->title, detail);
    free(detail);
    struct buf legend = {0};
    for (const struct chart_line *line = chart->lines; line->column; line++) {
        buf_printf(out, "<g class=c%td>", line - chart->lines);
        if (line->kind != LINE_MEASURED
                ? draw_level(out, height_of(chart, source_of(line, points, 0), line->column), &plot)
                : draw_line(out, chart, line->column, points, &plot))
            buf_printf(&legend, "<span><i class=c%td></i>%s</span>", line - chart->lines,
                       line->label);
        buf_puts(out, "</g>\n");
    }
    plot_end(out, buf_text(&legend));
    buf_free(&legend);
}

static void name_sweep(struct buf *name, const cJSON *figure)
{
    buf_printf(name, "%s %s", json_text(figure, "op", ""), json_text(figure, "type", ""));
    const char *reduction = json_text(figure, "redop", "none");
    if (!streq(reduction, "none"))
        buf_printf(name, " %s", reduction);
    if (json_int(figure, "root", 0) > 0)
        buf_printf(name, ", root %d", json_int(figure, "root", 0));
    if (json_int(figure, "cycle", 0) > 0)
        buf_printf(name, ", cycle %d", json_int(figure, "cycle", 0));
}

void html_size_charts(struct buf *out, const struct step_result *step, const cJSON *params)
{
    struct sweep_points sweeps[MOST_SWEEPS] = {0};
    struct map by_name = {0};
    bool whole = true;
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures) {
        if (!figure_is_of(figure, "collective_summary") || isnan(size_of(figure)))
            continue;
        struct buf name = {0};
        name_sweep(&name, figure);
        struct sweep_points *points = map_get_text(&by_name, buf_text(&name));
        if (!points && map_count(&by_name) < MOST_SWEEPS) {
            points = &sweeps[map_count(&by_name)];
            map_put_text(&by_name, buf_text(&name), points);
        }
        if (points)
            *ARRAY_PUSH(points->at, points->count) = figure;
        else
            whole = false;
        buf_free(&name);
    }
    MAP_FOREACH(entry, &by_name) {
        struct sweep_points *points = map_value(entry);
        points->params = params;
        buf_puts(out, "<div class=charts>\n");
        for (size_t i = 0; i < COUNT_OF(charts); i++)
            draw_chart(out, &charts[i], map_key(entry, NULL), points);
        buf_puts(out, "</div>\n");
        free(points->at);
    }
    if (!whole)
        buf_printf(out, "<p class=note>Only the first %d sweeps are drawn.</p>\n", MOST_SWEEPS);
    map_clear(&by_name, NULL);
}
