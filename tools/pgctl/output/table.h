/* Grids on the terminal. */
#pragma once

#include "proto/report/grid.h"
#include "tools/pgctl/output/terminal.h"

enum grid_fit {
    GRID_WHOLE, /* every cell in full, however long the lines get */
    GRID_FITTED,
};

void table_draw(struct terminal *terminal, const struct grid *grid, enum grid_fit fit);
/* For a grid of names and values: no headings, and long values are wrapped. */
void table_draw_facts(struct terminal *terminal, const struct grid *grid, size_t indent);
/* The same, but the last value is a command: it stays on one line, so that it can be copied. */
void table_draw_facts_and_command(struct terminal *terminal, const struct grid *grid,
                                  size_t indent);
