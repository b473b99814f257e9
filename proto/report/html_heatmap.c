/* Bandwidth between every two hosts, against the median pair: a slow host is a cross, and a slow
 * path two dots. On a large cluster a cell covers several hosts and shows the worst among them,
 * so that one bad link stays visible. Hosts are in order of their leaves, where those are known, so
 * that a slow uplink is a cross with a sound centre. */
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
    MOST_BORDERS = 32,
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

/* A host, or a rank. */
struct heat_name {
    const char *text;
    const struct drawn_switch *leaf; /* NULL if none is known */
    size_t cell;
};

struct heat_map {
    struct heat_cell *pairs; /* slowest first */
    size_t pair_count;
    struct heat_name *names; /* by leaf, and then in natural order */
    size_t name_count;
    struct map by_name;
    double median;
    size_t per_cell, cells;
    double cell_size, margin, leaf_margin;
};

static char *name_of(const cJSON *figure, const char *column)
{
    struct buf name = {0};
    grid_format_value(&name, json_get(figure, column), NULL);
    return buf_take(&name);
}

static size_t column_of(const struct heat_name *name)
{
    return name->leaf ? name->leaf->first_column : SIZE_MAX;
}

static int compare_names(const void *left, const void *right)
{
    const struct heat_name *a = left, *b = right;
    if (column_of(a) != column_of(b))
        return column_of(a) < column_of(b) ? -1 : 1;
    return text_compare_natural(a->text, b->text);
}

static int compare_pairs(const void *left, const void *right)
{
    const struct heat_cell *a = left, *b = right;
    return (a->busbw > b->busbw) - (a->busbw < b->busbw);
}

static void gather(struct heat_map *map, const struct step_result *step,
                   const struct source *source)
{
    struct samples speeds = {0};
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures) {
        if (!figure_is_of(figure, source->table))
            continue;
        struct heat_cell pair = {name_of(figure, source->a), name_of(figure, source->b),
                                 json_number(figure, "busbw", 0)};
        *ARRAY_PUSH(map->pairs, map->pair_count) = pair;
        map_put_text(&map->by_name, pair.a, map);
        map_put_text(&map->by_name, pair.b, map);
        if (pair.busbw > 0)
            samples_add(&speeds, pair.busbw);
    }
    map->median = speeds.count ? samples_median(&speeds) : 0;
    samples_free(&speeds);
}

static void order_names(struct heat_map *map, const struct map *leaves)
{
    MAP_FOREACH(entry, &map->by_name) {
        const char *text = map_key(entry, NULL);
        *ARRAY_PUSH(map->names, map->name_count) =
            (struct heat_name){text, map_get_text(leaves, text)};
    }
    qsort(map->names, map->name_count, sizeof *map->names, compare_names);
}

static size_t count_on_leaf(const struct heat_map *map, size_t first)
{
    size_t end = first;
    while (end < map->name_count && map->names[end].leaf == map->names[first].leaf)
        end++;
    return end - first;
}

/* A cell has part of one leaf, or whole leaves, so that a slow leaf does not colour half of the
 * next. */
static void fill_cells(struct heat_map *map)
{
    size_t room = 0; /* for further leaves */
    map->cells = 0;
    for (size_t first = 0, count; first < map->name_count; first += count) {
        count = count_on_leaf(map, first);
        if (count <= room) {
            for (size_t i = 0; i < count; i++)
                map->names[first + i].cell = map->cells - 1;
            room -= count;
            continue;
        }
        for (size_t i = 0; i < count; i++)
            map->names[first + i].cell = map->cells + i / map->per_cell;
        map->cells = map->names[first + count - 1].cell + 1;
        room = map->per_cell - MIN_OF(count, map->per_cell);
    }
}

static double room_for(size_t letters)
{
    return letters ? (double)((MIN_OF(letters, LONGEST_LABEL) + 3) * LETTER_WIDTH) : 0;
}

