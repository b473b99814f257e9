#include "tools/pgctl/output/brief.h"

#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/report/describe.h"
#include "proto/report/job_overview.h"
#include "proto/report/overview.h"
#include "proto/util/map.h"
#include "tools/pgctl/output/summary.h"
#include "tools/pgctl/output/table.h"
#include "tools/pgctl/output/vary_table.h"

enum {
    MOST_IN_FULL = 3,
    MOST_REMARKS = 3,
    MOST_STEPS = 12,
    INDENT = 2,
    USUAL_MARGIN = 13, /* the indent, and the widest name of a pass's facts */
    LONGEST_HOST_LIST = 40,
};

static bool is_like(const struct finding *a, const struct finding *b)
{
    return a->severity == b->severity && streq(finding_kind_name(a), finding_kind_name(b));
}

/* Chooses the most severe, but one of each kind before a second of any: two dozen slow paths must
 * not hide a dead host. */
static void choose_in_full(const struct finding **findings, size_t count, bool *chosen)
{
    const struct finding *taken[MOST_IN_FULL];
    size_t taken_count = 0;
    for (int severity = SEVERITY_FAIL; severity >= SEVERITY_WARN; severity--)
        for (int repeats = 0; repeats <= 1; repeats++)
            for (size_t i = 0; i < count && taken_count < MOST_IN_FULL; i++) {
                bool skip = chosen[i] || (int)findings[i]->severity != severity;
                for (size_t j = 0; !repeats && j < taken_count; j++)
                    skip |= is_like(taken[j], findings[i]);
                if (skip)
                    continue;
                chosen[i] = true;
                taken[taken_count++] = findings[i];
            }
}

/* Names that fold into no range would fill the screen. */
static void describe_few_hosts(struct buf *out, const struct strings *hosts)
{
    struct buf list = {0};
    hostlist_format(&list, hosts);
    if (hosts->count > 1 && list.length > LONGEST_HOST_LIST)
        describe_count(out, (int64_t)hosts->count, "host");
    else
        buf_puts(out, buf_text(&list));
    buf_free(&list);
}

/* "21 slow_path on gpu[01-12]", for the first finding and those of its kind, which it marks as
 * told. */
static void describe_kind(struct buf *out, const struct finding **findings, size_t count,
                          bool *told)
{
    struct map seen = {0};
    struct strings hosts = {0}, steps = {0};
    size_t alike = 0;
    for (size_t i = 0; i < count; i++) {
        if (told[i] || !is_like(findings[0], findings[i]))
            continue;
        told[i] = true;
        alike++;
        if (findings[i]->step && steps.count < MOST_STEPS &&
            !strings_contain(&steps, findings[i]->step))
            strings_add(&steps, findings[i]->step);
        for (size_t j = 0; j < findings[i]->hosts.count; j++)
            if (!map_put_text(&seen, findings[i]->hosts.at[j], &seen))
                strings_add(&hosts, findings[i]->hosts.at[j]);
    }
    if (alike > 1)
        buf_printf(out, "%zu ", alike);
    /* Alone, the word would seem to be said of the whole run. */
    if (findings[0]->kind == FINDING_UNJUDGED && alike == 1 && findings[0]->cause &&
        steps.count == 0)
        buf_printf(out, "some results are unjudged (%s)", findings[0]->cause);
    else
        buf_puts(out, finding_kind_name(findings[0]));
    if (hosts.count > 0)
        buf_puts(out, " on ");
    describe_few_hosts(out, &hosts);
    for (size_t i = 0; hosts.count == 0 && i < steps.count; i++)
        buf_printf(out, "%s%s", i == 0 ? " in " : ", ", steps.at[i]);
    strings_free(&steps);
    strings_free(&hosts);
    map_clear(&seen, NULL);
}

static void add_untold(struct grid *facts, const struct finding **findings, size_t count,
                       bool *told)
{
    static const char *const names[] = {
        [SEVERITY_FAIL] = "More failures",
        [SEVERITY_WARN] = "Warnings",
        [SEVERITY_NOTE] = "Notes",
    };
    for (int severity = SEVERITY_FAIL; severity >= SEVERITY_NOTE; severity--) {
        struct buf kinds = {0};
        bool some_told = false;
        for (size_t i = 0; i < count; i++)
            some_told |= told[i] && (int)findings[i]->severity == severity;
        for (size_t i = 0; i < count; i++) {
            if (told[i] || (int)findings[i]->severity != severity)
                continue;
            buf_puts(&kinds, kinds.length ? "; " : "");
            describe_kind(&kinds, findings + i, count - i, told + i);
        }
        grid_take_fact(facts,
                       severity == SEVERITY_WARN && some_told ? "More warnings" : names[severity],
                       &kinds);
    }
}

