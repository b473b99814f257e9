/* The switches as rows of boxes, each above its children. A bar over a box is the speed across its
 * uplinks, and one under a leaf is the speed inside it, both against the median of their row. Where
 * there are more boxes than room, the accused and the slowest are the ones that are drawn. */
#include <math.h>
#include <stdlib.h>

#include "proto/report/html.h"
#include "proto/report/overview.h"
#include "proto/util/stats.h"

enum {
    LABELS = 216, /* to the left of the boxes */
    WIDTH = 768,
    NARROWEST = 4,
    BOX_HEIGHT = 24,
    BAR_HEIGHT = 18,
    LETTER_WIDTH = 7,
    FEWEST_LETTERS = 5,
    ROOM_FOR_NUMBER = 32,
    MOST_LISTED = 8,
};

struct tier_cell {
    const struct drawn_switch *own;
    double speed; /* NaN if it was not measured, and for a box */
};

struct tier_row {
    struct tier_cell *cells; /* the accused first, then the slowest */
    size_t count;
    double median;
};

struct tier_picture {
    const struct step_result *step;
    const struct switch_layout *layout;
    struct buf rows;
    int height;
    struct grid listed;
};

static int by_concern(const void *left, const void *right)
{
    const struct tier_cell *a = left, *b = right;
    double x = isnan(a->speed) ? INFINITY : a->speed, y = isnan(b->speed) ? INFINITY : b->speed;
    if (a->own->accused != b->own->accused)
        return a->own->accused ? -1 : 1;
    if (x != y)
        return x < y ? -1 : 1;
    return (a->own > b->own) - (a->own < b->own);
}

/* `column` is that of the speed, or "" for none. */
static struct tier_row gather(const struct switch_layout *layout, int tier, const char *column)
{
    struct tier_row row = {0};
    struct samples speeds = {0};
    for (const struct drawn_switch *own = layout->at; own < layout->at + layout->count; own++) {
        if (own->tier != tier)
            continue;
        double speed = json_number(own->figure, column, NAN);
        *ARRAY_PUSH(row.cells, row.count) = (struct tier_cell){own, speed};
        if (speed > 0)
            samples_add(&speeds, speed);
    }
    row.median = speeds.count ? samples_median(&speeds) : 0;
    samples_free(&speeds);
    if (row.count > 1)
        qsort(row.cells, row.count, sizeof *row.cells, by_concern);
    return row;
}

struct tier_span {
    int x, width; /* 0 wide if another has its place */
};

/* `taken` has one flag for each NARROWEST of the width. */
static struct tier_span take_span(const struct switch_layout *layout,
                                  const struct drawn_switch *own, bool *taken)
{
    size_t slots = WIDTH / NARROWEST, first = own->first_column * slots / layout->columns;
    size_t end = MAX_OF((own->first_column + own->columns) * slots / layout->columns, first + 1);
    first += taken[first];
    if (first == end)
        return (struct tier_span){0};
    taken[first] = true;
    return (struct tier_span){LABELS + (int)first * NARROWEST, (int)(end - first) * NARROWEST - 1};
}

static void append_speed(struct buf *out, const char *before, const cJSON *figure,
                         const char *column)
{
    if (!cJSON_IsNumber(json_get(figure, column)))
        return;
    buf_puts(out, before);
    grid_format_number(out, json_number(figure, column, 0));
    buf_puts(out, " GB/s");
}

static void draw_rectangle(struct tier_picture *picture, const struct drawn_switch *own,
                           const char *class, struct tier_span span, int height)
{
    struct buf *out = &picture->rows;
    buf_printf(out, "<rect class='%s' x=%d y=%d width=%d height=%d><title>", class, span.x,
               picture->height, span.width, height - 2);
    html_text(out, own->name);
    append_speed(out, "; inside ", own->figure, "inside");
    append_speed(out, "; across ", own->figure, "across");
    append_speed(out, "; alone ", own->figure, "alone");
    buf_puts(out, "</title></rect>\n");
}

static void draw_box(struct tier_picture *picture, const struct drawn_switch *own,
                     struct tier_span span)
{
    draw_rectangle(picture, own, own->accused ? "switch accused" : "switch", span, BOX_HEIGHT);
    size_t length = strlen(own->name), room = (size_t)span.width / LETTER_WIDTH;
    if (length > room && room < FEWEST_LETTERS)
        return;
    buf_printf(&picture->rows, "<text class='name%s' x=%d y=%d>", own->accused ? " on-accused" : "",
               span.x + span.width / 2, picture->height + BOX_HEIGHT / 2 + 3);
    /* Switches' names differ at their ends. */
    buf_puts(&picture->rows, length > room ? "&hellip;" : "");
    html_text(&picture->rows, own->name + (length > room ? length - room + 1 : 0));
    buf_puts(&picture->rows, "</text>\n");
}

static void draw_boxes(struct tier_picture *picture, int tier)
{
    struct tier_row row = gather(picture->layout, tier, "");
    bool taken[WIDTH / NARROWEST] = {0};
    for (size_t i = 0; i < row.count; i++) {
        struct tier_span span = take_span(picture->layout, row.cells[i].own, taken);
        if (span.width > 0)
            draw_box(picture, row.cells[i].own, span);
    }
    picture->height += row.count > 0 ? BOX_HEIGHT : 0;
    free(row.cells);
}