static void lay_out(struct heat_map *map)
{
    qsort(map->pairs, map->pair_count, sizeof *map->pairs, compare_pairs);
    map->per_cell = (map->name_count + MOST_CELLS - 1) / MOST_CELLS;
    for (fill_cells(map); map->cells > MOST_CELLS; fill_cells(map))
        map->per_cell += 1 + map->per_cell / 16;
    map->cell_size = fmin(LARGEST_CELL, floor((double)SIDE / (double)map->cells));
    size_t longest = 1, longest_leaf = 0;
    for (struct heat_name *name = map->names; name < map->names + map->name_count; name++) {
        map_put_text(&map->by_name, name->text, name);
        longest = MAX_OF(longest, strlen(name->text));
        longest_leaf = MAX_OF(longest_leaf, name->leaf ? strlen(name->leaf->name) : 0);
    }
    map->margin = room_for(longest);
    map->leaf_margin = room_for(longest_leaf);
}

static size_t cell_of(const struct heat_map *map, const char *name)
{
    return ((const struct heat_name *)map_get_text(&map->by_name, name))->cell;
}

static void draw_cell(struct buf *out, const struct heat_map *map, const struct heat_cell *pair,
                      size_t row, size_t column)
{
    double x = map->margin + (double)column * map->cell_size;
    double y = map->margin + (double)row * map->cell_size;
    size_t shade = html_shade(pair->busbw, map->median);
    buf_printf(out, "<rect class=h%zu x=%.0f y=%.0f width=%.0f height=%.0f><title>", shade, x, y,
               map->cell_size - 1, map->cell_size - 1);
    html_text(out, pair->a);
    buf_puts(out, " and ");
    html_text(out, pair->b);
    buf_puts(out, ": ");
    grid_format_number(out, pair->busbw);
    buf_puts(out, " GB/s</title></rect>\n");
    int digits = pair->busbw < 0.001 ? 1 : pair->busbw < 0.01 ? 2 : 3; /* that fit a cell */
    if (map->cell_size >= SMALLEST_NUMBERED_CELL)
        buf_printf(out, "<text class='cell on%zu' x=%.0f y=%.0f>%.*g</text>\n", shade,
                   x + map->cell_size / 2, y + map->cell_size / 2 + 4, digits, pair->busbw);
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
    /* A cell of several hosts has pairs of its own, tested or not. */
    for (size_t i = 0; map->per_cell == 1 && i < map->cells; i++)
        if (!drawn[i * map->cells + i])
            html_diagonal_cell(out, map->margin + (double)i * map->cell_size, map->cell_size - 1);
    free(drawn);
}

static void draw_labels(struct buf *out, const struct heat_map *map)
{
    size_t stride = (size_t)ceil(LABEL_HEIGHT / map->cell_size), next = 0;
    for (const struct heat_name *own = map->names; own < map->names + map->name_count; own++) {
        if (own->cell < next)
            continue;
        next = own->cell + stride;
        double middle = map->margin + ((double)own->cell + 0.5) * map->cell_size + 3;
        /* A shared row under one host's bare name would seem to accuse that host. */
        char *name = xasprintf("%s%s", own->text, map->per_cell > 1 ? "..." : "");
        buf_printf(out, "<text x=%.0f y=%.0f text-anchor=end>", map->margin - 5, middle);
        html_text(out, name);
        buf_printf(out, "</text><text transform='translate(%.0f %.0f) rotate(-90)'>", middle,
                   map->margin - 5);
        html_text(out, name);
        buf_puts(out, "</text>\n");
        free(name);
    }
}

static const struct drawn_switch *ancestor(const struct drawn_switch *own, int steps)
{
    while (own && steps-- > 0)
        own = own->parent;
    return own;
}

static bool starts_group(const struct heat_name *name, int steps)
{
    return ancestor(name->leaf, steps) != ancestor(name[-1].leaf, steps);
}

static size_t count_borders(const struct heat_map *map, int steps)
{
    size_t count = 0;
    for (size_t i = 1; i < map->name_count; i++)
        count += starts_group(&map->names[i], steps);
    return count;
}

