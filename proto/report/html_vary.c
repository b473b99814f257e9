/* A comparison of settings: its outcome, speed and gain against size, and the tables. */
#include <math.h>
#include <stdlib.h>

#include "proto/report/html.h"
#include "proto/report/html_plot.h"
#include "proto/report/vary_overview.h"

enum {
    SETTINGS_IN_A_TABLE = 6
};

static const char *const colours[] = {"c0", "c1", "c2", "c3", "c5"};

/* NaN if it cannot be drawn. The default's gain is 0. */
static double height_of(const cJSON *figure, bool gain)
{
    double bytes = json_number(figure, "bytes", 0);
    double value = gain ? json_number(figure, "gain", json_int(figure, "number", 0) ? NAN : 0)
                        : json_number(figure, "busbw", NAN);
    return bytes >= 1 && bytes < 1e18 && fabs(value) < 1e12 ? value : NAN;
}

static void label_gain(struct buf *out, double gain)
{
    buf_printf(out, fabs(gain) < 1e-6 ? "%.0f%%" : "%+g%%", fabs(gain) < 1e-6 ? 0 : gain);
}

/* False if there is nothing to draw. */
static bool fit_axes(const struct vary_overview *overview, bool gain, struct plot *plot)
{
    double first = INFINITY, last = -INFINITY, low = 0, high = 0;
    for (size_t i = 0; i < overview->count; i++) {
        for (size_t size = 0; size < overview->columns[i].size_count; size++) {
            const cJSON *figure = overview->columns[i].sizes[size];
            if (isnan(height_of(figure, gain)))
                continue;
            first = fmin(first, log2(json_number(figure, "bytes", 1)));
            last = fmax(last, log2(json_number(figure, "bytes", 1)));
            low = fmin(low, height_of(figure, gain));
            high = fmax(high, height_of(figure, gain));
        }
    }
    if (high - low < 1e-9)
        return false;
    *plot = (struct plot){plot_size_axis(first, last), plot_linear_axis(high - low)};
    if (gain) {
        double step = plot->y.step;
        plot->y =
            (struct axis){floor(low / step) * step, ceil(high / step) * step, step, label_gain};
    }
    return true;
}

static double merit_of(const struct vary_column *column)
{
    return json_number(column->setting, "gain", -100) +
           1e9 * json_flag(column->setting, "retested");
}

/* The finalists get colours first, and then the fastest. NULL for the rest. */
static const char *colour_of(const struct vary_overview *overview, size_t number)
{
    size_t ahead = 0;
    double own = merit_of(&overview->columns[number]);
    for (size_t i = 1; i < overview->count; i++) {
        double other = merit_of(&overview->columns[i]);
        ahead +=
            overview->columns[i].size_count > 0 && (other > own || (other == own && i < number));
    }
    return number == 0 ? "median" : ahead < COUNT_OF(colours) ? colours[ahead] : NULL;
}

static void draw_setting(struct buf *out, const struct plot *plot, const struct vary_column *column,
                         const char *colour, bool gain)
{
    struct buf path = {0};
    buf_printf(out, "<g class=%s>", colour ? colour : "other");
    for (size_t size = 0; size < column->size_count; size++) {
        const cJSON *figure = column->sizes[size];
        double height = height_of(figure, gain), across = log2(json_number(figure, "bytes", 1));
        if (isnan(height))
            continue;
        plot_extend(&path, plot, across, height, path.length > 0);
        struct buf title = {0};
        buf_printf(&title, "%s, ", json_text(figure, "setting", ""));
        grid_format_value(&title, json_get(figure, "bytes"), "B");
        buf_printf(&title, gain ? ": %+.1f%%" : ": %.3g GB/s", height);
        if (colour && (!gain || json_flag(figure, "beyond_noise")))
            plot_dot(out, plot, across, height, buf_text(&title));
        buf_free(&title);
    }
    buf_printf(out, "<path class=line d='%s'/></g>\n", buf_text(&path));
    buf_free(&path);
}

