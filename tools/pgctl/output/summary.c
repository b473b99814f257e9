#include "tools/pgctl/output/summary.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/report/describe.h"
#include "proto/report/gpu_figures.h"
#include "proto/report/job_overview.h"
#include "proto/report/overview.h"
#include "tools/pgctl/output/table.h"
#include "tools/pgctl/output/vary_table.h"

enum {
    MOST_FINDINGS = 20,
    MOST_ENDPOINTS = 4,
    MOST_WORKER_ROWS = 12,
    MOST_FIGURES = 32,
    MOST_MODELS = 4,
    MOST_STACK_LINES = 12,
    MOST_COMMUNICATORS = 8,
    MOST_RANKS = 16,
    MOST_JOBS = 12,
    BAR_WIDTH = 12,
    FINDING_INDENT = 8,
};

static void draw_badge(struct terminal *terminal, const char *word)
{
    char *upper = xstrdup(word);
    for (char *at = upper; *at; at++)
        *at = (char)toupper((unsigned char)*at);
    terminal_write(terminal, terminal_style_of(word), upper);
    terminal_pad(terminal, 2);
    free(upper);
}

void summary_draw_progress(struct terminal *terminal, const struct result *status)
{
    size_t room = terminal->width - 1;
    bool diagnosing = status->progress.diagnosing;
    if (status->state == RESULT_RUNNING && !diagnosing && !status->job) {
        int filled = (int)(describe_fraction_done(status) * BAR_WIDTH);
        buf_puts(&terminal->text, "[");
        for (int i = 0; i < BAR_WIDTH; i++)
            buf_puts(&terminal->text, i < filled ? "#" : ".");
        buf_puts(&terminal->text, "] ");
        room -= BAR_WIDTH + 3;
    }
    struct buf text = {0};
    if (status->job)
        job_describe_progress(&text, status);
    else
        describe_progress(&text, status);
    /* A diagnosis starts with what is hung, and ends with what is being tried. */
    if (diagnosing)
        terminal_write_ends(terminal, buf_text(&text), room);
    else
        terminal_write_cut(terminal, STYLE_PLAIN, buf_text(&text), room);
    buf_free(&text);
}

void summary_draw_verdict_line(struct terminal *terminal, const struct result *result)
{
    struct buf line = {0}, conclusion = {0};
    describe_run(&line, result);
    describe_conclusion(&conclusion, result);
    if (conclusion.length > 0)
        buf_printf(&line, ": %s", buf_text(&conclusion));
    if (terminal->text.length > 0)
        terminal_newline(terminal);
    draw_badge(terminal, describe_outcome(result));
    terminal_wrap(terminal, 2, buf_text(&line));
    buf_free(&line);
    buf_free(&conclusion);
}

static void draw_verdict(struct terminal *terminal, const struct result *result)
{
    summary_draw_verdict_line(terminal, result);
    if (result->watch && result->watch->waiting) {
        terminal_pad(terminal, 2);
        terminal_wrap(terminal, 2, result->watch->waiting);
    }
    if (result->state == RESULT_RUNNING && !result->job) {
        summary_draw_progress(terminal, result);
        terminal_newline(terminal);
    }
    struct grid facts = {0};
    overview_facts(&facts, result);
    table_draw_facts(terminal, &facts, 2);
    grid_free(&facts);
}

static void draw_detail(struct terminal *terminal, const char *label, const char *text)
{
    if (!*text)
        return;
    terminal_pad(terminal, FINDING_INDENT);
    terminal_write(terminal, STYLE_DIM, label);
    terminal_write(terminal, STYLE_DIM, *label ? ": " : "");
    terminal_wrap(terminal, FINDING_INDENT, text);
}

static void draw_endpoints(struct terminal *terminal, const struct finding *finding)
{
    /* A whole host's devices say no more than its name does. */
    if (finding->endpoint_count > MOST_ENDPOINTS)
        return;
    for (size_t i = 0; i < finding->endpoint_count; i++) {
        struct buf text = {0};
        describe_endpoint(&text, &finding->endpoints[i]);
        draw_detail(terminal, "At", buf_text(&text));
        buf_free(&text);
    }
}

