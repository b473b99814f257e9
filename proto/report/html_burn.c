/* Speed, clock, temperature and power against time. Sixteen colours cannot be told apart, so only
 * the GPUs of most concern get one, and the others are grey. */
#include <math.h>
#include <stdlib.h>

#include "proto/report/html.h"
#include "proto/report/html_plot.h"
#include "proto/report/omissions.h"
#include "proto/report/overview.h"

enum {
    MOST_GPUS = 16,
    MOST_POINTS = 128, /* of a line */
    MOST_TIME_STEPS = 6,
    MINUTE = 60,
    HOUR = 60 * MINUTE,
    DAY = 24 * HOUR,
};

static const char *const colours[] = {"c0", "c1", "c2", "c3", "c5"};

static const struct burn_chart {
    const char *column, *title, *unit;
} charts[] = {
    {"compute", "Compute", "TFLOP/s"},   {"memory", "Memory", "GB/s"},
    {"busbw", "All-reduce", "GB/s"},     {"sm_clock", "Clock", "MHz"},
    {"temperature", "Temperature", "C"}, {"power", "Power", "W"},
};

struct burn_line {
    struct gpu_figure gpu; /* in the test in which it did worst; first, to sort by */
    const cJSON *points[MOST_POINTS];
    size_t count;
    const char *class;
};

struct burn_lines {
    double end;
    size_t count, undrawn;
    struct burn_line median, gpus[MOST_GPUS];
};

/* NaN for what cannot be drawn. */
static double value_of(const cJSON *point, const char *column)
{
    double value = json_number(point, column, NAN);
    return value >= 0 && value < 1e9 ? value : NAN;
}

/* The number of lines, if the rank has none. */
static size_t find_line(const struct burn_lines *burn, int rank)
{
    size_t at = 0;
    while (at < burn->count && burn->gpus[at].gpu.rank != rank)
        at++;
    return at;
}

/* False if it has no time, or there is no room for it. */
static bool add_point(struct burn_lines *burn, const cJSON *point)
{
    struct gpu_figure gpu = gpu_figure_from_json(point);
    struct burn_line *line = &burn->median;
    if (gpu.rank >= 0) {
        size_t index = find_line(burn, gpu.rank);
        if (index == MOST_GPUS)
            return false;
        if (index == burn->count)
            burn->gpus[burn->count++].gpu = gpu;
        line = &burn->gpus[index];
    }
    double elapsed = value_of(point, "elapsed");
    if (line->count == MOST_POINTS || isnan(elapsed))
        return false;
    size_t at = line->count++;
    for (; at > 0 && value_of(line->points[at - 1], "elapsed") > elapsed; at--)
        line->points[at] = line->points[at - 1];
    line->points[at] = point;
    burn->end = fmax(burn->end, elapsed);
    return true;
}

static double highest_of(const struct burn_line *line, const char *column)
{
    double highest = 0;
    for (size_t i = 0; i < line->count; i++)
        highest = fmax(highest, value_of(line->points[i], column));
    return highest;
}

/* The faulty and the slowest get colours, and the last one goes to the hottest of the rest. */
static void choose_colours(struct burn_lines *burn, const struct peer_groups *groups)
{
    for (size_t i = 0; i < groups->count; i++) {
        for (size_t j = 0; j < groups->at[i]->count; j++) {
            const struct gpu_figure *gpu = &groups->at[i]->at[j];
            size_t index = find_line(burn, gpu->rank);
            if (index < burn->count && gpu->standing != STANDING_UNTESTED &&
                gpu_figure_compare_concern(gpu, &burn->gpus[index].gpu) < 0)
                burn->gpus[index].gpu = *gpu;
        }
    }
    qsort(burn->gpus, burn->count, sizeof *burn->gpus, gpu_figure_compare_concern);
    struct burn_line *last = &burn->gpus[COUNT_OF(colours) - 1];
    for (struct burn_line *line = last + 1; line < burn->gpus + burn->count; line++) {
        if (!gpu_figure_is_faulty(&last->gpu) &&
            highest_of(line, "temperature") > highest_of(last, "temperature")) {
            struct burn_line cooler = *last;
            *last = *line;
            *line = cooler;
        }
    }
    for (size_t i = 0; i < burn->count; i++)
        burn->gpus[i].class = i < COUNT_OF(colours) ? colours[i] : "other";
    burn->median.class = "median";
}

static void label_elapsed(struct buf *out, double seconds)
{
    if (seconds >= DAY && fmod(seconds, DAY) == 0)
        buf_printf(out, "%g d", seconds / DAY);
    else if (seconds >= HOUR && fmod(seconds, HOUR / 2.0) == 0)
        buf_printf(out, "%g h", seconds / HOUR);
    else if (seconds >= MINUTE && fmod(seconds, MINUTE / 2.0) == 0)
        buf_printf(out, "%g min", seconds / MINUTE);
    else
        buf_printf(out, "%g s", round(seconds * 1e6) / 1e6);
}

