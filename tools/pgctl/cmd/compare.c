#include <stdlib.h>
#include <unistd.h>

#include "proto/model/verdict.h"
#include "proto/report/compare_findings.h"
#include "proto/report/describe.h"
#include "proto/util/speed.h"
#include "tools/pgctl/cli.h"
#include "tools/pgctl/cmd/commands.h"
#include "tools/pgctl/lookup/run_source.h"
#include "tools/pgctl/output/summary.h"
#include "tools/pgctl/output/table.h"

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
    grid_add_column(&grid, "metric", NULL, false);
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
        strings_addf(&grid.cells, "%.0f%%", 100 * change_noise(change));
        grid_add(&grid, judgement(change));
    }
    grid_limit(&grid, MOST_ROWS);
    if (grid_row_count(&grid) > 0)
        grid_drop_empty_columns(&grid);
    bool in_doubt = series->outcome == SERIES_NOISY || series->outcome == SERIES_SEEMS_SLOWER;
    char *heading = xasprintf("%s: %s%s", series->step, series->column->name,
                              in_doubt ? ", too noisy to tell" : "");
    terminal_heading(terminal, heading);
    table_draw(terminal, &grid, GRID_FITTED);
    free(heading);
    grid_free(&grid);
}

static void draw_facts(struct terminal *terminal, const char *heading, struct grid *grid)
{
    if (grid_row_count(grid) > 0) {
        terminal_heading(terminal, heading);
        table_draw_facts(terminal, grid, 2);
    }
    grid_free(grid);
}

static void draw_differences(struct terminal *terminal, const struct comparison *comparison)
{
    struct grid grid = {0};
    grid_begin_facts(&grid);
    for (size_t i = 0; i < comparison->steps.left_out_count; i++) {
        grid_add(&grid, comparison->steps.left_out[i].step);
        grid_add(&grid, comparison->steps.left_out[i].why);
    }
    draw_facts(terminal, "Not compared", &grid);
    grid_begin_facts(&grid);
    for (size_t i = 0; i < comparison->settings.count; i++) {
        struct buf text = {0};
        setting_change_describe(&text, &comparison->settings.at[i]);
        grid_add(&grid, comparison->settings.at[i].name);
        grid_take(&grid, &text);
    }
    draw_facts(terminal, "Settings that differ", &grid);
}

static void draw_parts(struct terminal *terminal, const struct slower_parts *parts)
{
    struct grid grid = {0};
    if (parts->count == 0)
        return;
    grid_add_column(&grid, "part", NULL, false);
    grid_add_column(&grid, "test", NULL, false);
    grid_add_column(&grid, "A", NULL, true);
    grid_add_column(&grid, "B", NULL, true);
    grid_add_column(&grid, "unit", NULL, false);
    grid_add_column(&grid, "change", NULL, true);
    for (const struct slower_part *at = parts->at; at < parts->at + parts->count; at++) {
        struct buf name = {0};
        slower_part_name(&name, at);
        grid_take(&grid, &name);
        grid_add(&grid, at->part->test);
        strings_addf(&grid.cells, "%.4g", at->before);
        strings_addf(&grid.cells, "%.4g", at->part->speed);
        grid_add(&grid, at->part->unit);
        strings_addf(&grid.cells, "%+.1f%%", 100 * (at->part->speed / at->before - 1));
    }
    grid_limit(&grid, MOST_ROWS);
    terminal_heading(terminal, "Slower parts");
    table_draw(terminal, &grid, GRID_FITTED);
    grid_free(&grid);
}

static void draw_verdict(struct terminal *terminal, const struct comparison *comparison,
                         const struct compare_conclusion *conclusion)
{
    const char *a = known_or(comparison->before.result->run, "?");
    const char *b = known_or(comparison->after.result->run, "?");
    struct buf line = {0};
    terminal_newline(terminal);
    if (conclusion->verdict == VERDICT_INCONCLUSIVE) {
        terminal_write(terminal, STYLE_DOUBTFUL, "INCONCLUSIVE  ");
        buf_printf(&line, "B (%s) against A (%s): %s", b, a, conclusion->reason);
    } else if (conclusion->verdict == VERDICT_FAIL) {
        terminal_write(terminal, STYLE_BAD, "FAIL  ");
        buf_printf(&line, "B (%s) is slower than A (%s)", b, a);
    } else {
        terminal_write(terminal, STYLE_GOOD, "PASS  ");
        buf_printf(&line,
                   "B (%s) is no slower than A (%s) in %zu metric%s of the %s backend. A loss of "
                   "%.0f%% would have been seen",
                   b, a, conclusion->figures, conclusion->figures == 1 ? "" : "s",
                   known_or(comparison->after.result->backend, "?"), 100 * conclusion->sensitivity);
    }
    terminal_wrap(terminal, 2, line.data);
    buf_free(&line);
}

