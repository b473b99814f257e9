#include "tools/pgctl/output/table.h"

#include <stdlib.h>

enum {
    GAP = 2,
    NARROWEST_TEXT = 20,
    TALLEST_ROW = 8, /* hundreds of names that fold into no range must not fill the screen */
};

struct column_layout {
    size_t width;
    size_t cells;   /* the widest cell */
    size_t heading; /* the least that its heading needs, broken into words */
};

struct table_layout {
    struct column_layout *at;
    size_t count; /* of the columns that are drawn */
};

static const char WORD_BREAKS[] = "_ ";

static size_t longest_word(const char *name)
{
    size_t longest = 0;
    while (*name) {
        size_t length = strcspn(name, WORD_BREAKS);
        longest = MAX_OF(longest, length);
        name += length + (name[length] != '\0');
    }
    return longest;
}

static struct table_layout measure(const struct grid *grid)
{
    struct table_layout layout = {xcalloc(grid->column_count, sizeof *layout.at),
                                  grid->column_count};
    for (size_t i = 0; i < layout.count; i++) {
        struct column_layout *column = &layout.at[i];
        for (size_t row = 0; row < grid_row_count(grid); row++) {
            size_t cell = terminal_text_width(grid_cell(grid, row, i));
            column->cells = MAX_OF(column->cells, cell);
        }
        const char *name = grid->columns[i].name;
        size_t word = longest_word(name), unit = strlen(grid_unit(&grid->columns[i]));
        column->heading = MAX_OF(word, unit);
        column->width = MAX_OF(MAX_OF(strlen(name), unit), column->cells);
    }
    return layout;
}

/* Takes one column of the screen from the widest that can spare it; false if none can. */
static bool narrow(struct table_layout *layout, const struct grid *grid, bool may_wrap_text)
{
    struct column_layout *widest = NULL;
    for (size_t i = 0; i < layout->count; i++) {
        struct column_layout *column = &layout->at[i];
        bool may_wrap = may_wrap_text && !grid->columns[i].numeric;
        size_t least = may_wrap ? MIN_OF(column->cells, NARROWEST_TEXT) : column->cells;
        if (column->width > MAX_OF(least, column->heading) &&
            (!widest || column->width > widest->width))
            widest = column;
    }
    if (widest)
        widest->width--;
    return widest != NULL;
}

/* Headings are broken first, and then long text is wrapped. A number is never broken: columns go
 * instead, from the right. */
static void squeeze(struct table_layout *layout, const struct grid *grid, size_t room)
{
    for (;;) {
        size_t total = 0;
        for (size_t i = 0; i < layout->count; i++) {
            layout->at[i].width = MIN_OF(layout->at[i].width, room);
            total += GAP + layout->at[i].width;
        }
        if (total <= room)
            return;
        if (narrow(layout, grid, false) || narrow(layout, grid, true))
            continue;
        if (layout->count == 1)
            return;
        layout->count--;
    }
}

static void draw_cell(struct terminal *terminal, enum style style, const char *text, size_t width,
                      bool numeric)
{
    size_t needed = terminal_text_width(text);
    size_t slack = width - MIN_OF(needed, width);
    terminal_pad(terminal, GAP + (numeric ? slack : 0));
    terminal_write_cut(terminal, style, text, width);
    terminal_pad(terminal, numeric ? 0 : slack);
}

/* Line number `line` of a heading broken to `width`, then its unit; the caller frees it. */
static char *heading_line(const struct grid_column *column, size_t width, size_t line)
{
    const char *rest = column->name;
    for (; *rest; line--) {
        size_t length = MIN_OF(strlen(rest), width);
        while (length > 1 && rest[length] && !strchr(WORD_BREAKS, rest[length]))
            length--;
        if (line == 0)
            return xstrndup(rest, length);
        rest += length + (rest[length] != '\0');
    }
    return xstrdup(line == 0 ? grid_unit(column) : "");
}

