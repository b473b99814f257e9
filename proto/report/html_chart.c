/* Bandwidth and latency against size, as inline SVG. */
#include <math.h>
#include <stdlib.h>

#include "proto/report/html.h"
#include "proto/report/overview.h"
#include "proto/util/map.h"
#include "proto/util/units.h"

enum {
    WIDTH = 480,
    HEIGHT = 270,
    LEFT = 56,
    RIGHT = WIDTH - 26,
    TOP = 12,
    BOTTOM = HEIGHT - 28,
    MOST_SWEEPS = 4,
    MOST_SIZE_TICKS = 6,
    MOST_DOTS = 64,
};

struct chart_line {
    const char *column, *label; /* NULL ends a list */
    bool predicted;             /* it is one level, drawn dashed from edge to edge */
};

struct chart {
    const char *title, *unit;
    bool logarithmic;
    void (*label_tick)(struct buf *out, double height);
    const struct chart_line *lines;
};

static void label_number(struct buf *out, double number)
{
    buf_printf(out, "%g", number);
}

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
    {"Bus bandwidth", "GB/s", false, label_number,
     (const struct chart_line[]){{"busbw", "out of place"},
                                 {"in_place_busbw", "in place"},
                                 {"predicted_busbw", "predicted ring", true},
                                 {0}}},
    {"Latency", "us", true, label_time,
     (const struct chart_line[]){
         {"time", "pipelined"}, {"p50", "single call, median"}, {"p99", "p99"}, {0}}},
};

/* The figures of one operation and type, in order of size. */
struct sweep_points {
    const cJSON **at;
    size_t count;
};

/* In log2 of bytes across, and in the chart's unit or its log10 upwards. */
struct axis {
    double low, high, step;
};

static double place(const struct axis *axis, double value, double from, double to)
{
    return from + (to - from) * (value - axis->low) / (axis->high - axis->low);
}

/* Both are NaN for what cannot be drawn. */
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

static struct axis size_axis(const struct sweep_points *points)
{
    struct axis axis = {INFINITY, -INFINITY};
    for (size_t i = 0; i < points->count; i++) {
        axis.low = fmin(axis.low, floor(size_of(points->at[i])));
        axis.high = fmax(axis.high, ceil(size_of(points->at[i])));
    }
    axis.high = fmax(axis.high, axis.low + 1);
    axis.step = ceil((axis.high - axis.low) / (MOST_SIZE_TICKS - 1));
    return axis;
}

/* False if there is nothing to draw. */
static bool value_axis(const struct chart *chart, const struct sweep_points *points,
                       struct axis *axis)
{
    double low = INFINITY, high = -INFINITY;
    for (const struct chart_line *line = chart->lines; line->column; line++) {
        for (size_t i = 0; i < points->count; i++) {
            low = fmin(low, height_of(chart, points->at[i], line->column));
            high = fmax(high, height_of(chart, points->at[i], line->column));
        }
    }
    if (low > high)
        return false;
    if (chart->logarithmic) {
        *axis = (struct axis){floor(low), floor(high) + 1, 1};
        return true;
    }
    double decade = pow(10, floor(log10(high / 5)));
    double step = high / decade <= 10 ? 2 * decade : (high / decade <= 25 ? 5 : 10) * decade;
    *axis = (struct axis){0, ceil(high / step) * step, step};
    return true;
}

