#include "proto/report/grid.h"

#include <math.h>
#include <stdlib.h>

#include "proto/util/units.h"

void grid_add_column(struct grid *grid, const char *name, const char *unit, bool numeric)
{
    *ARRAY_PUSH(grid->columns, grid->column_count) = (struct grid_column){name, unit, numeric};
}

void grid_add(struct grid *grid, const char *text)
{
    strings_add(&grid->cells, text);
}

void grid_add_count(struct grid *grid, int64_t count)
{
    strings_addf(&grid->cells, "%lld", (long long)count);
}

void grid_take(struct grid *grid, struct buf *text)
{
    grid_add(grid, buf_text(text));
    buf_free(text);
}

void grid_begin_facts(struct grid *grid)
{
    grid_add_column(grid, "", NULL, false);
    grid_add_column(grid, "", NULL, false);
}

void grid_add_fact(struct grid *grid, const char *name, const char *value)
{
    if (!*value)
        return;
    grid_add(grid, name);
    grid_add(grid, value);
}

void grid_take_fact(struct grid *grid, const char *name, struct buf *value)
{
    grid_add_fact(grid, name, buf_text(value));
    buf_free(value);
}

const char *grid_unit(const struct grid_column *column)
{
    const char *suffix = strrchr(column->name, '_');
    bool in_name = suffix && streq(suffix + 1, column->unit);
    return column->unit && !streq(column->unit, "B") && !in_name ? column->unit : "";
}

size_t grid_row_count(const struct grid *grid)
{
    return grid->column_count ? grid->cells.count / grid->column_count : 0;
}

const char *grid_cell(const struct grid *grid, size_t row, size_t column)
{
    return grid->cells.at[row * grid->column_count + column];
}

void grid_limit(struct grid *grid, size_t limit)
{
    size_t rows = grid_row_count(grid);
    if (rows <= limit)
        return;
    grid->omitted += rows - limit;
    while (grid->cells.count > limit * grid->column_count) {
        free(grid->cells.at[--grid->cells.count]);
        grid->cells.at[grid->cells.count] = NULL;
    }
}

static bool column_is_empty(const struct grid *grid, size_t column)
{
    for (size_t row = 0; row < grid_row_count(grid); row++)
        if (*grid_cell(grid, row, column))
            return false;
    return true;
}

void grid_drop_empty_columns(struct grid *grid)
{
    struct grid kept = {.omitted = grid->omitted};
    bool *keep = xcalloc(grid->column_count + 1, sizeof *keep);
    for (size_t column = 0; column < grid->column_count; column++) {
        keep[column] = !column_is_empty(grid, column);
        if (keep[column])
            *ARRAY_PUSH(kept.columns, kept.column_count) = grid->columns[column];
    }
    for (size_t row = 0; row < grid_row_count(grid); row++)
        for (size_t column = 0; column < grid->column_count; column++)
            if (keep[column])
                grid_add(&kept, grid_cell(grid, row, column));
    free(keep);
    grid_free(grid);
    *grid = kept;
}

void grid_free(struct grid *grid)
{
    free(grid->columns);
    strings_free(&grid->cells);
    *grid = (struct grid){0};
}

void grid_add_table_columns(struct grid *grid, const struct table_spec *table, unsigned flags)
{
    for (const struct column_spec *column = table->columns; column->name; column++) {
        if ((column->flags & flags) != flags)
            continue;
        grid_add_column(grid, column->name, column->unit, false);
        grid->columns[grid->column_count - 1].percent = column->flags & COLUMN_SPREAD;
    }
}

void grid_add_table_row(struct grid *grid, const cJSON *data, const cJSON *context)
{
    for (size_t i = 0; i < grid->column_count; i++) {
        struct grid_column *column = &grid->columns[i];
        const cJSON *value = json_get(data, column->name);
        if (!value)
            value = json_get(context, column->name);
        if (cJSON_IsNumber(value))
            column->numeric = true;
        struct buf text = {0};
        if (column->percent && cJSON_IsNumber(value))
            buf_printf(&text, "%.1f%%", 100 * value->valuedouble);
        else
            grid_format_value(&text, value, column->unit);
        grid_take(grid, &text);
    }
}

void grid_format_number(struct buf *out, double number)
{
    double size = fabs(number);
    if (size >= 1e15)
        buf_printf(out, "%.2e", number);
    else if (number == floor(number) || size >= 1000)
        buf_printf(out, "%.0f", number);
    else if (size >= 0.1)
        buf_printf(out, "%.2f", number);
    else if (size >= 0.001)
        buf_printf(out, "%.4f", number);
    else
        buf_printf(out, "%.2g", number);
}

void grid_format_value(struct buf *out, const cJSON *value, const char *unit)
{
    char text[UNITS_TEXT_SIZE];
    if (!value || cJSON_IsNull(value))
        return;
    if (cJSON_IsString(value))
        buf_puts(out, value->valuestring);
    else if (cJSON_IsBool(value))
        buf_puts(out, cJSON_IsTrue(value) ? "yes" : "no");
    else if (!cJSON_IsNumber(value))
        json_print(out, value);
    else if (streq(unit, "B") && value->valuedouble >= 0 && value->valuedouble < 1e18)
        buf_puts(out, units_format_bytes((int64_t)value->valuedouble, text));
    else
        grid_format_number(out, value->valuedouble);
}
