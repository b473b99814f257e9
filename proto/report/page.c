#include "proto/report/page.h"

#include <stdlib.h>

#include "proto/report/describe.h"
#include "proto/report/html.h"
#include "proto/report/job_overview.h"
#include "proto/report/overview.h"
#include "proto/util/mask.h"

enum {
    MOST_FINDINGS = 200,
    MOST_ENDPOINTS = 16,
    MOST_ROWS = 256,
    MOST_ROWS_OPEN = 12,
    MOST_JOB_ROWS = 32,
    MOST_STACK_LINES = 200,
};

static void append_described(struct buf *out, void (*describe)(struct buf *, const struct result *),
                             const struct result *result)
{
    struct buf text = {0};
    describe(&text, result);
    html_take(out, &text);
}

static void append_head(struct buf *out, const struct result *result, int refresh_seconds)
{
    struct buf title = {0};
    buf_printf(&title, "%s: ", describe_outcome(result));
    describe_run(&title, result);
    html_begin_page(out, title.data, refresh_seconds);
    buf_free(&title);
}

static void append_verdict(struct buf *out, const struct result *result)
{
    buf_puts(out, "<header>");
    html_badge(out, describe_outcome(result));
    buf_puts(out, "<div><h1>");
    append_described(out, describe_title, result);
    buf_puts(out, "</h1><p>");
    append_described(out, describe_conclusion, result);
    buf_puts(out, "</p></div></header>\n");
    if (result->watch && result->watch->waiting) {
        buf_puts(out, "<p class=held-up>");
        html_text(out, result->watch->waiting);
        buf_puts(out, "</p>\n");
    }
    if (result->state == RESULT_RUNNING && !result->job) {
        buf_puts(out, "<progress");
        if (!result->progress.diagnosing)
            buf_printf(out, " value=%.3f", describe_fraction_done(result));
        buf_puts(out, "></progress><p>");
        append_described(out, describe_progress, result);
        buf_puts(out, "</p>\n");
    }
    struct grid facts = {0};
    overview_facts(&facts, result);
    buf_puts(out, "<dl class=facts>\n");
    for (size_t row = 0; row < grid_row_count(&facts); row++) {
        buf_puts(out, "<div>");
        html_term(out, grid_cell(&facts, row, 0), grid_cell(&facts, row, 1));
        buf_puts(out, "</div>");
    }
    buf_puts(out, "</dl>\n");
    grid_free(&facts);
}

static void append_endpoints(struct buf *out, const struct finding *finding)
{
    int count = 0;
    for (size_t i = 0; i < finding->endpoint_count; i++) {
        struct buf text = {0};
        describe_endpoint(&text, &finding->endpoints[i]);
        if (text.length > 0 && ++count <= MOST_ENDPOINTS) {
            buf_puts(out, count == 1 ? "<dt>At</dt><dd>" : "<br>");
            html_text(out, buf_text(&text));
        }
        buf_free(&text);
    }
    if (count > MOST_ENDPOINTS)
        buf_printf(out, "<br>and %d more", count - MOST_ENDPOINTS);
    if (count > 0)
        buf_puts(out, "</dd>\n");
}

static void append_stack(struct buf *out, const struct finding *finding)
{
    struct strings lines = {0};
    describe_stack(&lines, finding, MOST_STACK_LINES);
    for (size_t i = 0; i < lines.count; i++) {
        buf_puts(out, i == 0 ? "<dt>Stack</dt><dd><pre>" : "\n");
        html_text(out, lines.at[i]);
    }
    buf_puts(out, lines.count > 0 ? "</pre></dd>\n" : "");
    strings_free(&lines);
}

static void append_finding(struct buf *out, const struct finding *finding, bool has_steps)
{
    const char *severity = severity_names[finding->severity];
    buf_printf(out, "<article class='finding %s'><h3>", html_class_of(severity));
    html_badge(out, severity);
    html_text(out, finding_kind_name(finding));
    struct buf accused = {0};
    describe_accused(&accused, finding);
    buf_puts(out, accused.length ? ": " : "");
    html_take(out, &accused);
    buf_puts(out, "</h3>\n<p>");
    html_text(out, finding->evidence);
    buf_puts(out, "</p>\n<dl>");
    if (has_steps)
        html_term(out, "Step", known_or(finding->step, ""));
    append_endpoints(out, finding);
    struct grid rest = {0};
    overview_consequences(&rest, finding);
    for (size_t row = 0; row < grid_row_count(&rest); row++)
        html_term(out, grid_cell(&rest, row, 0), grid_cell(&rest, row, 1));
    grid_free(&rest);
    append_stack(out, finding);
    buf_puts(out, "</dl></article>\n");
}

