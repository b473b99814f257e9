/* A watched job's waiting: a chart of its range over time, and a heat map of rank by time.
 *
 * The rank that others wait for is the one that does not wait. So where a row of the map stands
 * for many ranks, each cell shows the least of them: a mean would hide one among hundreds. A rank
 * that is accused or awaited has a row to itself. */
#include <math.h>
#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/report/html.h"
#include "proto/report/html_plot.h"
#include "proto/report/job_overview.h"

enum {
    WIDTH = 980,
    LEFT = 150,
    RIGHT = WIDTH - 40,
    TOP = 22,
    MOST_ROWS = 64,
    MOST_OWN_ROWS = 8,
    LABEL_HEIGHT = 14,
    TALL_ROW = 18,
    SHORT_ROW = 7,
    LONGEST_HOST = 14,
    TICKS = 6,
};

struct waiting_row {
    const struct rank_figures *first;
    size_t count;
    bool named;
    int y, height;
};

struct waiting_map {
    const struct job_figures *watch;
    struct waiting_row *rows;
    size_t row_count, per_row;
    int bottom;
};

static void lay_out(struct waiting_map *map, const struct ranks *named)
{
    const struct job_figures *watch = map->watch;
    map->per_row = MAX_OF((watch->rank_count + MOST_ROWS - 1) / MOST_ROWS, 1);
    int height = map->per_row > 1 ? SHORT_ROW : watch->rank_count > 16 ? LABEL_HEIGHT : TALL_ROW;
    bool set_apart = map->per_row == 1 || named->count <= MOST_OWN_ROWS;
    map->bottom = TOP;
    struct waiting_row *row = NULL;
    for (size_t i = 0; i < watch->rank_count; i++) {
        bool own = set_apart && ranks_contain(named, watch->ranks[i].rank);
        if (!row || own || row->named || i % map->per_row == 0) {
            row = ARRAY_PUSH(map->rows, map->row_count);
            *row = (struct waiting_row){&watch->ranks[i], 0, own, map->bottom,
                                        own ? MAX_OF(height, LABEL_HEIGHT) : height};
            map->bottom += row->height;
        }
        row->count++;
    }
}

/* NULL if nothing is known of any of them at that time. */
static const struct rank_figures *least_waiting(const struct waiting_row *row, size_t entry)
{
    const struct rank_figures *least = NULL;
    for (const struct rank_figures *rank = row->first; rank < row->first + row->count; rank++)
        if (rank->history[entry] != NO_PERCENTAGE &&
            (!least || rank->history[entry] < least->history[entry]))
            least = rank;
    return least;
}

static double across(const struct waiting_map *map, size_t entry)
{
    return round(LEFT + (double)entry * (RIGHT - LEFT) / (double)map->watch->history_length);
}

static void draw_cell(struct buf *out, const struct waiting_map *map, const struct waiting_row *row,
                      size_t entry)
{
    const struct rank_figures *rank = least_waiting(row, entry);
    if (rank)
        buf_printf(out, "<rect class=h%zu", job_waiting_level(rank->history[entry]));
    else
        buf_puts(out, "<rect class=untested");
    buf_printf(out, " x=%.0f y=%d width=%.0f height=%d>", across(map, entry), row->y,
               across(map, entry + 1) - across(map, entry) - 1, row->height - 1);
    if (rank) {
        buf_printf(out, "<title>rank %d on ", rank->rank);
        html_text(out, known_or(rank->host, "?"));
        buf_printf(out, ": %d%%</title>", rank->history[entry]);
    }
    buf_puts(out, "</rect>");
}

static void draw_label(struct buf *out, const struct waiting_row *row)
{
    buf_printf(out, "<text%s x=%d y=%d text-anchor=end>", row->named ? " class=accused" : "",
               LEFT - 6, row->y + row->height / 2 + 3);
    const char *host = known_or(row->first->host, "");
    if (row->count > 1) {
        buf_printf(out, "%d-%d", row->first->rank, row->first[row->count - 1].rank);
    } else {
        html_text(out, strlen(host) <= LONGEST_HOST ? host : "");
        buf_printf(out, " rank %d", row->first->rank);
    }
    buf_puts(out, "</text>\n");
}

static void draw_rows(struct buf *out, const struct waiting_map *map)
{
    int free_from = 0; /* for a label */
    for (size_t i = 0; i < map->row_count; i++) {
        const struct waiting_row *row = &map->rows[i];
        for (size_t entry = 0; entry < map->watch->history_length; entry++)
            draw_cell(out, map, row, entry);
        bool crowded = row->height < LABEL_HEIGHT &&
                       (row->y < free_from || (i + 1 < map->row_count && row[1].named));
        if (!crowded) {
            draw_label(out, row);
            free_from = row->y + 2 * LABEL_HEIGHT;
        }
    }
}