static void draw_stack(struct terminal *terminal, const struct finding *finding)
{
    struct strings lines = {0};
    describe_stack(&lines, finding, MOST_STACK_LINES);
    if (lines.count > 0) {
        terminal_pad(terminal, FINDING_INDENT);
        terminal_write(terminal, STYLE_DIM, "Stack:");
        terminal_newline(terminal);
    }
    for (size_t i = 0; i < lines.count; i++) {
        terminal_pad(terminal, FINDING_INDENT + 2);
        /* A frame starts with its function, and ends with its file and line. */
        terminal_write_ends(terminal, lines.at[i], terminal->width - FINDING_INDENT - 2);
        terminal_newline(terminal);
    }
    strings_free(&lines);
}

void summary_draw_finding(struct terminal *terminal, const struct finding *finding, bool has_steps)
{
    terminal_pad(terminal, 2);
    draw_badge(terminal, severity_names[finding->severity]);
    terminal_write(terminal, STYLE_BOLD, finding_kind_name(finding));
    terminal_pad(terminal, 2);
    struct buf subject = {0};
    describe_accused(&subject, finding);
    if (finding->step && has_steps)
        buf_printf(&subject, "%sin step %s", subject.length ? ", " : "", finding->step);
    terminal_wrap(terminal, FINDING_INDENT, buf_text(&subject));
    buf_free(&subject);

    draw_detail(terminal, "", finding->evidence);
    draw_endpoints(terminal, finding);
    struct grid rest = {0};
    overview_consequences(&rest, finding);
    for (size_t row = 0; row < grid_row_count(&rest); row++)
        draw_detail(terminal, grid_cell(&rest, row, 0), grid_cell(&rest, row, 1));
    grid_free(&rest);
    draw_stack(terminal, finding);
}

static void draw_finding_list(struct terminal *terminal, const struct findings *list,
                              bool has_steps)
{
    const struct finding **findings = describe_sort_findings(list);
    if (findings[0])
        terminal_heading(terminal, "Findings");
    size_t count = 0;
    for (; findings[count]; count++)
        if (count < MOST_FINDINGS)
            summary_draw_finding(terminal, findings[count], has_steps);
    if (count > MOST_FINDINGS)
        buf_printf(&terminal->text, "  and %zu more: see --json or `pgctl report`\n",
                   count - MOST_FINDINGS);
    free(findings);
}

void summary_draw_findings(struct terminal *terminal, const struct findings *list)
{
    draw_finding_list(terminal, list, true);
}

void summary_log_findings(const struct findings *list)
{
    struct terminal terminal = terminal_open(STDERR_FILENO);
    summary_draw_findings(&terminal, list);
    fputs(buf_text(&terminal.text), stderr);
    buf_free(&terminal.text);
}

static void draw_findings(struct terminal *terminal, const struct result *result)
{
    draw_finding_list(terminal, &result->findings, !result->job);
}

/* Frees the grid. */
static void draw_section(struct terminal *terminal, const char *heading, struct grid *grid)
{
    if (grid_row_count(grid) > 0) {
        terminal_heading(terminal, heading);
        table_draw(terminal, grid, GRID_FITTED);
    }
    grid_free(grid);
}

static void draw_steps(struct terminal *terminal, const struct result *result)
{
    struct grid grid = {0};
    overview_steps(&grid, result);
    draw_section(terminal, "Steps", &grid);
}

static void draw_workers(struct terminal *terminal, const struct result *status)
{
    if (!status->workers)
        return;
    struct grid grid = {0};
    overview_workers(&grid, status);
    grid_limit(&grid, MOST_WORKER_ROWS);
    if (grid_row_count(&grid) == 0)
        terminal_heading(terminal, "No worker is connected");
    draw_section(terminal, "Workers", &grid);
}