static void append_findings(struct buf *out, const struct result *result)
{
    const struct finding **findings = describe_sort_findings(&result->findings);
    if (findings[0])
        buf_puts(out, "<h2>Findings</h2>\n");
    size_t count = 0;
    for (; findings[count]; count++)
        if (count < MOST_FINDINGS)
            append_finding(out, findings[count], !result->job);
    if (count > MOST_FINDINGS)
        buf_printf(out, "<p class=note>And %zu more, in result.json.</p>\n", count - MOST_FINDINGS);
    free(findings);
}

/* Frees the body, and leaves out a section that has none. */
static void append_section(struct buf *out, const char *heading, struct buf *body)
{
    if (body->length > 0) {
        buf_puts(out, "<h2>");
        html_text(out, heading);
        buf_printf(out, "</h2>\n%s", buf_text(body));
    }
    buf_free(body);
}

static void append_overview(struct buf *out, void (*fill)(struct grid *, const struct result *),
                            const struct result *result)
{
    struct grid grid = {0};
    fill(&grid, result);
    grid_limit(&grid, MOST_ROWS);
    html_grid(out, &grid);
    grid_free(&grid);
}

/* Frees the grid. */
static void append_folded(struct buf *out, const char *name, struct grid *grid, bool open)
{
    if (grid_row_count(grid) > 0) {
        buf_printf(out, "<details%s><summary>%s</summary>\n", open ? " open" : "", name);
        html_grid(out, grid);
        buf_puts(out, "</details>\n");
    }
    grid_free(grid);
}

static void append_tables(struct buf *out, const struct step_result *step, bool open)
{
    for (const struct table_spec *table = overview_step_tables(step); table->name; table++) {
        struct grid grid = {0};
        overview_figures(&grid, step, table, MOST_ROWS);
        append_folded(out, table_title(table), &grid,
                      open && grid_row_count(&grid) <= MOST_ROWS_OPEN);
    }
}

/* The steps that have pictures go to `pictured`, and the others to `plain`. */
static void sort_steps(struct buf *pictured, struct buf *plain, const struct result *result)
{
    RESULT_FOREACH_STEP(step, result) {
        struct buf body = {0};
        if (html_vary(&body, step)) {
            append_section(pictured, known_or(step->name, "?"), &body);
            continue;
        }
        struct switch_layout switches = switch_layout_of(step, &result->findings);
        html_size_charts(&body, step, result_step_terms(result, step).params);
        html_tiers(&body, step, &switches);
        html_heat_map(&body, step, &switches);
        switch_layout_free(&switches);
        struct peer_groups groups = peer_groups_of(step);
        html_burn_charts(&body, step, &groups);
        html_gpus(&body, &groups);
        html_peer_matrices(&body, step);
        peer_groups_free(&groups);
        bool has_picture = body.length > 0;
        append_tables(&body, step, !has_picture);
        append_section(has_picture ? pictured : plain, known_or(step->name, "?"), &body);
    }
}

static void append_inventory(struct buf *out, const struct result *result)
{
    append_overview(out, overview_inventory, result);
    struct grid devices = {0};
    overview_devices(&devices, result);
    grid_limit(&devices, (size_t)4 * MOST_ROWS);
    append_folded(out, "devices", &devices, false);
}

static void append_recipe(struct buf *out, const struct result *result)
{
    if (result->command) {
        struct buf command = {0};
        mask_recorded_command(result->command, &command);
        buf_puts(out, "<pre id=command>");
        html_text(out, buf_text(&command));
        buf_puts(out, "</pre>\n");
        buf_free(&command);
    }
    if (!result->plan)
        return;
    struct buf plan = {0};
    json_print_indented(&plan, result->plan);
    buf_puts(out, "<details><summary>The plan, for pgctl run FILE</summary><pre id=plan>");
    char *rest = plan.data;
    for (char *line; (line = strsep(&rest, "\n"));) {
        size_t indent = strspn(line, "\t");
        buf_printf(out, "%*s", (int)(2 * indent), "");
        /* The only other tab follows a key's colon, and would be shown as an escape. */
        for (char *tab = line + indent; (tab = strchr(tab, '\t'));)
            *tab = ' ';
        html_text(out, line + indent);
        buf_puts(out, "\n");
    }
    buf_puts(out, "</pre></details>\n");
    buf_free(&plan);
}

