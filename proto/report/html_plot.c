#include "proto/report/html_plot.h"

#include <math.h>

#include "proto/report/html.h"
#include "proto/util/units.h"

enum {
    WIDTH = 480,
    HEIGHT = 270,
    LEFT = 56,
    RIGHT = WIDTH - 26,
    TOP = 12,
    BOTTOM = HEIGHT - 28,
    MOST_SIZE_TICKS = 6,
};

static double place(const struct axis *axis, double value, double from, double to)
{
    return from + (to - from) * (value - axis->low) / (axis->high - axis->low);
}

static double across(const struct plot *plot, double x)
{
    return place(&plot->x, x, LEFT, RIGHT);
}

static double up(const struct plot *plot, double y)
{
    return place(&plot->y, y, BOTTOM, TOP);
}

static void label_number(struct buf *out, double number)
{
    buf_printf(out, "%g", number);
}

struct axis plot_linear_axis(double high)
{
    double decade = pow(10, floor(log10(high / 5)));
    double step = high / decade <= 10 ? 2 * decade : (high / decade <= 25 ? 5 : 10) * decade;
    return (struct axis){0, ceil(high / step) * step, step, label_number};
}

/* Of a power of two of bytes. */
static void label_size(struct buf *out, double power)
{
    char size[UNITS_TEXT_SIZE];
    buf_puts(out, units_format_bytes((int64_t)exp2(power), size));
}

struct axis plot_size_axis(double low, double high)
{
    struct axis axis = {floor(low), fmax(ceil(high), floor(low) + 1), .label_tick = label_size};
    axis.step = ceil((axis.high - axis.low) / (MOST_SIZE_TICKS - 1));
    return axis;
}

static void draw_axes(struct buf *out, const struct plot *plot)
{
    const struct axis *x = &plot->x, *y = &plot->y;
    for (int tick = 0; y->low + tick * y->step <= y->high + y->step / 2; tick++) {
        double value = y->low + tick * y->step, at = up(plot, value);
        buf_printf(out, "<path class=rule d='M%d %.1fH%d'/>", LEFT, at, RIGHT);
        buf_printf(out, "<text x=%d y=%.1f text-anchor=end>", LEFT - 6, at + 4);
        y->label_tick(out, value);
        buf_puts(out, "</text>\n");
    }
    for (int tick = 0; x->high - tick * x->step >= x->low; tick++) {
        double value = x->high - tick * x->step, at = across(plot, value);
        buf_printf(out, "<path class=rule d='M%.1f %dv5'/>", at, BOTTOM);
        buf_printf(out, "<text x=%.1f y=%d text-anchor=middle>", at, BOTTOM + 19);
        x->label_tick(out, value);
        buf_puts(out, "</text>\n");
    }
}

void plot_begin(struct buf *out, const struct plot *plot, const char *title, const char *detail)
{
    buf_puts(out, "<figure class=chart><figcaption>");
    html_caption(out, title, detail);
    buf_printf(out, "</figcaption>\n<svg viewBox='0 0 %d %d' role=img aria-label='", WIDTH, HEIGHT);
    html_text(out, title);
    buf_puts(out, "'>\n");
    draw_axes(out, plot);
}

void plot_end(struct buf *out, const char *legend)
{
    buf_puts(out, "</svg>");
    if (*legend)
        buf_printf(out, "<p class=legend>%s</p>", legend);
    buf_puts(out, "</figure>\n");
}

void plot_extend(struct buf *path, const struct plot *plot, double x, double y, bool joined)
{
    buf_printf(path, "%c%.1f %.1f", joined ? 'L' : 'M', across(plot, x), up(plot, y));
}

void plot_dot(struct buf *out, const struct plot *plot, double x, double y, const char *title)
{
    buf_printf(out, "<circle cx=%.1f cy=%.1f r=2.5><title>", across(plot, x), up(plot, y));
    html_text(out, title);
    buf_puts(out, "</title></circle>");
}

void plot_level(struct buf *out, const struct plot *plot, double y)
{
    buf_printf(out, "<path class=line stroke-dasharray='6 4' d='M%d %.1fH%d'/>", LEFT, up(plot, y),
               RIGHT);
}
