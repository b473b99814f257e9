#include "proto/report/compare.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/model/verdict.h"
#include "proto/report/describe.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/output/summary.h"
#include "tools/pgctl/output/table.h"
#include "tools/pgctl/run_source.h"

struct compare_options {
    bool json;
    struct client_options client;
};

static const struct option_spec specs[] = {
    {"json", .kind = OPTION_FLAG, .offset = offsetof(struct compare_options, json),
     .help = "print the comparison as JSON"},
    {0},
};

enum {
    MOST_ROWS = 64
};

static const char *judgement(const struct change *change)
{
    if (change_is_slower(change))
        return "slower";
    return change_is_faster(change) ? "faster" : "";
}

static void draw_series(struct terminal *terminal, const struct series *series)
{
    struct grid grid = {0};
    grid_add_column(&grid, "figure", NULL, false);
    grid_add_column(&grid, "A", series->column->unit, true);
    grid_add_column(&grid, "B", series->column->unit, true);
    grid_add_column(&grid, "unit", NULL, false);
    grid_add_column(&grid, "change", NULL, true);
    grid_add_column(&grid, "noise", NULL, true);
    grid_add_column(&grid, "", NULL, false);
    for (size_t i = 0; i < series->count; i++) {
        const struct change *change = &series->changes[i];
        if (series->count > MOST_ROWS && !*judgement(change)) {
            grid.omitted++;
            continue;
        }
        grid_add(&grid, change->label);
        strings_addf(&grid.cells, "%.4g", change->before);
        strings_addf(&grid.cells, "%.4g", change->after);
        grid_add(&grid, series->column->unit ? "" : known_or(change->unit, ""));
        strings_addf(&grid.cells, "%+.1f%%", 100 * (change->after / change->before - 1));
        strings_addf(&grid.cells, "%.0f%%", 100 * change->noise);
        grid_add(&grid, judgement(change));
    }
    grid_limit(&grid, MOST_ROWS);
    if (grid_row_count(&grid) > 0)
        grid_drop_empty_columns(&grid);
    char *heading = xasprintf("%s: %s", series->step, series->column->name);
    terminal_heading(terminal, heading);
    table_draw(terminal, &grid, GRID_FITTED);
    free(heading);
    grid_free(&grid);
}

/* Run B against run A. */
struct compared_runs {
    const struct result *baseline, *result;
    struct comparison comparison;
    struct findings regressions;
};

static void print_comparison(const struct compared_runs *runs)
{
    const struct comparison *comparison = &runs->comparison;
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    for (size_t i = 0; i < comparison->count; i++)
        draw_series(&terminal, &comparison->series[i]);
    summary_draw_findings(&terminal, &runs->regressions);
    bool passed = runs->regressions.count == 0;
    char *line = xasprintf(
        "B (%s) is %s than A (%s), in %zu figures of the %s backend, whose noise "
        "is typically %.0f%%",
        runs->result->run, passed ? "no slower" : "slower", runs->baseline->run,
        comparison->figures, known_or(runs->result->backend, "?"), 100 * comparison->typical_noise);
    terminal_newline(&terminal);
    terminal_write(&terminal, passed ? STYLE_GOOD : STYLE_BAD, passed ? "PASS  " : "FAIL  ");
    terminal_wrap(&terminal, 2, line);
    cli_print(&terminal.text);
    free(line);
}

static void add_figures(cJSON *figures, const struct series *series)
{
    for (size_t i = 0; i < series->count; i++) {
        const struct change *change = &series->changes[i];
        cJSON *figure = json_add_object(figures, NULL);
        json_add_text(figure, "step", series->step);
        json_add_text(figure, "table", series->table->name);
        json_add_text(figure, "column", series->column->name);
        json_add_text(figure, "figure", change->label);
        json_add_number(figure, "before", change->before);
        json_add_number(figure, "after", change->after);
        json_add_number(figure, "noise", change->noise);
        json_add_flag(figure, "slower", change_is_slower(change));
    }
}

static void print_json(const struct compared_runs *runs)
{
    cJSON *document = json_object();
    json_add_text(document, "baseline", runs->baseline->run);
    json_add_text(document, "run", runs->result->run);
    json_add_text(document, "backend", runs->result->backend);
    json_add(document, "findings", findings_to_json(&runs->regressions));
    json_add_integer(document, "compared", (int64_t)runs->comparison.figures);
    json_add_text(document, "verdict",
                  verdict_names[runs->regressions.count > 0 ? VERDICT_FAIL : VERDICT_PASS]);
    cJSON *figures = json_add_array(document, "figures");
    for (size_t i = 0; i < runs->comparison.count; i++)
        add_figures(figures, &runs->comparison.series[i]);
    cli_print_json(document);
    cJSON_Delete(document);
}

/* What a failed or cancelled run never got to measure may be just what is slow. */
static int check_complete(const struct result *baseline, const struct result *result,
                          size_t compared, struct error *err)
{
    struct comparison whole;
    compare_results(baseline, baseline, &whole, err);
    size_t figures = whole.figures;
    comparison_free(&whole);
    if (compared >= figures || verdict_exit_status(result, false) == EXIT_PASS)
        return 0;
    return error_set(
        err,
        "run %s did not pass, and has only %zu of the other's %zu figures; those are no slower",
        result->run, compared, figures);
}

static int compare(const struct result *baseline, const struct result *result, bool json)
{
    struct compared_runs runs = {baseline, result};
    struct error err;
    if (compare_results(baseline, result, &runs.comparison, &err) < 0)
        return cli_fail_result(EXIT_INCONCLUSIVE, &err, json);
    compare_add_regressions(&runs.comparison, baseline->run, &runs.regressions);
    int status = runs.regressions.count > 0 ? EXIT_FAIL : EXIT_PASS;
    if (status == EXIT_PASS && check_complete(baseline, result, runs.comparison.figures, &err) < 0)
        status = cli_fail_result(EXIT_INCONCLUSIVE, &err, json);
    else if (json)
        print_json(&runs);
    else
        print_comparison(&runs);
    findings_free(&runs.regressions);
    comparison_free(&runs.comparison);
    return status;
}

int compare_command(int argc, char **argv)
{
    struct compare_options options = {0};
    const struct command_line line = {
        .usage = "pgctl compare A B [OPTION]...",
        .summary =
            "Says whether run B is slower than run A beyond the noise. Each is a run's id or "
            "an --out folder.",
        .groups = (const struct option_group[]){{NULL, specs, &options},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
        .min_operands = 2,
        .max_operands = 2,
        .epilogue = "Exit status: 0 no slower, 1 slower, 2 bad usage, 3 too little to compare.",
    };
    struct strings operands = {0};
    int status;
    if (!cli_parse_result(&line, argc, argv, &operands, &status))
        return status;
    struct client client = {0};
    struct run_source a = {0}, b = {0};
    struct error err;
    status = run_source_open_run(&a, operands.at[0], &options.client, &client, &err);
    if (status == 0)
        status = run_source_open_run(&b, operands.at[1], &options.client, &client, &err);
    status = status == 0 ? compare(&a.result, &b.result, options.json)
                         : cli_fail_result(status, &err, options.json);
    run_source_close(&a);
    run_source_close(&b);
    client_close(&client);
    strings_free(&operands);
    return status;
}