static void append_paragraph(struct buf *out, const char *text)
{
    buf_puts(out, "<p>");
    html_text(out, text);
    buf_puts(out, "</p>\n");
}

static void append_job_figures(struct buf *out, const struct result *result)
{
    const struct job_figures *watch = result->watch;
    struct buf body = {0}, time = {0};
    for (size_t i = 0; i < watch->remarks.count; i++)
        append_paragraph(&body, watch->remarks.at[i]);
    append_section(out, "Remarks", &body);
    job_describe_time(&time, watch);
    if (time.length > 0)
        append_paragraph(&body, buf_text(&time));
    buf_free(&time);
    append_section(out, job_time_heading(result), &body);
    html_waiting(&body, result);
    append_section(out, "Waiting", &body);

    struct grid grid = {0};
    job_overview_communicators(&grid, result, MOST_JOB_ROWS);
    html_grid(&body, &grid);
    grid_free(&grid);
    append_section(out, "Communicators", &body);
    job_overview_ranks(&grid, result, MOST_JOB_ROWS);
    if (grid_row_count(&grid) > 0) {
        buf_puts(&body, "<div class=ranks>");
        html_grid(&body, &grid);
        buf_puts(&body, "</div>");
        struct strings notes = {0};
        job_explain_ranks(&notes, result, MOST_JOB_ROWS);
        for (size_t i = 0; i < notes.count; i++)
            html_note(&body, xstrdup(notes.at[i]));
        strings_free(&notes);
    }
    grid_free(&grid);
    append_section(out, "Ranks", &body);
}

static void append_job(struct buf *out, const struct result *result)
{
    if (result->watch)
        append_job_figures(out, result);
    struct buf body = {0};
    append_recipe(&body, result);
    append_section(out, "Command", &body);
}

static void append_other_jobs(struct buf *out, const struct result *result, const cJSON *jobs)
{
    struct buf body = {0};
    struct grid grid = {0};
    job_overview_list(&grid, jobs, result);
    html_grid(&body, &grid);
    grid_free(&grid);
    if (body.length > 0)
        html_note(&body, xstrdup("Each has a page of its own, at /?run=JOB"));
    append_section(out, "Watched jobs", &body);
}

static void append_accused(struct buf *out, const struct result *result,
                           const struct excerpts *excerpts)
{
    struct excerpts *without_rows = excerpts ? NULL : excerpts_create(result);
    struct buf body = {0};
    html_accused(&body, result, excerpts ? excerpts : without_rows);
    append_section(out, "The hosts named", &body);
    excerpts_destroy(without_rows);
}

static void append_check(struct buf *out, const struct result *result,
                         const struct page_options *options)
{
    struct buf body = {0}, plain_steps = {0};
    sort_steps(out, &plain_steps, result);
    html_timeline(&body, options->trace);
    append_section(out, "Timeline", &body);
    append_accused(out, result, options->excerpts);
    append_overview(&body, overview_workers, result);
    append_section(out, "Workers", &body);
    append_overview(&body, overview_steps, result);
    append_section(out, "Steps", &body);
    buf_puts(out, buf_text(&plain_steps));
    buf_free(&plain_steps);
    append_inventory(&body, result);
    append_section(out, "Inventory", &body);
    append_recipe(&body, result);
    append_section(out, "To reproduce", &body);
}

void page_render(struct buf *out, const struct result *result, const struct page_options *options)
{
    static const struct page_options defaults;
    options = options ? options : &defaults;
    append_head(out, result, options->refresh_seconds);
    if (options->served)
        html_navigation(out);
    append_verdict(out, result);
    append_findings(out, result);
    append_other_jobs(out, result, options->jobs);
    if (result->job)
        append_job(out, result);
    else
        append_check(out, result, options);
    buf_puts(out, "<footer>pgstore ");
    html_text(out, known_or(result->version, PGSTORE_VERSION));
    buf_puts(out, "</footer>\n</body>\n</html>\n");
}