static void print_comparison(const struct comparison *comparison,
                             const struct compare_conclusion *conclusion)
{
    struct terminal terminal = terminal_open(STDOUT_FILENO);
    for (size_t i = 0; i < comparison->count; i++)
        draw_series(&terminal, &comparison->series[i]);
    draw_parts(&terminal, &conclusion->parts);
    draw_differences(&terminal, comparison);
    summary_draw_findings(&terminal, &conclusion->findings);
    draw_verdict(&terminal, comparison, conclusion);
    cli_print(&terminal.text);
}

static void add_series(cJSON *document, const struct series *series)
{
    cJSON *step = json_add_object(json_get(document, "steps"), NULL);
    json_add_text(step, "step", series->step);
    json_add_text(step, "baseline_step", series->steps->before->name);
    json_add_text(step, "table", series->table->name);
    json_add_text(step, "outcome", series_outcome_names[series->outcome]);
    speed_add_rounded(step, "sensitivity", series->sensitivity);
    for (size_t i = 0; i < series->count; i++) {
        const struct change *change = &series->changes[i];
        cJSON *figure = json_add_object(json_get(document, "figures"), NULL);
        json_add_text(figure, "step", series->step);
        json_add_text(figure, "table", series->table->name);
        json_add_text(figure, "column", series->column->name);
        json_add_text(figure, "figure", change->label);
        json_add_number(figure, "before", change->before);
        json_add_number(figure, "after", change->after);
        speed_add_rounded(figure, "noise", change_noise(change));
        json_add_flag(figure, "slower", change_is_slower(change));
    }
}

static void add_part(cJSON *parts, const struct slower_part *slower)
{
    cJSON *part = json_add_object(parts, NULL);
    json_add_text(part, "step", slower->step);
    json_add_text(part, "host", slower->part->host);
    if (slower->part->position >= 0)
        json_add_integer(part, "gpu", slower->part->position);
    json_add_known_text(part, "pci", slower->part->pci);
    json_add_text(part, "test", slower->part->test);
    json_add_number(part, "before", slower->before);
    json_add_number(part, "after", slower->part->speed);
    json_add_flag(part, "confirmed", slower->confirmed);
}

static void print_json(const struct comparison *comparison,
                       const struct compare_conclusion *conclusion)
{
    cJSON *document = json_object();
    json_add_text(document, "baseline", comparison->before.result->run);
    json_add_text(document, "run", comparison->after.result->run);
    json_add_text(document, "backend", comparison->after.result->backend);
    json_add(document, "findings", findings_to_json(&conclusion->findings));
    json_add_integer(document, "compared", (int64_t)comparison->figures);
    json_add_text(document, "verdict", verdict_names[conclusion->verdict]);
    json_add_text(document, "reason", conclusion->reason);
    if (comparison->count > 0)
        speed_add_rounded(document, "sensitivity", conclusion->sensitivity);
    json_add(document, "settings", setting_changes_to_json(&comparison->settings));
    cJSON *list = json_add_array(document, "left_out");
    for (size_t i = 0; i < comparison->steps.left_out_count; i++) {
        cJSON *step = json_add_object(list, NULL);
        json_add_text(step, "step", comparison->steps.left_out[i].step);
        json_add_text(step, "reason", comparison->steps.left_out[i].why);
    }
    list = json_add_array(document, "parts");
    for (size_t i = 0; i < conclusion->parts.count; i++)
        add_part(list, &conclusion->parts.at[i]);
    json_add_array(document, "steps");
    json_add_array(document, "figures");
    for (size_t i = 0; i < comparison->count; i++)
        add_series(document, &comparison->series[i]);
    cli_print_json(document);
    cJSON_Delete(document);
}

static int compare(const struct result *baseline, const struct result *result, bool json)
{
    struct comparison comparison;
    struct error err;
    if (compare_results(baseline, result, &comparison, &err) < 0)
        return cli_fail_result(EXIT_INCONCLUSIVE, &err, json);
    struct compare_conclusion conclusion = compare_conclude(&comparison);
    if (json)
        print_json(&comparison, &conclusion);
    else
        print_comparison(&comparison, &conclusion);
    int status = verdict_exit_status(&(struct result){.verdict = conclusion.verdict}, false);
    compare_conclusion_free(&conclusion);
    comparison_free(&comparison);
    return status;
}

int compare_command(int argc, char **argv)
{
    struct compare_options options = {0};
    const struct command_line line = {
        .usage = "pgctl compare A B [OPTION]...",
        .summary = "Says whether run B is slower than run A by more than the measurement noise. "
                   "Each is a run's id or an --out folder.",
        .groups = (const struct option_group[]){{NULL, specs, &options},
                                                {NULL, client_option_specs, &options.client},
                                                {0}},
        .min_operands = 2,
        .max_operands = 2,
        .epilogue = "Exit status: 0 no slower, 1 slower, 2 bad usage, 3 too little to compare, or "
                    "too noisy to tell.",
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
