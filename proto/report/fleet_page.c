#include "proto/report/fleet_page.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

#include "proto/plan/hostlist.h"
#include "proto/report/describe.h"
#include "proto/report/fleet_overview.h"
#include "proto/report/html.h"

enum {
    REFRESH_SECONDS = 60,
    MOST_GROUPS = 200,
    MOST_HOSTS_LINKED = 8,
    LINE_HEIGHT = 22,
    DAY_WIDTH = 4,
};

/* A line's height stands for at least this much of its speed, so that noise looks flat. */
static const double LEAST_RANGE = 0.12;

/* Links are relative, so that the page also works behind a proxy's prefix. */
static void append_address(struct buf *out, const char *start, const char *value)
{
    buf_printf(out, " href='%s", start);
    for (const unsigned char *c = (const unsigned char *)value; *c; c++)
        buf_printf(out, isalnum(*c) || strchr("-._", *c) ? "%c" : "%%%02X", *c);
}

static void append_link(struct buf *out, const char *start, const char *name)
{
    buf_puts(out, "<a");
    append_address(out, start, name);
    buf_puts(out, "'>");
    html_text(out, name);
    buf_puts(out, "</a>");
}

static void append_time_cell(struct buf *out, const char *time)
{
    struct buf text = {0};
    if (time)
        fleet_describe_time(&text, time);
    buf_puts(out, "<td class=time>");
    html_take(out, &text);
}

static void append_map(struct buf *out, const struct fleet_status *fleet)
{
    buf_puts(out, "<div class=fleet>");
    for (size_t i = 0; i < fleet->host_count; i++) {
        const struct host_status *host = &fleet->hosts[i];
        buf_printf(out, "<a class=%s", host_state_names[host->state]);
        append_address(out, "fleet?host=", host->host);
        buf_puts(out, "' title='");
        html_text(out, host->host);
        buf_printf(out, ": %s'></a>", host_state_names[host->state]);
    }
    buf_puts(out, "</div>\n<div class=legend>");
    for (int state = HOST_STATE_COUNT; state-- > 0;)
        buf_printf(out, "<span><i class=%s></i>%s</span>", host_state_names[state],
                   host_state_names[state]);
    buf_puts(out, "<span>A square for each host, in order of name</span></div>\n");
}

static void append_group(struct buf *out, const struct host_group *group)
{
    const char *state = host_state_names[group->first->state];
    struct buf text = {0};
    buf_printf(out, "<tr><td class='time %s'>%s<td>", html_class_of(state), state);
    for (size_t i = 0; group->names.count <= MOST_HOSTS_LINKED && i < group->names.count; i++) {
        buf_puts(out, i ? ", " : "");
        append_link(out, "fleet?host=", group->names.at[i]);
    }
    if (group->names.count > MOST_HOSTS_LINKED)
        hostlist_format(&text, &group->names);
    html_take(out, &text);
    buf_puts(out, "<td>");
    html_text(out, group->first->state == HOST_HEALTHY ? "" : group->first->reason);
    append_time_cell(out, group->first->state == HOST_HEALTHY ? NULL : group->since);
    buf_puts(out, group->tested_first == group->tested_last ? "<td class=time>" : "<td>");
    host_group_describe_tested(&text, group);
    html_take(out, &text);
    buf_puts(out, "\n");
}

static void append_groups(struct buf *out, const struct fleet_status *fleet)
{
    struct host_groups groups = fleet_group_hosts(fleet);
    buf_puts(out, "<h2>Hosts</h2>\n<div class=scroll><table class=wide>"
                  "<tr><th>state<th>hosts<th>why<th>since<th>last tested\n");
    for (size_t i = 0; i < groups.count && i < MOST_GROUPS; i++)
        append_group(out, &groups.at[i]);
    buf_puts(out, "</table></div>\n");
    if (groups.count > MOST_GROUPS)
        html_note(out, xasprintf("%zu more rows are left out", groups.count - MOST_GROUPS));
    host_groups_free(&groups);
}

static void append_faults(struct buf *out, const struct open_faults *faults)
{
    for (size_t i = 0; i < faults->count && i < MOST_GROUPS; i++) {
        const struct open_fault *fault = &faults->at[i];
        const char *severity = severity_names[fault->finding.severity];
        struct buf title = {0};
        struct grid facts = {0};
        buf_printf(out, "<article class='finding %s'><h3>", html_class_of(severity));
        html_badge(out, severity);
        open_fault_describe(&title, fault);
        html_take(out, &title);
        buf_puts(out, "</h3><dl>\n");
        open_fault_facts(&facts, fault);
        for (size_t row = 0; row < grid_row_count(&facts); row++)
            html_term(out, grid_cell(&facts, row, 0), grid_cell(&facts, row, 1));
        grid_free(&facts);
        buf_puts(out, "<dt>Report</dt><dd>");
        append_link(out, "./?run=", fault->run);
        buf_puts(out, "</dd></dl></article>\n");
    }
}

