#include "tools/pgctl/output/markdown.h"

#include <ctype.h>
#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/report/job_overview.h"
#include "proto/report/overview.h"

enum {
    MOST_FIGURES = 100,
    MOST_STACK_LINES = 200,
};

/* Text never starts a line here, so only inline markup needs escaping. */
static void append_text(struct buf *out, const char *text)
{
    struct buf line = {0};
    text_append_printable(&line, text, strlen(text));
    for (size_t i = 0; i < line.length; i++) {
        char c = line.data[i];
        bool within_word = i > 0 && isalnum((unsigned char)line.data[i - 1]) &&
                           isalnum((unsigned char)line.data[i + 1]);
        if (strchr("\\`*[]<>|&~$#", c) || (c == '_' && !within_word))
            buf_puts(out, "\\");
        buf_append(out, &c, 1);
    }
    buf_free(&line);
}

static void append_described(struct buf *out, void (*describe)(struct buf *, const struct result *),
                             const struct result *result)
{
    struct buf text = {0};
    describe(&text, result);
    append_text(out, buf_text(&text));
    buf_free(&text);
}

static void append_item(struct buf *out, const char *name, const char *text)
{
    if (!*text)
        return;
    buf_printf(out, "- %s: ", name);
    append_text(out, text);
    buf_puts(out, "\n");
}

static void append_grid(struct buf *out, const struct grid *grid)
{
    for (size_t i = 0; i < grid->column_count; i++) {
        const struct grid_column *column = &grid->columns[i];
        buf_printf(out, "| %s ", column->name);
        if (*grid_unit(column))
            buf_printf(out, "(%s) ", column->unit);
    }
    buf_puts(out, "|\n");
    for (size_t i = 0; i < grid->column_count; i++)
        buf_puts(out, grid->columns[i].numeric ? "|--:" : "|---");
    buf_puts(out, "|\n");
    for (size_t row = 0; row < grid_row_count(grid); row++) {
        for (size_t i = 0; i < grid->column_count; i++) {
            buf_puts(out, "| ");
            append_text(out, grid_cell(grid, row, i));
            buf_puts(out, " ");
        }
        buf_puts(out, "|\n");
    }
    if (grid->omitted > 0)
        buf_printf(out, "\nThe CSV file has %zu more.\n", grid->omitted);
}

/* Frees the grid. */
static void append_section(struct buf *out, const char *heading, struct grid *grid)
{
    if (grid_row_count(grid) > 0) {
        buf_puts(out, "\n## ");
        append_text(out, heading);
        buf_puts(out, "\n\n");
        append_grid(out, grid);
    }
    grid_free(grid);
}

/* An indented block, which unlike a fenced one no text can close. */
static void append_stack(struct buf *out, const struct finding *finding)
{
    struct strings lines = {0};
    describe_stack(&lines, finding, MOST_STACK_LINES);
    for (size_t i = 0; i < lines.count; i++) {
        buf_puts(out, i == 0 ? "\nStack:\n\n    " : "    ");
        text_append_printable(out, lines.at[i], strlen(lines.at[i]));
        buf_puts(out, "\n");
    }
    strings_free(&lines);
}

static void append_finding(struct buf *out, const struct finding *finding, bool has_steps)
{
    buf_puts(out, "\n### ");
    append_text(out, severity_names[finding->severity]);
    buf_puts(out, ": ");
    append_text(out, finding_kind_name(finding));
    struct buf text = {0};
    describe_accused(&text, finding);
    buf_puts(out, text.length ? " " : "");
    append_text(out, buf_text(&text));
    buf_free(&text);
    buf_puts(out, "\n\n");
    if (has_steps)
        append_item(out, "Step", known_or(finding->step, ""));
    append_item(out, "Evidence", finding->evidence);
    for (size_t i = 0; i < finding->endpoint_count; i++) {
        describe_endpoint(&text, &finding->endpoints[i]);
        append_item(out, "At", buf_text(&text));
        buf_free(&text);
    }
    struct grid rest = {0};
    overview_consequences(&rest, finding);
    for (size_t row = 0; row < grid_row_count(&rest); row++)
        append_item(out, grid_cell(&rest, row, 0), grid_cell(&rest, row, 1));
    grid_free(&rest);
    append_stack(out, finding);
}

static void append_verdict(struct buf *out, const struct result *result)
{
    buf_puts(out, "# ");
    append_described(out, describe_title, result);
    buf_puts(out, "\n\n**");
    append_text(out, describe_outcome(result));
    buf_puts(out, "**: ");
    append_described(out, describe_conclusion, result);
    buf_puts(out, "\n\n");
    if (result->watch)
        append_item(out, "Held up", known_or(result->watch->waiting, ""));
    struct grid facts = {0};
    overview_facts(&facts, result);
    for (size_t row = 0; row < grid_row_count(&facts); row++)
        append_item(out, grid_cell(&facts, row, 0), grid_cell(&facts, row, 1));
    grid_free(&facts);
    append_item(out, "Command", known_or(result->command, ""));
}

static void append_job_facts(struct buf *out, const struct result *result)
{
    const struct job_figures *watch = result->watch;
    for (size_t i = 0; i < watch->remarks.count; i++)
        append_item(out, "Remark", watch->remarks.at[i]);
    struct buf time = {0};
    job_describe_time(&time, watch);
    append_item(out, job_time_heading(result), buf_text(&time));
    buf_free(&time);
}

static void append_job_tables(struct buf *out, const struct result *result)
{
    struct grid grid = {0};
    job_overview_communicators(&grid, result, MOST_FIGURES);
    append_section(out, "Communicators", &grid);
    job_overview_ranks(&grid, result, MOST_FIGURES);
    append_section(out, "Ranks", &grid);
    struct strings notes = {0};
    job_explain_ranks(&notes, result, MOST_FIGURES);
    for (size_t i = 0; i < notes.count; i++) {
        buf_puts(out, "\n");
        append_text(out, notes.at[i]);
        buf_puts(out, ".\n");
    }
    strings_free(&notes);
}

void markdown_render(struct buf *out, const struct result *result)
{
    append_verdict(out, result);
    if (result->watch)
        append_job_facts(out, result);
    const struct finding **findings = describe_sort_findings(&result->findings);
    if (findings[0])
        buf_puts(out, "\n## Findings\n");
    for (size_t i = 0; findings[i]; i++)
        append_finding(out, findings[i], !result->job);
    free(findings);
    if (result->watch)
        append_job_tables(out, result);
    if (result->job)
        return;

    struct grid grid = {0};
    overview_steps(&grid, result);
    append_section(out, "Steps", &grid);
    RESULT_FOREACH_STEP(step, result) {
        for (const struct table_spec *table = overview_step_tables(step); table->name; table++) {
            char *heading = xasprintf("%s: %s", known_or(step->name, "?"), table_title(table));
            overview_figures(&grid, step, table, MOST_FIGURES);
            append_section(out, heading, &grid);
            free(heading);
        }
    }
    overview_inventory(&grid, result);
    append_section(out, "Inventory", &grid);
}