static void draw_step_figures(struct terminal *terminal, const struct step_result *step)
{
    if (vary_draw_tables(terminal, step)) {
        vary_draw_outcome(terminal, step);
        return;
    }
    for (const struct table_spec *table = overview_step_tables(step); table->name; table++) {
        if (gpu_figures_is_summary(table))
            continue;
        struct grid grid = {0};
        overview_figures(&grid, step, table, MOST_FIGURES);
        char *heading = xasprintf("%s: %s", known_or(step->name, "?"), table_title(table));
        draw_section(terminal, heading, &grid);
        free(heading);
    }
}

/* The steps that test each GPU have a few lines each, and so share a table for each model. */
static void draw_gpus(struct terminal *terminal, const struct result *result)
{
    struct strings models = {0};
    gpu_figures_list_models(result, &models);
    for (size_t i = 0; i < models.count && i < MOST_MODELS; i++) {
        struct grid grid = {0};
        gpu_figures_summarise(&grid, result, models.at[i]);
        grid_limit(&grid, MOST_FIGURES);
        char *heading = xasprintf("GPUs%s%s", *models.at[i] ? ": " : "", models.at[i]);
        draw_section(terminal, heading, &grid);
        free(heading);
    }
    if (models.count > MOST_MODELS)
        buf_puts(&terminal->text, "  and more models: see `pgctl results`\n");
    strings_free(&models);
}

/* The step under way comes first, where a screen has room for it. */
void summary_draw_figures(struct terminal *terminal, const struct result *result)
{
    const struct step_result *current = result_find_step(result, result->progress.step);
    if (current)
        draw_step_figures(terminal, current);
    draw_gpus(terminal, result);
    RESULT_FOREACH_STEP(step, result)
        if (step != current)
            draw_step_figures(terminal, step);
}

static void draw_paragraph(struct terminal *terminal, const char *text)
{
    terminal_pad(terminal, 2);
    terminal_wrap(terminal, 2, text);
}

static void draw_remarks(struct terminal *terminal, const struct result *job)
{
    for (size_t i = 0; job->watch && i < job->watch->remarks.count; i++) {
        if (i == 0)
            terminal_heading(terminal, "Remarks");
        draw_paragraph(terminal, job->watch->remarks.at[i]);
    }
}

static void draw_job_figures(struct terminal *terminal, const struct result *job)
{
    if (!job->watch)
        return;
    struct buf time = {0};
    job_describe_time(&time, job->watch);
    if (time.length > 0) {
        terminal_heading(terminal, job_time_heading(job));
        draw_paragraph(terminal, buf_text(&time));
    }
    buf_free(&time);
    struct grid grid = {0};
    job_overview_communicators(&grid, job, MOST_COMMUNICATORS);
    draw_section(terminal, "Communicators", &grid);
    job_overview_ranks(&grid, job, MOST_RANKS);
    draw_section(terminal, "Ranks", &grid);
    struct strings notes = {0};
    job_explain_ranks(&notes, job, MOST_RANKS);
    for (size_t i = 0; i < notes.count; i++)
        draw_paragraph(terminal, notes.at[i]);
    strings_free(&notes);
}

void summary_draw(struct terminal *terminal, const struct result *result, enum summary_order order)
{
    typedef void section(struct terminal *, const struct result *);
    static section *const of_check[][6] = {
        [SUMMARY_VERDICT_FIRST] = {draw_verdict, draw_findings, draw_workers, draw_steps,
                                   summary_draw_figures},
        [SUMMARY_VERDICT_LAST] = {summary_draw_figures, draw_steps, draw_workers, draw_findings,
                                  draw_verdict},
    };
    static section *const of_job[][5] = {
        [SUMMARY_VERDICT_FIRST] = {draw_verdict, draw_findings, draw_remarks, draw_job_figures},
        [SUMMARY_VERDICT_LAST] = {draw_job_figures, draw_remarks, draw_findings, draw_verdict},
    };
    for (section *const *draw = result->job ? of_job[order] : of_check[order]; *draw; draw++)
        (*draw)(terminal, result);
}

void summary_draw_jobs(struct terminal *terminal, const cJSON *jobs, const struct result *shown)
{
    struct grid grid = {0};
    job_overview_list(&grid, jobs, shown);
    grid_limit(&grid, MOST_JOBS);
    draw_section(terminal, "Watched jobs", &grid);
}