static struct axis time_axis(double end)
{
    static const int steps[] = {5,          10,          15,          30,     MINUTE,   2 * MINUTE,
                                5 * MINUTE, 10 * MINUTE, 30 * MINUTE, HOUR,   2 * HOUR, 4 * HOUR,
                                12 * HOUR,  DAY,         2 * DAY,     5 * DAY};
    /* A last point just past a round time must not cost a whole step. */
    end = fmax(0.99 * end, 0.01);
    struct axis axis = plot_linear_axis(end);
    for (size_t i = COUNT_OF(steps); end > 10 && i-- > 0 && end / steps[i] <= MOST_TIME_STEPS;)
        axis.step = steps[i];
    axis.high = ceil(end / axis.step) * axis.step;
    /* Or rounding could lose the tick at 0. */
    axis.low = -axis.step / 1e6;
    axis.label_tick = label_elapsed;
    return axis;
}

static void name_line(struct buf *out, const struct burn_line *line)
{
    struct buf name = {0};
    if (line->gpu.json)
        gpu_figure_name(&name, &line->gpu);
    else
        buf_puts(&name, "median of all");
    html_take(out, &name);
    if (line->gpu.json && gpu_figure_is_faulty(&line->gpu))
        buf_printf(out, " (%s)", gpu_standing_names[line->gpu.standing]);
}

/* A missing value leaves a gap, and one between two gaps is a stroke of no length: a dot. */
static void draw_line(struct buf *out, const struct plot *plot, const struct burn_line *line,
                      const char *column)
{
    struct buf path = {0};
    bool joined = false;
    for (size_t i = 0; i < line->count; i++) {
        double value = value_of(line->points[i], column);
        if (!isnan(value)) {
            plot_extend(&path, plot, value_of(line->points[i], "elapsed"), value, joined);
            buf_puts(&path, joined ? "" : "h0");
        }
        joined = !isnan(value);
    }
    if (path.length > 0) {
        buf_printf(out, "<path class='line %s' d='%s'><title>", line->class, buf_text(&path));
        name_line(out, line);
        buf_puts(out, "</title></path>\n");
    }
    buf_free(&path);
}

static void draw_chart(struct buf *out, const struct burn_lines *burn,
                       const struct burn_chart *chart)
{
    double highest = highest_of(&burn->median, chart->column);
    for (size_t i = 0; i < burn->count; i++)
        highest = fmax(highest, highest_of(&burn->gpus[i], chart->column));
    if (highest < 1e-9)
        return;
    struct plot plot = {time_axis(burn->end), plot_linear_axis(highest)};
    plot_begin(out, &plot, chart->title, chart->unit);
    for (size_t i = burn->count; i-- > 0;)
        draw_line(out, &plot, &burn->gpus[i], chart->column);
    draw_line(out, &plot, &burn->median, chart->column);
    plot_end(out, "");
}

static void draw_key(struct buf *out, const struct burn_line *line)
{
    buf_printf(out, "<span><i class=%s></i>", line->class);
    name_line(out, line);
    buf_puts(out, "</span>");
}

static void draw_legend(struct buf *out, const struct burn_lines *burn)
{
    buf_puts(out, "<p class=legend>");
    if (burn->median.count > 0)
        draw_key(out, &burn->median);
    for (size_t i = 0; i < burn->count && i < COUNT_OF(colours); i++)
        draw_key(out, &burn->gpus[i]);
    if (burn->count > COUNT_OF(colours))
        buf_printf(out, "<span><i class=other></i>%zu more</span>",
                   burn->count - COUNT_OF(colours));
    buf_puts(out, "</p>\n");
}

void html_burn_charts(struct buf *out, const struct step_result *step,
                      const struct peer_groups *groups)
{
    struct burn_lines *burn = xcalloc(1, sizeof *burn);
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures)
        if (figure_is_of(figure, "burn_series"))
            burn->undrawn += !add_point(burn, figure);
    choose_colours(burn, groups);
    /* The median of one GPU would only hide it. */
    if (burn->count == 1)
        burn->median.count = 0;
    struct buf drawn = {0};
    for (size_t i = 0; i < COUNT_OF(charts); i++)
        draw_chart(&drawn, burn, &charts[i]);
    if (drawn.length > 0) {
        draw_legend(out, burn);
        buf_printf(out, "<div class='charts burn'>\n%s</div>\n", buf_text(&drawn));
        html_note(out, omissions_of_table(step, "burn_series"));
    }
    if (burn->undrawn > 0)
        buf_printf(out, "<p class=note>And %zu more points, in the run's files.</p>\n",
                   burn->undrawn);
    buf_free(&drawn);
    free(burn);
}