static void draw_chart(struct buf *out, const struct vary_overview *overview, bool gain)
{
    struct plot plot;
    if (!fit_axes(overview, gain, &plot))
        return;
    char *detail = xasprintf("GB/s, %s %s", json_text(overview->outcome, "op", ""),
                             json_text(overview->outcome, "type", ""));
    plot_begin(out, &plot, gain ? "Gain over the default" : "Bus bandwidth",
               gain ? "a dot is beyond the noise" : detail);
    free(detail);
    for (int coloured = 0; coloured <= 1; coloured++)
        for (size_t i = 0; i < overview->count; i++)
            if ((colour_of(overview, i) != NULL) == coloured)
                draw_setting(out, &plot, &overview->columns[i], colour_of(overview, i), gain);
    plot_end(out, "");
}

static void draw_legend(struct buf *out, const struct vary_overview *overview)
{
    bool others = false;
    buf_puts(out, "<p class=legend>");
    for (size_t i = 0; i < overview->count; i++) {
        const struct vary_column *column = &overview->columns[i];
        const char *colour = colour_of(overview, i);
        others |= column->size_count > 0 && !colour;
        if (column->size_count == 0 || !colour)
            continue;
        buf_printf(out, "<span><i class=%s></i>%s ", colour, i ? column->heading : "");
        html_text(out, json_text(column->setting, "setting", ""));
        buf_puts(out, "</span>");
    }
    buf_printf(out, "%s</p>\n", others ? "<span><i class=other></i>the others</span>" : "");
}

static void add_note(struct buf *out, const char *text)
{
    size_t length = strlen(text);
    html_note(out, xstrndup(text, length - (length > 0 && text[length - 1] == '.')));
}

static void add_notes(struct buf *out, const struct strings *notes)
{
    for (size_t i = 0; i < notes->count; i++)
        add_note(out, notes->at[i]);
}

static void draw_outcome(struct buf *out, const struct vary_overview *overview)
{
    struct buf headline = {0};
    vary_overview_headline(&headline, overview);
    buf_printf(out, "<article class='finding %s'><h3>", overview->conf.count ? "good" : "");
    html_take(out, &headline);
    buf_puts(out, "</h3>\n<p>");
    html_text(out, json_text(overview->outcome, "conclusion", ""));
    buf_puts(out, overview->conf.count ? "</p>\n<p>For nccl.conf:</p><pre>" : "</p>\n");
    for (size_t i = 0; i < overview->conf.count; i++) {
        html_text(out, overview->conf.at[i]);
        buf_puts(out, i + 1 < overview->conf.count ? "\n" : "</pre>\n");
    }
    add_notes(out, &overview->notes);
    buf_puts(out, "</article>\n");
}

bool html_vary(struct buf *out, const struct step_result *step)
{
    struct vary_overview *overview = vary_overview_create(step);
    if (!overview)
        return false;
    draw_outcome(out, overview);
    buf_puts(out, "<div class=charts>\n");
    draw_chart(out, overview, false);
    draw_chart(out, overview, true);
    buf_puts(out, "</div>\n");
    draw_legend(out, overview);

    struct grid grid = {0};
    buf_puts(out, "<h3>Settings</h3>\n");
    vary_overview_settings(&grid, overview);
    html_grid(out, &grid);
    grid_free(&grid);
    add_notes(out, &overview->failures);
    bool any = false;
    for (size_t next = 0; vary_overview_sizes(&grid, overview, &next, SETTINGS_IN_A_TABLE);
         any = true) {
        buf_printf(out, "%s<div class=sizes>", any ? "" : "<h3>By size</h3>\n");
        html_grid(out, &grid);
        buf_puts(out, "</div>\n");
        grid_free(&grid);
    }
    if (any)
        add_note(out, vary_legend);
    vary_overview_destroy(overview);
    return true;
}
