#include <stdlib.h>
#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/report/omissions.h"
#include "proto/report/overview.h"
#include "proto/util/log.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/lookup/last_launch.h"
#include "tools/pgctl/output/csv.h"
#include "tools/pgctl/output/lines.h"
#include "tools/pgctl/output/table.h"

struct results_options {
    const char *step, *table, *format;
    bool wide;
    struct client_options client;
};

#define FIELD(name) .offset = offsetof(struct results_options, name)
static const struct option_spec specs[] = {
    {"step", .kind = OPTION_TEXT, FIELD(step), .argument = "NAME", .once = true,
     .help = "only this step"},
    {"table", .kind = OPTION_TEXT, FIELD(table), .argument = "NAME", .once = true,
     .help = "only this table; `pgctl probes PROBE` lists them"},
    {"format", .kind = OPTION_TEXT, FIELD(format), .argument = "FORMAT",
     .choices = (const char *const[]){"table", "csv", "jsonl", NULL},
     .help = "table (the default) rounds for reading; csv is exact, and without --table gives each "
             "step's first table; jsonl gives the rows as stored"},
    {"wide", .kind = OPTION_FLAG, FIELD(wide),
     .help = "print every table and column, not only the main ones"},
    {0},
};

/* One table of one step on its way to the output. */
struct printer {
    const struct table_spec *table;
    void (*add)(struct printer *printer, const cJSON *data, const cJSON *row);
    struct grid grid;
    struct lines rows; /* as JSON */
};

static void add_to_grid(struct printer *printer, const cJSON *data, const cJSON *row)
{
    grid_add_table_row(&printer->grid, data, row);
}

static void print_line(struct buf *line)
{
    fputs(buf_text(line), stdout);
    buf_free(line);
}

static void add_as_csv(struct printer *printer, const cJSON *data, const cJSON *row)
{
    struct buf line = {0};
    csv_row(&line, printer->table, data, row);
    print_line(&line);
}

static void add_as_json(struct printer *printer, const cJSON *data, const cJSON *row)
{
    struct buf line = {0};
    json_print(&line, row ? row : data);
    buf_puts(&line, "\n");
    print_line(&line);
}

static void visit_final_row(void *arg, const cJSON *row)
{
    struct printer *printer = arg;
    if (json_flag(row, "final") && streq(json_text(row, "table", NULL), printer->table->name)) {
        struct buf text = {0};
        json_print(&text, row);
        lines_add(&printer->rows, row, &text);
    }
}

static void visit_any_row(void *arg, const cJSON *row)
{
    add_as_json(NULL, NULL, row);
}

static int feed_rows(struct printer *printer, const struct run_source *source, const char *step,
                     struct error *err)
{
    int status = run_source_visit_rows(source, step, visit_final_row, printer, err);
    lines_sort(&printer->rows);
    for (size_t i = 0; status == 0 && i < printer->rows.count; i++) {
        const char *text = printer->rows.at[i].text;
        cJSON *row = json_parse(text, strlen(text), err);
        printer->add(printer, json_get(row, "data"), row);
        cJSON_Delete(row);
    }
    lines_free(&printer->rows);
    return status;
}

static void visit_figure(void *arg, const cJSON *figure)
{
    struct printer *printer = arg;
    printer->add(printer, figure, NULL);
}

static int feed(struct printer *printer, const struct run_source *source,
                const struct step_result *step, struct error *err)
{
    if (printer->table->source == TABLE_ROWS)
        return feed_rows(printer, source, known_or(step->name, ""), err);
    overview_visit_figures(&source->result, step, printer->table, visit_figure, printer);
    return 0;
}

static bool has_shown_column(const struct table_spec *table)
{
    for (const struct column_spec *column = table->columns; column->name; column++)
        if (column->flags & COLUMN_SHOWN)
            return true;
    return false;
}

