/* The colours of speeds, which the heat map, the tiers and the GPUs share. */
#include <math.h>

#include "proto/report/html.h"

static const struct shade {
    double least; /* of the median */
    const char *label;
} shades[] = {
    {0.95, "95% or more"}, {0.85, "85 to 95%"},  {0.70, "70 to 85%"},
    {0.50, "50 to 70%"},   {1e-12, "under 50%"}, {-INFINITY, "no data passed"},
};

size_t html_shade(double speed, double median)
{
    size_t shade = 0;
    while (shade + 1 < COUNT_OF(shades) && (speed <= 0 || speed < shades[shade].least * median))
        shade++;
    return shade;
}

static void begin_legend(struct buf *out, size_t count)
{
    buf_puts(out, "<p class=legend><span>Speed, against the median:</span>");
    for (size_t i = 0; i < count; i++)
        buf_printf(out, "<span><i class=h%zu></i>%s</span>", i, shades[i].label);
}

void html_diagonal_cell(struct buf *out, double corner, double size)
{
    buf_printf(out,
               "<path class=itself d='M%.0f %.0fh%.0fv%.0fh-%.0fz'/>"
               "<path class=tick d='M%.0f %.0fl%.0f %.0f'/>\n",
               corner, corner, size, size, size, corner, corner, size, size);
}

void html_shade_legend(struct buf *out)
{
    begin_legend(out, COUNT_OF(shades));
    buf_puts(out, "<span><i class=untested></i>not tested</span></p>\n");
}

enum {
    PAINT_WRONG = COUNT_OF(shades) - 1,
    PAINT_UNJUDGED,
    PAINT_UNTESTED,
};

const char *const html_gpu_paints[] = {"h0",    "h1",       "h2",       "h3", "h4",
                                       "wrong", "unjudged", "untested", NULL};

size_t html_gpu_paint(const struct gpu_figure *gpu)
{
    if (gpu->standing == STANDING_WRONG)
        return PAINT_WRONG;
    if (gpu->standing == STANDING_UNTESTED)
        return PAINT_UNTESTED;
    /* What could not be judged must look neither healthy nor faulty. */
    if (gpu->standing == STANDING_UNJUDGED || isnan(gpu->relative))
        return PAINT_UNJUDGED;
    size_t shade = html_shade(gpu->relative, 1);
    return MIN_OF(shade, PAINT_WRONG - 1);
}

void html_gpu_legend(struct buf *out)
{
    begin_legend(out, PAINT_WRONG);
    buf_puts(out, "<span><i class=wrong></i>wrong results</span>"
                  "<span><i class=unjudged></i>not judged against peers</span>"
                  "<span><i class=untested></i>not tested</span></p>\n");
}

void html_gpu_title(struct buf *out, const struct gpu_figure *gpu)
{
    struct buf title = {0};
    gpu_figure_name(&title, gpu);
    if (json_int(gpu->json, "peer", -1) >= 0)
        buf_printf(&title, " from %d", json_int(gpu->json, "peer", -1));
    buf_printf(&title, ": %s", gpu_standing_names[gpu->standing]);
    if (json_number(gpu->json, "speed", 0) > 0) {
        buf_puts(&title, ", ");
        grid_format_number(&title, json_number(gpu->json, "speed", 0));
    }
    if (!isnan(gpu->relative))
        buf_printf(&title, ", %.0f%%", 100 * gpu->relative);
    buf_puts(out, "<title>");
    html_take(out, &title);
    buf_puts(out, "</title>");
}
