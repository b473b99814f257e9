/* A cell for each GPU, shaded by its speed against its peers. A host is a column, or several if it
 * has many GPUs, and the columns wrap into bands like text. A slow host is then a stripe. Past
 * 2,048 columns several share one, which shows the worst among them. */
#include <math.h>
#include <stdlib.h>

#include "proto/report/html.h"

enum {
    WIDTH = 980,
    MARGIN = 5, /* for the rings */
    SMALLEST_RING = 5,
    TALLEST_COLUMN = 8,
    MOST_COLUMNS = 2048,
    LARGEST_CELL = 16,
    SMALLEST_CELL = 3,
    SMALLEST_PARTED_CELL = 6,
    BANDS_WANTED = 2,
    LABEL_HEIGHT = 20,
    LABEL_GAP = 24,
    LETTER_WIDTH = 7,
    MOST_TITLED = 256, /* a title takes ten times the bytes of a bare cell */
    MOST_RINGS = 64,
};

struct gpu_cell {
    const struct gpu_figure *gpu; /* NULL for none */
    size_t paint;
};

struct gpu_map {
    struct gpu_cell *cells; /* column by column */
    size_t columns, rows, per_column, per_band;
    size_t pitch, size; /* of a cell, with its gap and without */
};

/* Moves on to the place of GPU number `i`, from that of the one before. */
static void advance(const struct peer_group *group, size_t i, size_t *column, size_t *row)
{
    if (i > 0 && (++*row == TALLEST_COLUMN || !streq(group->at[i].host, group->at[i - 1].host))) {
        ++*column;
        *row = 0;
    }
}

static struct gpu_map lay_out(const struct peer_group *group)
{
    struct gpu_map map = {.rows = 1};
    size_t column = 0, row = 0;
    for (size_t i = 0; i < group->count; i++) {
        advance(group, i, &column, &row);
        map.rows = MAX_OF(map.rows, row + 1);
    }
    map.per_column = column / MOST_COLUMNS + 1;
    map.columns = column / map.per_column + 1;
    size_t room = WIDTH - 2 * MARGIN, per_band = (map.columns + BANDS_WANTED - 1) / BANDS_WANTED;
    map.pitch = MAX_OF(MIN_OF(room / per_band, LARGEST_CELL), SMALLEST_CELL);
    map.size = map.pitch - (map.pitch >= SMALLEST_PARTED_CELL);
    map.per_band = room / map.pitch;

    map.cells = xcalloc(map.columns * map.rows, sizeof *map.cells);
    column = row = 0;
    for (size_t i = 0; i < group->count; i++) {
        advance(group, i, &column, &row);
        struct gpu_cell *cell = &map.cells[column / map.per_column * map.rows + row];
        if (!cell->gpu || gpu_figure_compare_concern(&group->at[i], cell->gpu) < 0)
            *cell = (struct gpu_cell){&group->at[i], html_gpu_paint(&group->at[i])};
    }
    return map;
}

static size_t left_of(const struct gpu_map *map, size_t cell)
{
    return MARGIN + cell / map->rows % map->per_band * map->pitch;
}

static size_t top_of(const struct gpu_map *map, size_t cell)
{
    size_t band = cell / map->rows / map->per_band;
    return band * (LABEL_HEIGHT + map->rows * map->pitch) + LABEL_HEIGHT +
           cell % map->rows * map->pitch;
}

static void draw_titled_cells(struct buf *out, const struct gpu_map *map)
{
    for (size_t i = 0; i < map->columns * map->rows; i++) {
        const struct gpu_cell *cell = &map->cells[i];
        if (!cell->gpu)
            continue;
        buf_printf(out, "<rect class=%s x=%zu y=%zu width=%zu height=%zu>",
                   html_gpu_paints[cell->paint], left_of(map, i), top_of(map, i), map->size,
                   map->size);
        html_gpu_title(out, cell->gpu);
        buf_puts(out, "</rect>\n");
    }
}

/* All the cells of a paint are one path, with a stroke for each run of them down a column. */
static void draw_bare_cells(struct buf *out, const struct gpu_map *map, size_t paint)
{
    struct buf path = {0};
    for (size_t first = 0, end; first < map->columns * map->rows; first = end) {
        end = first + 1;
        if (!map->cells[first].gpu || map->cells[first].paint != paint)
            continue;
        while (end % map->rows && map->cells[end].gpu && map->cells[end].paint == paint)
            end++;
        buf_printf(&path, "M%zu %zuv%zu", left_of(map, first), top_of(map, first),
                   (end - first) * map->pitch);
    }
    if (path.length > 0)
        buf_printf(out,
                   "<path class='cells %s' stroke-width=%zu transform='translate(%.1f)' d='%s'/>\n",
                   html_gpu_paints[paint], map->size, (double)map->size / 2, buf_text(&path));
    buf_free(&path);
}

/* One cell of three pixels is easily missed. */
static void draw_rings(struct buf *out, const struct gpu_map *map)
{
    double half = (double)map->size / 2;
    for (size_t i = 0, rings = 0; i < map->columns * map->rows && rings < MOST_RINGS; i++) {
        const struct gpu_figure *gpu = map->cells[i].gpu;
        if (!gpu || !gpu_figure_is_faulty(gpu))
            continue;
        buf_printf(out, "<circle class=ring cx=%.1f cy=%.1f r=%.1f>",
                   (double)left_of(map, i) + half, (double)top_of(map, i) + half,
                   fmax(half + 2, SMALLEST_RING));
        html_gpu_title(out, gpu);
        buf_puts(out, "</circle>\n");
        rings++;
    }
}

static void draw_labels(struct buf *out, const struct gpu_map *map)
{
    size_t free_from = 0;
    for (size_t column = 0; column < map->columns; column++) {
        size_t cell = column * map->rows, left = left_of(map, cell);
        const char *host = map->cells[cell].gpu->host;
        size_t right = left + (strlen(host) + 1) * LETTER_WIDTH;
        if (column % map->per_band > 0 && (left < free_from || right > WIDTH))
            continue;
        free_from = right + LABEL_GAP;
        buf_printf(out, "<path class=tick d='M%zu.5 %zuv-12'/><text x=%zu y=%zu>", left,
                   top_of(map, cell), left + 3, top_of(map, cell) - 4);
        html_text(out, host);
        buf_puts(out, "</text>\n");
    }
}

void html_gpu_map(struct buf *out, const struct peer_group *group)
{
    struct gpu_map map = lay_out(group);
    size_t height = top_of(&map, map.columns * map.rows - 1) + map.pitch + MARGIN;
    buf_printf(out, "<svg viewBox='0 0 %d %zu' role=img aria-label='GPUs by host'>\n", WIDTH,
               height);
    draw_labels(out, &map);
    if (group->count <= MOST_TITLED)
        draw_titled_cells(out, &map);
    else
        for (size_t paint = 0; html_gpu_paints[paint]; paint++)
            draw_bare_cells(out, &map, paint);
    draw_rings(out, &map);
    buf_puts(out, "</svg>\n");
    if (map.per_column > 1)
        buf_printf(out, "<p class=note>Each cell is the worst of up to %zu.</p>\n", map.per_column);
    free(map.cells);
}
