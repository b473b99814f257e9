/* The frame, axes and lines that the charts share. */
#pragma once

#include "proto/util/buf.h"

struct axis {
    double low, high, step;
    void (*label_tick)(struct buf *out, double value);
};

/* Ticks are counted from the high end of `x`, and from the low end of `y`. */
struct plot {
    struct axis x, y;
};

/* From 0 to a round number that is not below `high`, which must be positive. */
struct axis plot_linear_axis(double high);
/* In log2 of bytes. */
struct axis plot_size_axis(double low, double high);

/* Opens a figure and draws its axes. `title` and `detail` are text. */
void plot_begin(struct buf *out, const struct plot *plot, const char *title, const char *detail);
/* `legend` is HTML, and may be empty. */
void plot_end(struct buf *out, const char *legend);

/* Adds a point to the `d` of a path; unless `joined`, it starts a new stretch. */
void plot_extend(struct buf *path, const struct plot *plot, double x, double y, bool joined);
/* `title` is text. */
void plot_dot(struct buf *out, const struct plot *plot, double x, double y, const char *title);
/* Dashed, from edge to edge. */
void plot_level(struct buf *out, const struct plot *plot, double y);