static void append_line(struct buf *out, const struct part_trend *trend)
{
    double least = INFINITY, most = 0;
    for (size_t i = 0; i < trend->history_count; i++) {
        least = fmin(least, trend->history[i]);
        most = fmax(most, trend->history[i]);
    }
    if (trend->history_count < 2 || !(least > 0))
        return;
    double middle = (least + most) / 2, range = fmax(most - least, LEAST_RANGE * middle);
    buf_printf(out, "<svg width=%zu height=%d class=%s><polyline class=line points='",
               DAY_WIDTH * trend->history_count, LINE_HEIGHT, trend->drifting ? "c5" : "c0");
    for (size_t i = 0; i < trend->history_count; i++)
        if (!isnan(trend->history[i]))
            buf_printf(out, "%zu,%.1f ", DAY_WIDTH * i + 1,
                       LINE_HEIGHT / 2.0 -
                           (LINE_HEIGHT - 2) * (trend->history[i] - middle) / range);
    buf_puts(out, "'/></svg>");
}

static void append_trends(struct buf *out, const struct host_status *host)
{
    if (host->trend_count == 0)
        return;
    struct grid grid = {0};
    fleet_trends_grid(&grid, host);
    buf_puts(out, "<h3>Trends</h3><div class=scroll><table class=gpus><tr>");
    for (size_t column = 0; column < grid.column_count; column++)
        html_heading(out, &grid.columns[column]);
    buf_puts(out, "<th>day by day");
    for (size_t row = 0; row < grid_row_count(&grid); row++) {
        buf_puts(out, "\n<tr>");
        for (size_t column = 0; column < grid.column_count; column++)
            html_cell(out, &grid, row, column);
        buf_puts(out, "<td>");
        append_line(out, &host->trends[row]);
    }
    buf_puts(out, "</table></div>\n");
    grid_free(&grid);
}

static void append_host(struct buf *out, const struct host_status *host)
{
    struct buf text = {0};
    buf_puts(out, "<h2>");
    html_badge(out, host_state_names[host->state]);
    html_text(out, host->host);
    buf_puts(out, "</h2>\n<dl>");
    html_term(out, "Why", host->faults.count > 0 ? "" : host->reason);
    if (host->since)
        fleet_describe_time(&text, host->since);
    html_term(out, "Since", buf_text(&text));
    buf_free(&text);
    fleet_describe_time(&text, host->tested);
    html_term(out, "Last tested", buf_text(&text));
    buf_free(&text);
    fleet_describe_clearance(&text, &host->cleared);
    html_term(out, "Cleared", buf_text(&text));
    buf_free(&text);
    buf_puts(out, "</dl>\n");
    append_faults(out, &host->faults);
    append_trends(out, host);
}

static void append_run(struct buf *out, const cJSON *summary)
{
    struct result run = result_from_json(summary);
    struct buf text = {0};
    buf_puts(out, "<tr><td class=time>");
    append_link(out, "./?run=", known_or(run.run, "?"));
    append_time_cell(out, run.started);
    buf_puts(out, run.job ? "<td>job " : "<td>");
    html_text(out, known_or(run.job, json_text(summary, "plan", "")));
    bool drill = json_flag(summary, "drill");
    buf_printf(out, "<td class='time %s'>%s%s<td class=number>%zu<td>",
               drill ? "" : html_class_of(describe_outcome(&run)), describe_outcome(&run),
               drill ? " (drill)" : "", run.tested.count);
    describe_findings(&text, &run.findings);
    html_take(out, &text);
    buf_puts(out, "\n");
    result_free(&run);
}

static void append_runs(struct buf *out, const struct fleet_history *history)
{
    if (cJSON_GetArraySize(history->runs) == 0)
        return;
    buf_puts(
        out,
        "<h2 id=runs>Runs</h2>\n<div class=scroll><table class=wide><tr><th>run<th>started<th>plan"
        "<th>verdict<th class=number>hosts<th>findings\n");
    const cJSON *summary;
    cJSON_ArrayForEach(summary, history->runs)
        append_run(out, summary);
    buf_puts(out, "</table></div>\n");
    if (history->next == 0)
        return;
    buf_puts(out, "<p><a");
    append_address(out, history->hosts ? "fleet?host=" : "fleet?", known_or(history->hosts, ""));
    buf_printf(out, "&amp;before=%" PRId64 "#runs'>Earlier runs</a></p>\n", history->next);
}

void fleet_page_render(struct buf *out, const struct fleet_status *fleet,
                       const struct fleet_history *history)
{
    struct buf counts = {0};
    fleet_describe_counts(&counts, fleet);
    html_begin_page(out, counts.data, REFRESH_SECONDS);
    html_navigation(out);
    buf_puts(out, "<header>");
    html_badge(out, host_state_names[fleet_worst_state(fleet)]);
    buf_puts(out, "<div><h1>");
    html_text(out, known_or(history->hosts, "Fleet"));
    buf_puts(out, "</h1><p>");
    html_take(out, &counts);
    buf_puts(out, "</p></div></header>\n");

    bool detailed = history->hosts && fleet->host_count <= MOST_DETAILED_HOSTS;
    for (size_t i = 0; detailed && i < fleet->host_count; i++)
        append_host(out, &fleet->hosts[i]);
    if (!detailed && fleet->host_count > 0) {
        append_map(out, fleet);
        append_groups(out, fleet);
    }
    buf_puts(out, fleet->fabric.count > 0 ? "<h2>Faults of no one host</h2>\n" : "");
    append_faults(out, &fleet->fabric);
    append_runs(out, history);
    buf_puts(out,
             "<footer>Times are in UTC. pgstore " PGSTORE_VERSION "</footer>\n</body>\n</html>\n");
}