/* Between leaves or, where lines would hide the cells, between the switches above them. */
static void draw_borders(struct buf *out, const struct heat_map *map, double side)
{
    int steps = 0;
    while (count_borders(map, steps) > MOST_BORDERS)
        steps++;
    for (size_t i = 1; i < map->name_count; i++) {
        double at = map->margin + (double)map->names[i].cell * map->cell_size - 0.5;
        if (starts_group(&map->names[i], steps))
            buf_printf(out, "<path class=border d='M%.0f %.1fh%.0fM%.1f %.0fv%.0f'></path>\n",
                       map->margin, at, side, at, map->margin, side);
    }
}

/* `taken` says for each pixel of the side whether a label is there. */
static void label_leaves(struct buf *out, const struct heat_map *map, bool accused, bool *taken)
{
    for (size_t first = 0, count; first < map->name_count; first += count) {
        count = count_on_leaf(map, first);
        const struct heat_name *own = &map->names[first];
        size_t middle =
            (size_t)((double)(own->cell + own[count - 1].cell + 1) * map->cell_size / 2);
        if (!own->leaf || own->leaf->accused != accused || taken[middle] ||
            taken[middle + LABEL_HEIGHT - 1])
            continue;
        memset(&taken[middle], true, LABEL_HEIGHT);
        buf_printf(out, "<text class='leaf%s' x=%.0f y=%.0f>", accused ? " accused" : "",
                   map->margin + (double)map->cells * map->cell_size + 5,
                   map->margin + (double)middle + 3);
        html_text(out, own->leaf->name);
        buf_puts(out, count < map->per_cell && !accused ? "...</text>\n" : "</text>\n");
    }
}

static void draw_leaves(struct buf *out, const struct heat_map *map, double side)
{
    bool taken[SIDE + LABEL_HEIGHT] = {0};
    draw_borders(out, map, side);
    label_leaves(out, map, true, taken);
    label_leaves(out, map, false, taken);
}

static void draw_legend(struct buf *out, const struct heat_map *map)
{
    html_shade_legend(out);
    if (map->per_cell > 1)
        buf_printf(out, "<p class=note>Each cell is the slowest of %s%zu by %zu.</p>\n",
                   map->leaf_margin > 0 ? "up to " : "", map->per_cell, map->per_cell);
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

static void draw(struct buf *out, struct heat_map *map, const struct map *leaves, const char *noun)
{
    order_names(map, leaves);
    lay_out(map);
    double side = (double)map->cells * map->cell_size - 1, whole = map->margin + side + 1;
    buf_printf(out, "<figure class=heat><figcaption>Bus bandwidth between %s <small>GB/s, median ",
               noun);
    grid_format_number(out, map->median);
    buf_printf(out, "</small></figcaption>\n<div class=beside>");
    buf_printf(out, "<svg width=%.0f viewBox='0 0 %.0f %.0f' role=img aria-label='Heat map'>\n",
               whole + map->leaf_margin, whole + map->leaf_margin, whole);
    buf_printf(out, "<rect class=untested x=%.0f y=%.0f width=%.0f height=%.0f></rect>\n",
               map->margin, map->margin, side, side);
    draw_cells(out, map);
    draw_labels(out, map);
    draw_leaves(out, map, side);
    buf_puts(out, "</svg>\n");
    list_slowest(out, map);
    buf_puts(out, "</div>\n");
    draw_legend(out, map);
    buf_puts(out, "</figure>\n");
}

void html_heat_map(struct buf *out, const struct step_result *step,
                   const struct switch_layout *layout)
{
    struct map leaves = switch_layout_index_hosts(layout);
    bool drawn = false;
    for (size_t i = 0; i < COUNT_OF(sources) && !drawn; i++) {
        struct heat_map map = {0};
        gather(&map, step, &sources[i]);
        drawn = map.pair_count > 0;
        if (drawn)
            draw(out, &map, &leaves, sources[i].noun);
        for (size_t pair = 0; pair < map.pair_count; pair++) {
            free(map.pairs[pair].a);
            free(map.pairs[pair].b);
        }
        free(map.pairs);
        free(map.names);
        map_clear(&map.by_name, NULL);
    }
    map_clear(&leaves, NULL);
}