static void draw_bar(struct tier_picture *picture, const struct tier_cell *cell, double median,
                     struct tier_span span)
{
    size_t shade = html_shade(cell->speed, median);
    char *class = isnan(cell->speed) ? xstrdup("untested") : xasprintf("h%zu", shade);
    draw_rectangle(picture, cell->own, class, span, BAR_HEIGHT);
    free(class);
    if (span.width >= ROOM_FOR_NUMBER && !isnan(cell->speed))
        buf_printf(&picture->rows, "<text class='cell on%zu' x=%d y=%d>%.3g</text>\n", shade,
                   span.x + span.width / 2, picture->height + BAR_HEIGHT / 2 + 3, cell->speed);
}

/* Traffic of `tier` turns round at a switch of that tier. */
static void name_traffic(struct buf *out, int tier)
{
    if (tier <= 1)
        buf_puts(out, tier == 0 ? "inside a leaf" : "leaf to leaf");
    else
        buf_printf(out, "through tier %d", tier);
}

static void draw_label(struct tier_picture *picture, int traffic)
{
    struct buf *out = &picture->rows;
    buf_printf(out, "<text x=%d y=%d text-anchor=end>", LABELS - 8,
               picture->height + BAR_HEIGHT / 2 + 3);
    name_traffic(out, traffic);
    const cJSON *figure;
    cJSON_ArrayForEach(figure, picture->step->figures) {
        if (figure_is_of(figure, "tier_bandwidth") && json_int(figure, "tier", -1) == traffic) {
            append_speed(out, ": ", figure, "busbw");
            if (traffic > 0 && json_number(figure, "ratio", -1) >= 0)
                buf_printf(out, ", %.0f%%", 100 * json_number(figure, "ratio", 0));
            break;
        }
    }
    buf_puts(out, "</text>\n");
}

/* A box may be too narrow for its name, so those that stand out are also listed. */
static void list_slowest(struct grid *grid, const struct tier_row *row, int traffic)
{
    size_t listed = 0;
    for (const struct tier_cell *cell = row->cells; cell < row->cells + row->count; cell++) {
        if (isnan(cell->speed) || (!cell->own->accused && html_shade(cell->speed, row->median) < 2))
            continue;
        if (++listed > MOST_LISTED) {
            grid->omitted++;
            continue;
        }
        struct buf text = {0};
        grid_add(grid, cell->own->name);
        name_traffic(&text, traffic);
        grid_take(grid, &text);
        grid_format_number(&text, cell->speed);
        grid_take(grid, &text);
        strings_addf(&grid->cells, "%.0f%%", row->median > 0 ? 100 * cell->speed / row->median : 0);
    }
}

static bool has_speeds(const struct tier_row *row)
{
    for (size_t i = 0; i < row->count; i++)
        if (!isnan(row->cells[i].speed))
            return true;
    return false;
}

static void draw_bars(struct tier_picture *picture, int traffic)
{
    struct tier_row row = traffic == 0 ? gather(picture->layout, 0, "inside")
                                       : gather(picture->layout, traffic - 1, "across");
    bool taken[WIDTH / NARROWEST] = {0};
    if (has_speeds(&row)) {
        for (size_t i = 0; i < row.count; i++) {
            struct tier_span span = take_span(picture->layout, row.cells[i].own, taken);
            if (span.width > 0)
                draw_bar(picture, &row.cells[i], row.median, span);
        }
        draw_label(picture, traffic);
        list_slowest(&picture->listed, &row, traffic);
        picture->height += BAR_HEIGHT;
    }
    free(row.cells);
}

static void draw_notes(struct buf *out, const struct switch_layout *layout)
{
    bool accused = false, inferred = false;
    for (size_t i = 0; i < layout->count; i++) {
        accused |= layout->at[i].accused;
        inferred |= json_flag(layout->at[i].figure, "inferred");
    }
    buf_printf(out, "<p class=note>Colours compare each bar with its row.%s%s</p>\n",
               accused ? " A finding names the switches in red." : "",
               inferred ? " These groups were inferred from the measurements." : "");
}

void html_tiers(struct buf *out, const struct step_result *step, const struct switch_layout *layout)
{
    if (layout->count == 0)
        return;
    struct tier_picture picture = {step, layout};
    grid_add_column(&picture.listed, "switch", NULL, false);
    grid_add_column(&picture.listed, "pairs", NULL, false);
    grid_add_column(&picture.listed, "busbw", "GB/s", true);
    grid_add_column(&picture.listed, "of median", NULL, true);
    for (int tier = layout->tiers; tier-- > 0;) {
        draw_bars(&picture, tier + 1);
        draw_boxes(&picture, tier);
    }
    draw_bars(&picture, 0);

    buf_printf(out,
               "<figure class=tiers><figcaption>Bus bandwidth by switch <small>GB/s of a pair, "
               "with all pairs at once</small></figcaption>\n"
               "<svg width=%d viewBox='0 0 %d %d' role=img aria-label=Tiers>\n%s</svg>\n",
               LABELS + WIDTH, LABELS + WIDTH, picture.height, buf_text(&picture.rows));
    draw_notes(out, layout);
    html_grid(out, &picture.listed);
    buf_puts(out, "</figure>\n");
    grid_free(&picture.listed);
    buf_free(&picture.rows);
}