/* Draws a few in full, and adds the rest to `facts`. */
static void draw_findings(struct terminal *terminal, struct grid *facts,
                          const struct result *result)
{
    const struct finding **findings = describe_sort_findings(&result->findings);
    size_t count = result->findings.count;
    bool *told = xcalloc(count + 1, sizeof *told), any = false;
    choose_in_full(findings, count, told);
    for (size_t i = 0; i < count; i++) {
        if (told[i])
            summary_draw_finding(terminal, findings[i], !result->job);
        any |= told[i];
    }
    if (any)
        terminal_newline(terminal);
    add_untold(facts, findings, count, told);
    free(told);
    free(findings);
}

/* Each gives what there is to say of a step, for the caller to free, or NULL. */
typedef char *step_remark(const struct step_result *step);

static char *why_skipped(const struct step_result *step)
{
    return step->verdict == VERDICT_SKIPPED ? xasprintf(": %s", known_or(step->reason, "?")) : NULL;
}

static char *why_undecided(const struct step_result *step)
{
    return step->verdict == VERDICT_INCONCLUSIVE ? xasprintf(": %s", known_or(step->reason, "?"))
                                                 : NULL;
}

static char *if_not_run(const struct step_result *step)
{
    return step->verdict == VERDICT_NONE && step->state == STEP_PENDING ? xstrdup("") : NULL;
}

static char *sensitivity_of(const struct step_result *step)
{
    if (!(step->sensitivity > 0))
        return NULL;
    struct buf text = {0};
    buf_puts(&text, " ");
    describe_sensitivity(&text, step->sensitivity);
    return buf_take(&text);
}

/* "a, b: one reason; c: another". Neighbours with the same remark share it. */
static void add_steps(struct grid *facts, const char *name, const struct result *result,
                      step_remark *remark_on)
{
    struct buf text = {0};
    char *last = NULL;
    RESULT_FOREACH_STEP(step, result) {
        char *remark = remark_on(step);
        if (!remark)
            continue;
        if (last && streq(last, remark))
            buf_puts(&text, ", ");
        else if (last)
            buf_printf(&text, "%s; ", last);
        buf_puts(&text, known_or(step->name, "?"));
        free(last);
        last = remark;
    }
    buf_puts(&text, known_or(last, ""));
    free(last);
    grid_take_fact(facts, name, &text);
}

/* The best of the figures that share the first one's name, which is its table's first column. */
static void describe_peak(struct buf *out, const struct step_result *step,
                          const struct table_spec *table, const struct column_spec *column)
{
    const char *name = NULL, *unit = NULL;
    double peak = 0;
    const cJSON *figure;
    cJSON_ArrayForEach(figure, step->figures) {
        const char *own = json_text(figure, table->columns[0].name, "?");
        double value = json_number(figure, column->name, 0);
        if (figure_is_of(figure, table->name) && value > peak && (!name || streq(name, own))) {
            name = own;
            unit = overview_unit_of(figure, column);
            peak = value;
        }
    }
    if (!name)
        return;
    buf_printf(out, "%s ", name);
    grid_format_number(out, peak);
    buf_printf(out, " %s", known_or(unit, ""));
}

/* From the first step of each probe, as many as go on a line. */
static void add_peaks(struct grid *facts, const struct result *result, size_t room)
{
    struct buf line = {0};
    struct strings probes = {0};
    RESULT_FOREACH_STEP(step, result) {
        if (!step->probe || strings_contain(&probes, step->probe))
            continue;
        strings_add(&probes, step->probe);
        struct buf peak = {0};
        for (const struct table_spec *table = overview_step_tables(step); table->name; table++)
            for (const struct column_spec *column = table->columns; column->name; column++)
                if (column->flags & COLUMN_HEADLINE)
                    describe_peak(&peak, step, table, column);
        if (peak.length > 0 && (line.length == 0 || line.length + 2 + peak.length <= room))
            buf_printf(&line, "%s%s", line.length ? ", " : "", buf_text(&peak));
        buf_free(&peak);
    }
    strings_free(&probes);
    grid_take_fact(facts, "Peak", &line);
}

