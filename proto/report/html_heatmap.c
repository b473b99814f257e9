/* Bandwidth between every two hosts, against the median pair: a slow host is a cross, and a slow
 * path two dots. On a large cluster a cell covers several hosts and shows the worst among them,
 * so that one bad link stays visible. */
#include <math.h>
#include <stdlib.h>

#include "proto/report/html.h"
#include "proto/report/overview.h"
#include "proto/util/map.h"
#include "proto/util/stats.h"

enum {
    MOST_CELLS = 96, /* along a side */
    SIDE = 576,
    LARGEST_CELL = 52,
    SMALLEST_NUMBERED_CELL = 40,
    LABEL_HEIGHT = 13,
    LETTER_WIDTH = 7,
    LONGEST_LABEL = 24,
    SLOWEST_LISTED = 8,
};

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

/* Where the pairs come from: hosts, or on a single host, its ranks. */
static const struct source {
    const char *table, *a, *b, *noun;
} sources[] = {
    {"pair_bandwidth", "host_a", "host_b", "hosts"},
    {"rank_pair_bandwidth", "rank_a", "rank_b", "ranks"},
};

struct heat_cell {
    char *a, *b;
    double busbw;
};

struct heat_map {
    struct heat_cell *pairs; /* slowest first */
    size_t pair_count;
    struct strings names; /* in natural order */
    double median;
    size_t per_cell, cells;
    double cell_size, margin;
};

static char *name_of(const cJSON *figure, const char *column)
{
    struct buf name = {0};
    grid_format_value(&name, json_get(figure, column), NULL);
    return buf_take(&name);
}

static int compare_names(const void *left, const void *right)
{
    return text_compare_natural(*(char *const *)left, *(char *const *)right);
}

static int compare_pairs(const void *left, const void *right)
{
    const struct heat_cell *a = left, *b = right;
    return (a->busbw > b->busbw) - (a->busbw < b->busbw);
}

static void gather(struct heat_map *map, const struct step_result *step,
                   const struct source *source)
{
    struct map seen = {0};
    struct samples speeds = {0};
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures) {
        if (!overview_is_figure_of(figure, source->table))
            continue;
        struct heat_cell pair = {name_of(figure, source->a), name_of(figure, source->b),
                                 json_number(figure, "busbw", 0)};
        *ARRAY_PUSH(map->pairs, map->pair_count) = pair;
        map_put_text(&seen, pair.a, map);
        map_put_text(&seen, pair.b, map);
        if (pair.busbw > 0)
            samples_add(&speeds, pair.busbw);
    }
    MAP_FOREACH(entry, &seen)
        strings_add(&map->names, map_key(entry, NULL));
    map->median = speeds.count ? samples_median(&speeds) : 0;
    map_clear(&seen, NULL);
    samples_free(&speeds);
}

static void lay_out(struct heat_map *map)
{
    qsort(map->names.at, map->names.count, sizeof *map->names.at, compare_names);
    qsort(map->pairs, map->pair_count, sizeof *map->pairs, compare_pairs);
    map->per_cell = (map->names.count + MOST_CELLS - 1) / MOST_CELLS;
    map->cells = (map->names.count + map->per_cell - 1) / map->per_cell;
    map->cell_size = fmin(LARGEST_CELL, floor((double)SIDE / (double)map->cells));
    size_t longest = 0;
    for (size_t i = 0; i < map->names.count; i++)
        longest = MAX_OF(longest, strlen(map->names.at[i]));
    map->margin = (double)((MIN_OF(longest, LONGEST_LABEL) + 3) * LETTER_WIDTH);
}

static size_t cell_of(const struct heat_map *map, const char *name)
{
    char **found = bsearch(&name, map->names.at, map->names.count, sizeof name, compare_names);
    return found ? (size_t)(found - map->names.at) / map->per_cell : 0;
}

static size_t shade_of(const struct heat_map *map, double busbw)
{
    size_t shade = 0;
    while (shade + 1 < COUNT_OF(shades) &&
           (busbw <= 0 || busbw < shades[shade].least * map->median))
        shade++;
    return shade;
}

static void draw_cell(struct buf *out, const struct heat_map *map, const struct heat_cell *pair,
                      size_t row, size_t column)
{
    double x = map->margin + (double)column * map->cell_size;
    double y = map->margin + (double)row * map->cell_size;
    size_t shade = shade_of(map, pair->busbw);
    buf_printf(out, "<rect class=h%zu x=%.0f y=%.0f width=%.0f height=%.0f><title>", shade, x, y,
               map->cell_size - 1, map->cell_size - 1);
    html_text(out, pair->a);
    buf_puts(out, " and ");
    html_text(out, pair->b);
    buf_puts(out, ": ");
    grid_format_number(out, pair->busbw);
    buf_puts(out, " GB/s</title></rect>\n");
    if (map->cell_size >= SMALLEST_NUMBERED_CELL)
        buf_printf(out, "<text class='cell on%zu' x=%.0f y=%.0f>%.3g</text>\n", shade,
                   x + map->cell_size / 2, y + map->cell_size / 2 + 4, pair->busbw);
}