static void draw_headings(struct terminal *terminal, const struct grid *grid,
                          const struct table_layout *layout)
{
    for (size_t line = 0;; line++) {
        struct strings texts = {0};
        bool any = false;
        for (size_t i = 0; i < layout->count; i++) {
            char *text = heading_line(&grid->columns[i], layout->at[i].width, line);
            strings_add(&texts, text);
            any |= *text != '\0';
            free(text);
        }
        for (size_t i = 0; any && i < texts.count; i++)
            draw_cell(terminal, STYLE_DIM, texts.at[i], layout->at[i].width,
                      grid->columns[i].numeric);
        strings_free(&texts);
        if (!any)
            return;
        terminal_newline(terminal);
    }
}

/* Draws the next line of each cell, and returns whether any has more. */
static bool draw_line(struct terminal *terminal, const struct grid *grid,
                      const struct table_layout *layout, const char **rests, bool is_last)
{
    bool more = false;
    for (size_t i = 0; i < layout->count; i++) {
        size_t width = layout->at[i].width;
        char *text = terminal_take_line(&rests[i], is_last ? SIZE_MAX : width);
        draw_cell(terminal, terminal_style_of(text), text, width, grid->columns[i].numeric);
        more |= *rests[i] != '\0';
        free(text);
    }
    terminal_newline(terminal);
    return more;
}

static void draw_row(struct terminal *terminal, const struct grid *grid,
                     const struct table_layout *layout, size_t row)
{
    struct buf *cells = xcalloc(layout->count, sizeof *cells);
    const char **rests = xcalloc(layout->count, sizeof *rests);
    for (size_t i = 0; i < layout->count; i++) {
        const char *cell = grid_cell(grid, row, i);
        text_append_printable(&cells[i], cell, strlen(cell));
        rests[i] = buf_text(&cells[i]);
    }
    for (int line = 1; draw_line(terminal, grid, layout, rests, line == TALLEST_ROW);)
        line++;
    for (size_t i = 0; i < layout->count; i++)
        buf_free(&cells[i]);
    free(cells);
    free(rests);
}

static void draw_omissions(struct terminal *terminal, size_t rows, size_t columns)
{
    if (rows == 0 && columns == 0)
        return;
    struct buf note = {0};
    buf_puts(&note, "  and");
    if (rows > 0)
        buf_printf(&note, " %zu more row%s%s", rows, rows == 1 ? "" : "s", columns ? "," : "");
    if (columns > 0)
        buf_printf(&note, " %zu more column%s", columns, columns == 1 ? "" : "s");
    terminal_write(terminal, STYLE_DIM, buf_text(&note));
    terminal_newline(terminal);
    buf_free(&note);
}

void table_draw(struct terminal *terminal, const struct grid *grid, enum grid_fit fit)
{
    if (grid->column_count == 0)
        return;
    struct table_layout layout = measure(grid);
    if (fit == GRID_FITTED)
        squeeze(&layout, grid, terminal->width);
    draw_headings(terminal, grid, &layout);
    for (size_t row = 0; row < grid_row_count(grid); row++)
        draw_row(terminal, grid, &layout, row);
    draw_omissions(terminal, grid->omitted, grid->column_count - layout.count);
    free(layout.at);
}

static void draw_facts(struct terminal *terminal, const struct grid *grid, size_t indent,
                       size_t wrapped_rows)
{
    size_t width = 0;
    for (size_t row = 0; row < grid_row_count(grid); row++)
        width = MAX_OF(width, strlen(grid_cell(grid, row, 0)));
    for (size_t row = 0; row < grid_row_count(grid); row++) {
        const char *name = grid_cell(grid, row, 0);
        terminal_pad(terminal, indent);
        terminal_write(terminal, STYLE_DIM, name);
        terminal_pad(terminal, width - strlen(name) + GAP);
        if (row < wrapped_rows) {
            terminal_wrap(terminal, indent + width + GAP, grid_cell(grid, row, 1));
        } else {
            terminal_write(terminal, STYLE_PLAIN, grid_cell(grid, row, 1));
            terminal_newline(terminal);
        }
    }
}

void table_draw_facts(struct terminal *terminal, const struct grid *grid, size_t indent)
{
    draw_facts(terminal, grid, indent, grid_row_count(grid));
}

void table_draw_facts_and_command(struct terminal *terminal, const struct grid *grid, size_t indent)
{
    draw_facts(terminal, grid, indent, grid_row_count(grid) - 1);
}
