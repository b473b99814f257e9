#include <unistd.h>

#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/output/table.h"

static void draw_list(struct terminal *terminal)
{
    struct grid grid = {0};
    grid_begin_facts(&grid);
    for (const struct probe_spec *const *probe = catalog; *probe; probe++) {
        grid_add(&grid, (*probe)->name);
        grid_add(&grid, (*probe)->summary);
    }
    table_draw_facts(terminal, &grid, 0);
    grid_free(&grid);
}

static void describe_param(struct buf *out, const struct param_spec *param)
{
    buf_puts(out, param->help ? param->help : "");
    for (const char *const *choice = param->choices; choice && *choice; choice++)
        buf_printf(out, "%s%s", choice == param->choices ? ": " : ", ", *choice);
    if (param->fallback)
        buf_printf(out, " (default: %s)", param->fallback);
}

static void describe_table(struct buf *out, const struct table_spec *table)
{
    buf_puts(out, table->source == TABLE_ROWS ? "from ranks: " : "computed: ");
    for (const struct column_spec *column = table->columns; column->name; column++) {
        buf_printf(out, "%s%s", column == table->columns ? "" : ", ", column->name);
        if (column->unit)
            buf_printf(out, " (%s)", column->unit);
    }
}

/* Frees the grid. */
static void draw_section(struct terminal *terminal, const char *heading, struct grid *grid)
{
    grid_begin_facts(grid);
    if (grid_row_count(grid) > 0)
        terminal_heading(terminal, heading);
    table_draw_facts(terminal, grid, 2);
    grid_free(grid);
}

static void draw_probe(struct terminal *terminal, const struct probe_spec *probe)
{
    terminal_heading(terminal, probe->name);
    terminal_pad(terminal, 2);
    terminal_wrap(terminal, 2, probe->summary);
    struct grid grid = {0};
    struct buf text = {0};
    for (const struct param_spec *param = probe->params; param && param->name; param++) {
        grid_add(&grid, param->name);
        describe_param(&text, param);
        grid_take(&grid, &text);
    }
    draw_section(terminal, "Parameters", &grid);
    for (const struct table_spec *table = probe->tables; table && table->name; table++) {
        grid_add(&grid, table->name);
        describe_table(&text, table);
        grid_take(&grid, &text);
    }
    draw_section(terminal, "Tables", &grid);
}

static int refuse(const char *name)
{
    struct strings names = {0};
    catalog_names(&names);
    struct error err;
    error_unknown(&err, "probe", name, names.at, sizeof *names.at);
    strings_free(&names);
    return cli_fail(EXIT_USAGE, &err);
}

int probes_command(int argc, char **argv)
{
    const struct command_line line = {
        .usage = "pgctl probes [PROBE]",
        .summary = "Lists the probes, or one probe's parameters and tables.",
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse(&line, argc, argv, &operands, &status))
        return status;
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    const char *name = cli_operand(&operands, 0);
    if (!name)
        draw_list(&terminal);
    else if (catalog_find(name))
        draw_probe(&terminal, catalog_find(name));
    else
        status = refuse(name);
    cli_print(&terminal.text);
    strings_free(&operands);
    return status;
}