static void draw_cells(struct buf *out, const struct heat_map *map)
{
    bool *drawn = xcalloc(map->cells * map->cells, sizeof *drawn);
    for (const struct heat_cell *pair = map->pairs; pair < map->pairs + map->pair_count; pair++) {
        size_t a = cell_of(map, pair->a), b = cell_of(map, pair->b);
        if (drawn[a * map->cells + b])
            continue;
        drawn[a * map->cells + b] = drawn[b * map->cells + a] = true;
        draw_cell(out, map, pair, a, b);
        if (a != b)
            draw_cell(out, map, pair, b, a);
    }
    free(drawn);
}

static void draw_labels(struct buf *out, const struct heat_map *map)
{
    size_t stride = (size_t)ceil(LABEL_HEIGHT / map->cell_size);
    for (size_t cell = 0; cell < map->cells; cell += stride) {
        double middle = map->margin + ((double)cell + 0.5) * map->cell_size + 3;
        /* A shared row under one host's bare name would seem to accuse that host. */
        char *name =
            xasprintf("%s%s", map->names.at[cell * map->per_cell], map->per_cell > 1 ? "..." : "");
        buf_printf(out, "<text x=%.0f y=%.0f text-anchor=end>", map->margin - 5, middle);
        html_text(out, name);
        buf_printf(out, "</text><text transform='translate(%.0f %.0f) rotate(-90)'>", middle,
                   map->margin - 5);
        html_text(out, name);
        buf_puts(out, "</text>\n");
        free(name);
    }
}

static void draw_legend(struct buf *out, const struct heat_map *map)
{
    buf_puts(out, "<p class=legend>");
    for (size_t i = 0; i < COUNT_OF(shades); i++)
        buf_printf(out, "<span><i class=h%zu></i>%s</span>", i, shades[i].label);
    buf_puts(out, "<span><i class=untested></i>not tested</span></p>\n");
    if (map->per_cell > 1)
        buf_printf(out, "<p class=note>Each cell is the slowest of %zu by %zu.</p>\n",
                   map->per_cell, map->per_cell);
}

static void list_slowest(struct buf *out, const struct heat_map *map)
{
    struct grid grid = {0};
    grid_add_column(&grid, "slowest pairs", NULL, false);
    grid_add_column(&grid, "busbw", "GB/s", true);
    grid_add_column(&grid, "of median", NULL, true);
    for (size_t i = 0; i < map->pair_count && i < SLOWEST_LISTED; i++) {
        const struct heat_cell *pair = &map->pairs[i];
        struct buf speed = {0};
        grid_format_number(&speed, pair->busbw);
        strings_addf(&grid.cells, "%s and %s", pair->a, pair->b);
        grid_take(&grid, &speed);
        strings_addf(&grid.cells, "%.0f%%", map->median > 0 ? 100 * pair->busbw / map->median : 0);
    }
    html_grid(out, &grid);
    grid_free(&grid);
}

static void draw(struct buf *out, struct heat_map *map, const char *noun)
{
    lay_out(map);
    double side = (double)map->cells * map->cell_size - 1, whole = map->margin + side + 1;
    buf_printf(out, "<figure class=heat><figcaption>Bus bandwidth between %s <small>GB/s, median ",
               noun);
    grid_format_number(out, map->median);
    buf_printf(out, "</small></figcaption>\n<div class=beside>");
    buf_printf(out, "<svg width=%.0f viewBox='0 0 %.0f %.0f' role=img aria-label='Heat map'>\n",
               whole, whole, whole);
    buf_printf(out, "<rect class=untested x=%.0f y=%.0f width=%.0f height=%.0f></rect>\n",
               map->margin, map->margin, side, side);
    draw_cells(out, map);
    draw_labels(out, map);
    buf_puts(out, "</svg>\n");
    list_slowest(out, map);
    buf_puts(out, "</div>\n");
    draw_legend(out, map);
    buf_puts(out, "</figure>\n");
}

void html_heat_map(struct buf *out, const struct step_result *step)
{
    bool drawn = false;
    for (size_t i = 0; i < COUNT_OF(sources) && !drawn; i++) {
        struct heat_map map = {0};
        gather(&map, step, &sources[i]);
        drawn = map.pair_count > 0;
        if (drawn)
            draw(out, &map, sources[i].noun);
        for (size_t pair = 0; pair < map.pair_count; pair++) {
            free(map.pairs[pair].a);
            free(map.pairs[pair].b);
        }
        free(map.pairs);
        strings_free(&map.names);
    }
}
