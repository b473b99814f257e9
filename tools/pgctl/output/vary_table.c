#include "tools/pgctl/output/vary_table.h"

#include "proto/report/vary_overview.h"
#include "tools/pgctl/output/table.h"

enum {
    INDENT = 2,
    LEADING_WIDTH = 19, /* of the sizes and the default */
    SETTING_WIDTH = 15,
};

static void draw_paragraph(struct terminal *terminal, const char *text, size_t hanging)
{
    terminal_pad(terminal, INDENT);
    terminal_wrap(terminal, INDENT + hanging, text);
}

bool vary_draw_tables(struct terminal *terminal, const struct step_result *step)
{
    struct vary_overview *overview = vary_overview_create(step);
    if (!overview)
        return false;
    struct grid grid = {0};
    terminal_heading(terminal, "Settings");
    vary_overview_settings(&grid, overview);
    table_draw(terminal, &grid, GRID_FITTED);
    grid_free(&grid);
    for (size_t i = 0; i < overview->failures.count; i++)
        draw_paragraph(terminal, overview->failures.at[i], INDENT);

    size_t most =
        (MAX_OF(terminal->width, LEADING_WIDTH + SETTING_WIDTH) - LEADING_WIDTH) / SETTING_WIDTH;
    bool any = false;
    for (size_t next = 0; vary_overview_sizes(&grid, overview, &next, most); any = true) {
        if (any)
            terminal_newline(terminal);
        else
            terminal_heading(terminal, "By size");
        table_draw(terminal, &grid, GRID_WHOLE);
        grid_free(&grid);
    }
    if (any)
        draw_paragraph(terminal, vary_legend, 0);
    vary_overview_destroy(overview);
    return true;
}

void vary_draw_outcome(struct terminal *terminal, const struct step_result *step)
{
    struct vary_overview *overview = step->state == STEP_DONE ? vary_overview_create(step) : NULL;
    if (!overview)
        return;
    struct buf headline = {0};
    vary_overview_headline(&headline, overview);
    terminal_heading(terminal, buf_text(&headline));
    buf_free(&headline);
    draw_paragraph(terminal, json_text(overview->outcome, "conclusion", ""), 0);
    for (size_t i = 0; i < overview->notes.count; i++)
        draw_paragraph(terminal, overview->notes.at[i], 0);
    if (overview->conf.count > 0)
        terminal_heading(terminal, "# For nccl.conf");
    /* NCCL ignores a line that is indented. */
    for (size_t i = 0; i < overview->conf.count; i++) {
        terminal_write(terminal, STYLE_PLAIN, overview->conf.at[i]);
        terminal_newline(terminal);
    }
    vary_overview_destroy(overview);
}