static int print_table(const struct results_options *options, const struct run_source *source,
                       const struct step_result *step, const struct table_spec *table,
                       bool *printed, struct error *err)
{
    char *omission = omissions_of_table(step, table->name);
    if (omission)
        log_warn("%s", omission);
    free(omission);
    struct printer printer = {table, add_as_json};
    if (streq(options->format, "jsonl"))
        return feed(&printer, source, step, err);
    if (streq(options->format, "csv")) {
        struct buf heading = {0};
        buf_puts(&heading, *printed ? "\n" : "");
        csv_heading(&heading, table);
        print_line(&heading);
        *printed = true;
        printer.add = add_as_csv;
        return feed(&printer, source, step, err);
    }

    printer.add = add_to_grid;
    bool chief = !options->wide && has_shown_column(table);
    grid_add_table_columns(&printer.grid, table, chief ? COLUMN_SHOWN : 0);
    int status = feed(&printer, source, step, err);
    grid_drop_empty_columns(&printer.grid);
    if (grid_row_count(&printer.grid) > 0) {
        struct terminal terminal = terminal_open(STDOUT_FILENO);
        fputs("\n", stdout);
        char *heading = xasprintf("%s: %s", known_or(step->name, "?"), table->name);
        terminal_heading(&terminal, heading);
        table_draw(&terminal, &printer.grid, GRID_WHOLE);
        cli_print(&terminal.text);
        free(heading);
    }
    grid_free(&printer.grid);
    return status;
}

static bool is_step_chosen(const struct results_options *options, const struct step_result *step)
{
    return !options->step || streq(step->name, options->step);
}

static bool is_table_chosen(const struct results_options *options, const struct step_result *step,
                            const struct table_spec *table)
{
    if (options->table)
        return streq(table->name, options->table);
    if (options->wide)
        return true;
    if (streq(options->format, "csv"))
        return table == overview_step_tables(step);
    return has_shown_column(table);
}

static int check_choices(const struct results_options *options, const struct result *result,
                         struct error *err)
{
    struct strings steps = {0}, tables = {0};
    RESULT_FOREACH_STEP(step, result) {
        strings_add(&steps, known_or(step->name, "?"));
        for (const struct table_spec *table = overview_step_tables(step); table->name; table++)
            if (is_step_chosen(options, step))
                strings_add(&tables, table->name);
    }
    char *none[] = {NULL};
    int status = 0;
    if (options->step && !strings_contain(&steps, options->step))
        status =
            error_unknown(err, "step", options->step, steps.at ? steps.at : none, sizeof *none);
    else if (options->table && !strings_contain(&tables, options->table))
        status =
            error_unknown(err, "table", options->table, tables.at ? tables.at : none, sizeof *none);
    strings_free(&steps);
    strings_free(&tables);
    return status;
}

static void print_title(const struct result *result)
{
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    struct buf title = {0};
    describe_run(&title, result);
    buf_printf(&title, ", run %s", known_or(result->run, "?"));
    terminal_wrap(&terminal, 2, buf_text(&title));
    cli_print(&terminal.text);
    buf_free(&title);
}

static int print_tables(const struct results_options *options, const struct run_source *source,
                        struct error *err)
{
    /* A watched job has only figures. */
    if (streq(options->format, "jsonl") && !options->table && !source->result.job)
        return run_source_visit_rows(source, options->step, visit_any_row, NULL, err);
    bool printed = !options->format || streq(options->format, "table");
    if (printed)
        print_title(&source->result);
    RESULT_FOREACH_STEP(step, &source->result)
        for (const struct table_spec *table = overview_step_tables(step); table->name; table++)
            if (is_step_chosen(options, step) && is_table_chosen(options, step, table) &&
                print_table(options, source, step, table, &printed, err) < 0)
                return -1;
    return 0;
}

static int show(const struct results_options *options, const char *name)
{
    struct client client = {0};
    struct run_source source;
    struct error err;
    int status = last_launch_or_run(&source, name, &options->client, &client, &err);
    if (status == 0 && check_choices(options, &source.result, &err) < 0)
        status = EXIT_USAGE;
    if (status == 0)
        cli_warn_of_omissions(&source.result);
    if (status == 0 && print_tables(options, &source, &err) < 0)
        status = source.client ? client.failure : EXIT_USAGE;
    run_source_close(&source);
    client_close(&client);
    return status == 0 ? EXIT_PASS : cli_fail(status, &err);
}

int results_command(int argc, char **argv)
{
    struct results_options options = {0};
    const struct command_line line = {
        .usage = "pgctl results [RUN|JOB|DIR] [OPTION]...",
        .summary = "Prints the tables of a run, or of an --out folder. The default is the latest "
                   "run, either in the daemon's pool or launched from this folder.",
        .groups = (const struct option_group[]){{NULL, specs, &options},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
        .max_operands = 1,
    };
    struct strings operands = {0};
    int status;
    if (cli_parse(&line, argc, argv, &operands, &status))
        status = show(&options, cli_operand(&operands, 0));
    strings_free(&operands);
    return status;
}
