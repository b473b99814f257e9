#include "proto/report/html.h"

#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/report/page.h"

extern const unsigned char embedded_page_css[];

void html_text(struct buf *out, const char *text)
{
    struct buf shown = {0};
    text_append_printable(&shown, text, strlen(text));
    for (size_t i = 0; i < shown.length; i++) {
        if (strchr("<>&\"'", shown.data[i]))
            buf_printf(out, "&#%d;", shown.data[i]);
        else
            buf_append(out, &shown.data[i], 1);
    }
    buf_free(&shown);
}

void html_take(struct buf *out, struct buf *text)
{
    html_text(out, buf_text(text));
    buf_free(text);
}

void html_caption(struct buf *out, const char *title, const char *detail)
{
    html_text(out, title);
    buf_puts(out, " <small>");
    html_text(out, detail);
    buf_puts(out, "</small>");
}

void html_note(struct buf *out, char *sentence)
{
    if (!sentence)
        return;
    buf_puts(out, "<p class=note>");
    html_text(out, sentence);
    buf_puts(out, ".</p>\n");
    free(sentence);
}

const char *html_class_of(const char *word)
{
    static const char *const classes[] = {
        [TONE_NEUTRAL] = "", [TONE_GOOD] = "good",     [TONE_DOUBTFUL] = "doubtful",
        [TONE_BAD] = "bad",  [TONE_ACTIVE] = "active",
    };
    return classes[describe_tone(word)];
}

void html_heading(struct buf *out, const struct grid_column *column)
{
    buf_puts(out, column->numeric ? "<th class=number>" : "<th>");
    html_text(out, column->name);
    if (*grid_unit(column)) {
        buf_puts(out, " <small>");
        html_text(out, grid_unit(column));
        buf_puts(out, "</small>");
    }
    buf_puts(out, "</th>");
}

void html_cell(struct buf *out, const struct grid *grid, size_t row, size_t column)
{
    const char *cell = grid_cell(grid, row, column);
    const char *class = grid->columns[column].numeric ? "number" : html_class_of(cell);
    buf_printf(out, "<td%s%s>", *class ? " class=" : "", class);
    html_text(out, cell);
    buf_puts(out, "</td>");
}

void html_grid(struct buf *out, const struct grid *grid)
{
    if (grid_row_count(grid) == 0)
        return;
    buf_puts(out, "<div class=scroll><table>\n<tr>");
    for (size_t i = 0; i < grid->column_count; i++)
        html_heading(out, &grid->columns[i]);
    buf_puts(out, "</tr>\n");
    for (size_t row = 0; row < grid_row_count(grid); row++) {
        buf_puts(out, "<tr>");
        for (size_t i = 0; i < grid->column_count; i++)
            html_cell(out, grid, row, i);
        buf_puts(out, "</tr>\n");
    }
    buf_puts(out, "</table></div>\n");
    if (grid->omitted > 0)
        buf_printf(out, "<p class=note>And %zu more, in the run's files.</p>\n", grid->omitted);
}

void html_begin_page(struct buf *out, const char *title, int refresh_seconds)
{
    buf_puts(out, "<!DOCTYPE html>\n<html lang=en>\n<head>\n<meta charset=utf-8>\n"
                  "<meta name=viewport content='width=device-width, initial-scale=1'>\n"
                  "<meta http-equiv=Content-Security-Policy "
                  "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n");
    if (refresh_seconds > 0)
        buf_printf(out, "<meta http-equiv=refresh content=%d>\n", refresh_seconds);
    buf_puts(out, "<title>");
    html_text(out, title);
    buf_printf(out, PAGE_MARK "\n<style>\n%s</style>\n</head>\n<body>\n",
               (const char *)embedded_page_css);
}

void html_badge(struct buf *out, const char *word)
{
    buf_printf(out, "<span class='badge %s'>", html_class_of(word));
    html_text(out, word);
    buf_puts(out, "</span> ");
}

void html_term(struct buf *out, const char *name, const char *text)
{
    if (!*text)
        return;
    buf_printf(out, "<dt>%s</dt><dd>", name);
    html_text(out, text);
    buf_puts(out, "</dd>\n");
}

void html_navigation(struct buf *out)
{
    buf_puts(out, "<nav><a href=fleet>Fleet</a> <a href='fleet#runs'>Runs</a> <a href=./>Latest "
                  "run</a></nav>\n");
}
