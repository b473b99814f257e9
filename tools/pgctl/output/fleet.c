#include "tools/pgctl/output/fleet.h"

#include "proto/plan/hostlist.h"
#include "proto/report/describe.h"
#include "proto/report/fleet_overview.h"
#include "tools/pgctl/output/table.h"

enum {
    STATE_WIDTH = 9
};

static void draw_state(struct terminal *terminal, enum host_state state, const char *names)
{
    const char *word = host_state_names[state];
    terminal_write(terminal, terminal_style_of(word), word);
    terminal_pad(terminal, STATE_WIDTH - strlen(word));
    terminal_wrap(terminal, STATE_WIDTH, names);
}

/* Empties `text`. */
static void draw_indented(struct terminal *terminal, struct buf *text)
{
    if (text->length > 0) {
        terminal_pad(terminal, STATE_WIDTH);
        terminal_wrap(terminal, STATE_WIDTH, text->data);
    }
    buf_free(text);
}

static void draw_group(struct terminal *terminal, const struct host_group *group, bool with_reason)
{
    const struct host_status *first = group->first;
    struct buf text = {0};
    hostlist_format(&text, &group->names);
    draw_state(terminal, first->state, buf_text(&text));
    buf_free(&text);
    buf_puts(&text, with_reason ? first->reason : "");
    draw_indented(terminal, &text);
    if (group->since && (first->state != HOST_HEALTHY || group->names.count == 1)) {
        buf_puts(&text, "since ");
        fleet_describe_time(&text, group->since);
        buf_puts(&text, group->tested_first ? "; " : "");
    }
    if (group->tested_first) {
        buf_puts(&text, "last tested ");
        host_group_describe_tested(&text, group);
    }
    draw_indented(terminal, &text);
}

static void draw_faults(struct terminal *terminal, const struct open_faults *faults)
{
    for (size_t i = 0; i < faults->count; i++) {
        const char *severity = severity_names[faults->at[i].finding.severity];
        struct buf title = {0};
        struct grid facts = {0};
        terminal_newline(terminal);
        terminal_write(terminal, terminal_style_of(severity), severity);
        terminal_pad(terminal, 2);
        open_fault_describe(&title, &faults->at[i]);
        terminal_wrap(terminal, terminal_column(terminal), title.data);
        open_fault_facts(&facts, &faults->at[i]);
        table_draw_facts(terminal, &facts, 2);
        grid_free(&facts);
        buf_free(&title);
    }
}

static void draw_counts(struct terminal *terminal, const struct fleet_status *fleet)
{
    struct buf text = {0};
    fleet_describe_counts(&text, fleet);
    buf_puts(&text, ". Times are in UTC.");
    terminal_newline(terminal);
    terminal_wrap(terminal, 0, text.data);
    buf_free(&text);
}

void fleet_draw_summary(struct terminal *terminal, const struct fleet_status *fleet)
{
    struct host_groups groups = fleet_group_hosts(fleet);
    for (size_t i = 0; i < groups.count; i++)
        draw_group(terminal, &groups.at[i], groups.at[i].first->state != HOST_HEALTHY);
    host_groups_free(&groups);
    draw_faults(terminal, &fleet->fabric);
    draw_counts(terminal, fleet);
    terminal_wrap(terminal, 0,
                  "`pgctl hosts HOST` has its faults and trends, and --verbose a row for each.");
}

void fleet_draw_list(struct terminal *terminal, const struct fleet_status *fleet,
                     enum host_state state)
{
    struct strings names = {0};
    struct buf list = {0};
    for (size_t i = 0; i < fleet->host_count; i++)
        if (fleet->hosts[i].state == state)
            strings_add(&names, fleet->hosts[i].host);
    hostlist_format(&list, &names);
    terminal_write(terminal, STYLE_PLAIN, buf_text(&list));
    if (names.count > 0)
        terminal_newline(terminal);
    buf_free(&list);
    strings_free(&names);
}

static void add_row(struct grid *grid, const struct host_status *host)
{
    const struct part_trend *trend = fleet_steepest_trend(host);
    struct buf text = {0};
    grid_add(grid, host->host);
    grid_add(grid, host_state_names[host->state]);
    if (host->since)
        fleet_describe_time(&text, host->since);
    grid_take(grid, &text);
    fleet_describe_time(&text, host->tested);
    grid_take(grid, &text);
    if (trend)
        fleet_describe_weekly(&text, trend->weekly);
    grid_take(grid, &text);
    grid_add(grid, host->state == HOST_HEALTHY ? "" : host->reason);
}

void fleet_draw_table(struct terminal *terminal, const struct fleet_status *fleet)
{
    static const char *const columns[] = {"host", "state", "since", "last tested", "a week", "why"};
    struct grid grid = {0};
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        grid_add_column(&grid, columns[i], NULL, streq(columns[i], "a week"));
    for (size_t i = 0; i < fleet->host_count; i++)
        add_row(&grid, &fleet->hosts[i]);
    grid_drop_empty_columns(&grid);
    table_draw(terminal, &grid, GRID_WHOLE);
    grid_free(&grid);
    draw_faults(terminal, &fleet->fabric);
    draw_counts(terminal, fleet);
}

static void draw_host(struct terminal *terminal, const struct host_status *host)
{
    struct host_group alone = {host, .since = host->since, host->tested, host->tested};
    strings_add(&alone.names, host->host);
    draw_group(terminal, &alone, host->faults.count == 0);
    strings_free(&alone.names);
    struct buf text = {0};
    if (host->tested && !streq(host->tested, host->network_tested)) {
        buf_puts(&text, "last passed with other hosts: ");
        fleet_describe_time(&text, host->network_tested);
    }
    draw_indented(terminal, &text);
    if (host->cleared.time && host->state != HOST_UNKNOWN) {
        buf_puts(&text, "cleared ");
        fleet_describe_clearance(&text, &host->cleared);
    }
    draw_indented(terminal, &text);
    draw_faults(terminal, &host->faults);
    if (host->trend_count == 0)
        return;
    struct grid grid = {0};
    fleet_trends_grid(&grid, host);
    terminal_newline(terminal);
    table_draw(terminal, &grid, GRID_WHOLE);
    grid_free(&grid);
}

void fleet_draw_details(struct terminal *terminal, const struct fleet_status *fleet)
{
    for (size_t i = 0; i < fleet->host_count; i++) {
        if (i > 0)
            terminal_newline(terminal);
        draw_host(terminal, &fleet->hosts[i]);
    }
    draw_faults(terminal, &fleet->fabric);
    draw_counts(terminal, fleet);
}