static void draw_times(struct buf *out, const struct waiting_map *map)
{
    size_t length = map->watch->history_length;
    for (size_t entry = 0; entry <= length; entry += (length + TICKS - 1) / TICKS) {
        buf_printf(out, "<path class=tick d='M%.0f %dv4'/>", across(map, entry), TOP - 5);
        buf_printf(out, "<text x=%.0f y=%d text-anchor=middle>", across(map, entry), TOP - 9);
        describe_seconds(out, job_history_time(map->watch, entry));
        buf_puts(out, "</text>\n");
    }
}

static void draw_legend(struct buf *out, const struct waiting_map *map)
{
    buf_printf(out, "<p class=legend><span><i class=h0></i>under %d%% of the time</span>",
               job_waiting_levels[1]);
    for (size_t level = 1; level < WAITING_LEVELS; level++)
        buf_printf(out, "<span><i class=h%zu></i>%d%%%s</span>", level, job_waiting_levels[level],
                   level + 1 == WAITING_LEVELS ? " or more" : "");
    buf_puts(out, "<span><i class=untested></i>unknown</span></p>\n<p class=note>A rank that stays "
                  "blue while the others do not is the one that they wait for.");
    if (map->per_row > 1)
        buf_printf(out,
                   " A row has up to %zu ranks, and each cell shows the one that waited least.",
                   map->per_row);
    if (map->watch->rank_count < map->watch->rank_total)
        buf_printf(out, " Of %zu ranks, the result keeps the %zu that wait least and most.",
                   map->watch->rank_total, map->watch->rank_count);
    buf_puts(out, "</p>");
}

static void draw_map(struct buf *out, const struct result *result)
{
    struct waiting_map map = {result->watch};
    struct ranks named = job_named_ranks(result);
    lay_out(&map, &named);
    ranks_free(&named);
    buf_puts(out, "<figure><figcaption>");
    html_caption(out, "Each rank's waiting", "by the time since watching began");
    buf_printf(out, "</figcaption>\n<svg viewBox='0 0 %d %d' role=img aria-label=Waiting>\n", WIDTH,
               map.bottom + 4);
    draw_times(out, &map);
    draw_rows(out, &map);
    buf_puts(out, "</svg>");
    draw_legend(out, &map);
    buf_puts(out, "</figure>\n");
    free(map.rows);
}

/* The waiting that this share of the ranks stays within at that time; NaN if unknown. */
static double quantile(const struct job_figures *watch, size_t entry, double share)
{
    size_t counts[101] = {0}, known = 0;
    for (size_t i = 0; i < watch->rank_count; i++) {
        if (watch->ranks[i].history[entry] != NO_PERCENTAGE) {
            counts[watch->ranks[i].history[entry]]++;
            known++;
        }
    }
    if (known == 0)
        return NAN;
    size_t percentage = 0, wanted = (size_t)round(share * (double)(known - 1));
    for (size_t seen = counts[0]; seen <= wanted; seen += counts[percentage])
        percentage++;
    return (double)percentage;
}

static void draw_range(struct buf *out, const struct job_figures *watch)
{
    static const struct {
        const char *name, *class;
        double share;
    } lines[] = {{"most", "c1", 1}, {"median", "c4", 0.5}, {"least", "c0", 0}};
    double high = 5, span = (double)watch->history_length * watch->history_period;
    for (size_t entry = 0; entry < watch->history_length; entry++)
        high = fmax(high, quantile(watch, entry, 1));
    bool in_minutes = span > 600;
    double unit = in_minutes ? 60 : 1, start = job_history_time(watch, 0);
    struct plot plot = {plot_linear_axis((start + span) / unit), plot_linear_axis(high)};
    plot.x.low = floor(start / unit / plot.x.step) * plot.x.step;
    buf_puts(out, "<div class=charts>");
    plot_begin(out, &plot, "The range of the ranks' waiting",
               in_minutes ? "% of the time, by minute" : "% of the time, by second");
    struct buf legend = {0};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        /* A list that was cut keeps its ends, and so has another median. */
        if (streq(lines[i].name, "median") && watch->rank_count < watch->rank_total)
            continue;
        buf_printf(out, "<path class='line %s' d='", lines[i].class);
        bool joined = false;
        for (size_t entry = 0; entry < watch->history_length; entry++) {
            double waiting = quantile(watch, entry, lines[i].share);
            double time = job_history_time(watch, entry) + watch->history_period / 2;
            if (!isnan(waiting))
                plot_extend(out, &plot, time / unit, waiting, joined);
            joined = !isnan(waiting);
        }
        buf_puts(out, "'/>\n");
        buf_printf(&legend, "<span><i class=%s></i>%s</span>", lines[i].class, lines[i].name);
    }
    plot_end(out, buf_text(&legend));
    buf_puts(out, "</div>\n");
    buf_free(&legend);
}

void html_waiting(struct buf *out, const struct result *result)
{
    const struct job_figures *watch = result->watch;
    /* A result from a file may have times that no axis can show. */
    bool has_times =
        watch->history_period >= 1e-3 && watch->history_period < 1e9 && watch->seconds < 1e9;
    if (watch->history_length == 0 || !has_times)
        return;
    draw_map(out, result);
    if (watch->history_length > 1)
        draw_range(out, watch);
}
