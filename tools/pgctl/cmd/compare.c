#include "proto/report/compare.h"

#include <stdlib.h>
#include <unistd.h>

#include "proto/report/result.h"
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
        strings_addf(&grid.cells, "%+.1f%%", 100 * (change->after / change->before - 1));
        strings_addf(&grid.cells, "%.0f%%", 100 * change->noise);
        grid_add(&grid, judgement(change));
    }
    grid_limit(&grid, MOST_ROWS);
    char *heading = xasprintf("%s: %s", series->step, series->column->name);
    terminal_heading(terminal, heading);
    table_draw(terminal, &grid, GRID_FITTED);
    free(heading);
    grid_free(&grid);
}

static void print_comparison(const struct comparison *comparison, const cJSON *document)
{
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    for (size_t i = 0; i < comparison->count; i++)
        draw_series(&terminal, &comparison->series[i]);
    summary_draw_findings(&terminal, document);
    bool passed = streq(json_text(document, "verdict", NULL), "pass");
    char *line = xasprintf("B (%s) is %s than A (%s), in %d figures of the %s backend, whose noise "
                           "is typically %.0f%%",
                           json_text(document, "run", "?"), passed ? "no slower" : "slower",
                           json_text(document, "baseline", "?"), json_int(document, "compared", 0),
                           json_text(document, "backend", "?"), 100 * comparison->typical_noise);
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

/* What a failed or cancelled run never got to measure may be just what is slow. */
static int check_complete(const cJSON *baseline, const cJSON *result, size_t compared,
                          struct error *err)
{
    struct comparison whole;
    compare_results(baseline, baseline, &whole, err);
    size_t figures = whole.figures;
    comparison_free(&whole);
    if (compared >= figures || result_exit_status(result, false) == EXIT_PASS)
        return 0;
    return error_set(
        err,
        "run %s did not pass, and has only %zu of the other's %zu figures; those are no slower",
        json_text(result, "run", "?"), compared, figures);
}

static int compare(const cJSON *baseline, const cJSON *result, bool json)
{
    struct comparison comparison;
    struct error err;
    if (compare_results(baseline, result, &comparison, &err) < 0)
        return cli_fail_result(EXIT_INCONCLUSIVE, &err, json);
    cJSON *document = json_object();
    json_add_text(document, "baseline", json_text(baseline, "run", NULL));
    json_add_text(document, "run", json_text(result, "run", NULL));
    json_add_text(document, "backend", json_text(result, "backend", NULL));
    cJSON *findings = json_add_array(document, "findings");
    json_add_integer(document, "compared",
                     (int64_t)compare_find_regressions(baseline, result, findings));
    bool regressed = cJSON_GetArraySize(findings) > 0;
    json_add_text(document, "verdict", regressed ? "fail" : "pass");
    int status = regressed ? EXIT_FAIL : EXIT_PASS;
    if (!regressed && check_complete(baseline, result, comparison.figures, &err) < 0) {
        status = cli_fail_result(EXIT_INCONCLUSIVE, &err, json);
    } else if (json) {
        cJSON *figures = json_add_array(document, "figures");
        for (size_t i = 0; i < comparison.count; i++)
            add_figures(figures, &comparison.series[i]);
        cli_print_json(document);
    } else {
        print_comparison(&comparison, document);
    }
    cJSON_Delete(document);
    comparison_free(&comparison);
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
    status = status == 0 ? compare(a.result, b.result, options.json)
                         : cli_fail_result(status, &err, options.json);
    run_source_close(&a);
    run_source_close(&b);
    client_close(&client);
    strings_free(&operands);
    return status;
}
