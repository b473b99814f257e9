/* A table already worded for people. The terminal, Markdown and HTML each draw the same grids,
 * and each escapes the text in its own way. */
#pragma once

#include "proto/plan/catalog.h"
#include "proto/util/text.h"

struct grid_column {
    const char *name, *unit; /* borrowed; `unit` may be NULL */
    bool numeric;
    bool percent; /* its values are fractions */
};

/* Zeroed is empty. Add the columns first, then the cells row by row. */
struct grid {
    struct grid_column *columns;
    size_t column_count;
    struct strings cells;
    size_t omitted; /* rows left out to keep it short */
};

void grid_add_column(struct grid *grid, const char *name, const char *unit, bool numeric);
void grid_add(struct grid *grid, const char *text);
void grid_add_count(struct grid *grid, int64_t count);
/* Adds the buffer's text, and empties it. */
void grid_take(struct grid *grid, struct buf *text);
/* Makes an empty grid one of names and values, to which the next two add a row unless the value
 * is empty. The second empties the buffer. */
void grid_begin_facts(struct grid *grid);
void grid_add_fact(struct grid *grid, const char *name, const char *value);
void grid_take_fact(struct grid *grid, const char *name, struct buf *value);
/* The unit to print in its heading; "" if it has none, or its name or its cells carry it. */
const char *grid_unit(const struct grid_column *column);
size_t grid_row_count(const struct grid *grid);
const char *grid_cell(const struct grid *grid, size_t row, size_t column);
/* Keeps the first `limit` rows. */
void grid_limit(struct grid *grid, size_t limit);
/* Removes the columns in which every cell is empty. */
void grid_drop_empty_columns(struct grid *grid);
void grid_free(struct grid *grid);

/* For a table of the catalog: the columns that have all of `flags`, and then one row of them.
 * A column that `data` lacks is looked for in `context`, which may be NULL. */
void grid_add_table_columns(struct grid *grid, const struct table_spec *table, unsigned flags);
void grid_add_table_row(struct grid *grid, const cJSON *data, const cJSON *context);

/* Appends any value, rounded for reading. `unit` may be NULL; only sizes are written with it. */
void grid_format_value(struct buf *out, const cJSON *value, const char *unit);
void grid_format_number(struct buf *out, double number);