static void draw_axes(struct buf *out, const struct chart *chart, const struct axis *x,
                      const struct axis *y)
{
    for (int tick = 0; y->low + tick * y->step <= y->high + y->step / 2; tick++) {
        double value = y->low + tick * y->step, at = place(y, value, BOTTOM, TOP);
        buf_printf(out, "<path class=rule d='M%d %.1fH%d'/>", LEFT, at, RIGHT);
        buf_printf(out, "<text x=%d y=%.1f text-anchor=end>", LEFT - 6, at + 4);
        chart->label_tick(out, value);
        buf_puts(out, "</text>\n");
    }
    for (int tick = 0; x->high - tick * x->step >= x->low; tick++) {
        double value = x->high - tick * x->step, at = place(x, value, LEFT, RIGHT);
        char size[UNITS_TEXT_SIZE];
        buf_printf(out, "<path class=rule d='M%.1f %dv5'/>", at, BOTTOM);
        buf_printf(out, "<text x=%.1f y=%d text-anchor=middle>%s</text>\n", at, BOTTOM + 19,
                   units_format_bytes((int64_t)exp2(value), size));
    }
}

static void draw_dot(struct buf *out, const struct chart *chart, const cJSON *figure,
                     const char *column, double x, double y)
{
    buf_printf(out, "<circle cx=%.1f cy=%.1f r=2.5><title>", x, y);
    grid_format_value(out, json_get(figure, "bytes"), "B");
    buf_puts(out, ": ");
    grid_format_number(out, json_number(figure, column, 0));
    buf_printf(out, " %s</title></circle>", chart->unit);
}

/* Whether the line has any point. */
static bool draw_line(struct buf *out, const struct chart *chart, const struct chart_line *line,
                      const struct sweep_points *points, const struct axis *x, const struct axis *y)
{
    struct buf path = {0};
    buf_printf(out, "<g class=c%td>", line - chart->lines);
    for (size_t i = 0; i < points->count; i++) {
        double across = place(x, size_of(points->at[i]), LEFT, RIGHT);
        double up = place(y, height_of(chart, points->at[i], line->column), BOTTOM, TOP);
        if (isnan(up))
            continue;
        buf_printf(&path, "%c%.1f %.1f", path.length ? 'L' : 'M', across, up);
        if (points->count <= MOST_DOTS)
            draw_dot(out, chart, points->at[i], line->column, across, up);
    }
    buf_printf(out, "<path class=line d='%s'/></g>\n", buf_text(&path));
    bool drawn = path.length > 0;
    buf_free(&path);
    return drawn;
}

static bool draw_level(struct buf *out, const struct chart *chart, const struct chart_line *line,
                       const cJSON *figure, const struct axis *y)
{
    double up = place(y, height_of(chart, figure, line->column), BOTTOM, TOP);
    if (isnan(up))
        return false;
    buf_printf(out, "<g class=c%td><path class=line stroke-dasharray='6 4' d='M%d %.1fH%d'/></g>\n",
               line - chart->lines, LEFT, up, RIGHT);
    return true;
}

static void draw_chart(struct buf *out, const struct chart *chart, const char *name,
                       const struct sweep_points *points)
{
    struct axis x = size_axis(points), y;
    if (!value_axis(chart, points, &y))
        return;
    buf_printf(out, "<figure class=chart><figcaption>%s <small>", chart->title);
    if (!chart->logarithmic)
        buf_printf(out, "%s, ", chart->unit);
    html_text(out, name);
    buf_printf(out, "</small></figcaption>\n<svg viewBox='0 0 %d %d' role=img aria-label='%s'>\n",
               WIDTH, HEIGHT, chart->title);
    draw_axes(out, chart, &x, &y);
    struct buf legend = {0};
    for (const struct chart_line *line = chart->lines; line->column; line++)
        if (line->predicted ? draw_level(out, chart, line, points->at[0], &y)
                            : draw_line(out, chart, line, points, &x, &y))
            buf_printf(&legend, "<span><i class=c%td></i>%s</span>", line - chart->lines,
                       line->label);
    buf_printf(out, "</svg><p class=legend>%s</p></figure>\n", buf_text(&legend));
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

void html_size_charts(struct buf *out, const struct step_result *step)
{
    struct sweep_points sweeps[MOST_SWEEPS] = {0};
    struct map by_name = {0};
    bool whole = true;
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures) {
        if (!overview_is_figure_of(figure, "collective_summary") || isnan(size_of(figure)))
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