static void add_tested(struct grid *facts, const struct result *result)
{
    struct buf text = {0};
    describe_few_hosts(&text, &result->tested);
    double seconds = describe_seconds_taken(result);
    if (text.length > 0 && seconds >= 0) {
        buf_puts(&text, result->job ? ", for " : ", in ");
        describe_seconds(&text, seconds);
    }
    grid_take_fact(facts, result->job ? "Hosts" : "Tested", &text);
}

static void add_job(struct grid *facts, const struct job_figures *watch)
{
    struct buf text = {0};
    job_describe_time(&text, watch);
    grid_take_fact(facts, "Time", &text);
    if (watch->exit_status > 0)
        buf_printf(&text, "%d", watch->exit_status);
    grid_take_fact(facts, "Exit status", &text);
    for (size_t i = 0; i < watch->remarks.count && i < MOST_REMARKS; i++)
        grid_add_fact(facts, "Remark", watch->remarks.at[i]);
    if (watch->remarks.count > MOST_REMARKS)
        buf_printf(&text, "and %zu more", watch->remarks.count - MOST_REMARKS);
    grid_take_fact(facts, "Remark", &text);
}

static void add_flag(struct buf *command, const char *name, const char *value)
{
    buf_printf(command, " --%s ", name);
    text_append_shell_word(command, value);
}

static void describe_way_to_details(struct buf *out, const struct run_source *source,
                                    const struct client_options *connection)
{
    if (source->folder) {
        /* A bare name could be taken for a flag or for a job. */
        bool bare = *source->folder == '-' || !strchr(source->folder, '/');
        buf_puts(out, bare ? "pgctl status ./" : "pgctl status ");
        text_append_shell_word(out, source->folder);
    } else if (connection && source->result.run) {
        buf_puts(out, "pgctl status ");
        text_append_shell_word(out, source->result.run);
        if (client_server_was_typed(connection))
            add_flag(out, "server", connection->server);
        if (client_key_file_was_typed(connection))
            add_flag(out, "key-file", connection->key_file);
    } else {
        buf_puts(out, "not saved; --verbose prints them");
    }
}

void brief_draw(struct terminal *terminal, const struct run_source *source,
                const struct client_options *connection, enum brief_detail detail)
{
    const struct result *result = &source->result;
    if (detail == BRIEF_VERBOSE) {
        summary_draw(terminal, result, SUMMARY_VERDICT_LAST);
        return;
    }
    bool passed = result->verdict == VERDICT_PASS || result->verdict == VERDICT_WARN;
    /* Whoever runs a single probe has asked for its measurements. */
    bool figures = detail == BRIEF_USUAL && passed && !result->job && result->step_count == 1;
    if (figures)
        summary_draw_figures(terminal, result);
    for (size_t i = 0; !figures && detail == BRIEF_USUAL && i < result->step_count; i++)
        vary_draw_outcome(terminal, &result->steps[i]);
    summary_draw_verdict_line(terminal, result);

    struct grid facts = {0};
    grid_begin_facts(&facts);
    draw_findings(terminal, &facts, result);
    overview_exceptions(&facts, result);
    if (result->watch)
        add_job(&facts, result->watch);
    if (!result->job) {
        add_steps(&facts, "Skipped", result, why_skipped);
        /* Otherwise the verdict's line has the reason. */
        if (result->verdict == VERDICT_FAIL)
            add_steps(&facts, "Undecided", result, why_undecided);
        add_steps(&facts, "Not run", result, if_not_run);
    }
    add_tested(&facts, result);
    if (passed && !figures)
        add_peaks(&facts, result, terminal->width - USUAL_MARGIN);
    if (passed)
        add_steps(&facts, "Would see", result, sensitivity_of);

    struct buf command = {0};
    describe_way_to_details(&command, source, connection);
    grid_take_fact(&facts, "Details", &command);
    table_draw_facts_and_command(terminal, &facts, INDENT);
    grid_free(&facts);
}
