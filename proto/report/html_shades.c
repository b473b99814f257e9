/* The colours of speeds, which the heat map and the tiers share. */
#include <math.h>

#include "proto/report/html.h"

static const struct shade {
    double least; /* of the median */
    const char *label;
} shades[] = {
    {0.95, "95% of the median or more"},
    {0.85, "85%"},
    {0.70, "70%"},
    {0.50, "50%"},
    {1e-12, "less"},
    {-INFINITY, "no data passed"},
};

size_t html_shade(double speed, double median)
{
    size_t shade = 0;
    while (shade + 1 < COUNT_OF(shades) && (speed <= 0 || speed < shades[shade].least * median))
        shade++;
    return shade;
}

void html_shade_legend(struct buf *out)
{
    buf_puts(out, "<p class=legend>");
    for (size_t i = 0; i < COUNT_OF(shades); i++)
        buf_printf(out, "<span><i class=h%zu></i>%s</span>", i, shades[i].label);
    buf_puts(out, "<span><i class=untested></i>not tested</span></p>\n");
}
