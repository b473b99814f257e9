#include "proto/report/fleet_overview.h"

#include <math.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "proto/report/describe.h"
#include "proto/util/map.h"

void fleet_describe_counts(struct buf *out, const struct fleet_status *fleet)
{
    size_t counts[HOST_STATE_COUNT] = {0};
    for (size_t i = 0; i < fleet->host_count; i++)
        counts[fleet->hosts[i].state]++;
    describe_count(out, (int64_t)fleet->host_count, "host");
    const char *separator = ": ";
    for (int state = HOST_STATE_COUNT; state-- > 0;) {
        if (counts[state] == 0)
            continue;
        buf_printf(out, "%s%zu %s", separator, counts[state], host_state_names[state]);
        separator = ", ";
    }
    if (fleet->fabric.count > 0) {
        buf_puts(out, "; ");
        describe_count(out, (int64_t)fleet->fabric.count, "fault");
        buf_puts(out, " of no one host");
    }
}

enum host_state fleet_worst_state(const struct fleet_status *fleet)
{
    enum host_state worst = fleet->host_count > 0 ? HOST_HEALTHY : HOST_UNKNOWN;
    for (size_t i = 0; i < fleet->host_count; i++)
        worst = MAX_OF(worst, fleet->hosts[i].state);
    for (size_t i = 0; i < fleet->fabric.count; i++)
        worst = MAX_OF(worst, fleet->fabric.at[i].finding.severity == SEVERITY_FAIL ? HOST_FAILED
                                                                                    : HOST_SUSPECT);
    return worst;
}

void fleet_describe_time(struct buf *out, const char *time)
{
    const char *hour = time ? strchr(time, 'T') : NULL;
    if (hour)
        buf_printf(out, "%.*s %.5s", (int)(hour - time), time, hour + 1);
    else
        buf_puts(out, "never");
}

void fleet_describe_weekly(struct buf *out, double weekly)
{
    if (fabs(weekly) < 0.0005)
        buf_puts(out, "0.0%");
    else if (!isnan(weekly))
        buf_printf(out, "%+.1f%%", 100 * weekly);
}

static void widen(const char **earliest, const char **latest, const char *time)
{
    if (time && (!*earliest || strcmp(time, *earliest) < 0))
        *earliest = time;
    if (time && latest && (!*latest || strcmp(time, *latest) > 0))
        *latest = time;
}

struct host_groups fleet_group_hosts(const struct fleet_status *fleet)
{
    struct host_groups groups = {xcalloc(fleet->host_count + 1, sizeof *groups.at)};
    for (int state = HOST_STATE_COUNT; state-- > 0;) {
        struct map by_reason = {0};
        for (size_t i = 0; i < fleet->host_count; i++) {
            const struct host_status *host = &fleet->hosts[i];
            if ((int)host->state != state)
                continue;
            const char *reason = state == HOST_HEALTHY ? "" : host->reason;
            struct host_group *group = map_get_text(&by_reason, reason);
            if (!group) {
                group = &groups.at[groups.count++];
                group->first = host;
                map_put_text(&by_reason, reason, group);
            }
            strings_add(&group->names, host->host);
            widen(&group->since, NULL, host->since);
            widen(&group->tested_first, &group->tested_last, host->tested);
        }
        map_clear(&by_reason, NULL);
    }
    return groups;
}

void host_groups_free(struct host_groups *groups)
{
    for (size_t i = 0; i < groups->count; i++)
        strings_free(&groups->at[i].names);
    free(groups->at);
    *groups = (struct host_groups){0};
}

void host_group_describe_tested(struct buf *out, const struct host_group *group)
{
    struct buf first = {0}, last = {0};
    fleet_describe_time(&first, group->tested_first);
    fleet_describe_time(&last, group->tested_last);
    buf_puts(out, first.data);
    if (!streq(first.data, last.data))
        buf_printf(out, " to %s", last.data);
    buf_free(&first);
    buf_free(&last);
}

void open_fault_describe(struct buf *out, const struct open_fault *fault)
{
    const struct finding *finding = &fault->finding;
    struct buf parts = {0};
    for (size_t i = 0; i < finding->part_count; i++)
        if (finding->parts[i].kind == PART_GPU && finding->hosts.count == 1)
            buf_printf(&parts, "%s%s", parts.length ? ", " : "", finding->parts[i].name);
    if (parts.length == 0)
        describe_parts(&parts, finding);
    buf_printf(out, "%s%s%s", finding_kind_name(finding), parts.length ? " " : "",
               buf_text(&parts));
    buf_free(&parts);
}

static void describe_retest(struct buf *out, const struct open_fault *fault)
{
    const struct retest *retest = &fault->retests[fault->retest_count - 1];
    const struct finding *finding = &fault->finding;
    if (fault->retested) {
        buf_puts(out,
                 "Checks have passed since. It clears after two weeks without trouble in a job.");
        return;
    }
    if (!retest->probe) {
        buf_puts(out, fault->job ? "Pass any check on this host" : "Pass any run on this host");
        buf_puts(out, retest->baseline ? ", with --baseline." : ".");
        return;
    }
    const char *step = json_text(retest->params, "name", retest->probe);
    buf_printf(out, "Pass `pgctl run %s` with the %s backend", known_or(fault->plan, step),
               known_or(retest->backend, "?"));
    if (finding->scope == SCOPE_PATH && finding->hosts.count == 2)
        buf_puts(out, ", with these two hosts paired");
    else if (finding->hosts.count != 1)
        buf_printf(out, ", with most of the affected hosts%s",
                   retest->other_hosts ? " and as many others" : "");
    else if (retest->other_hosts > 0)
        buf_puts(out, ", together with at least one healthy host");
    const cJSON *variable;
    cJSON_ArrayForEach(variable, json_get(retest->params, "env"))
        if (cJSON_IsString(variable))
            buf_printf(out, ", with --env %s=%s", variable->string, variable->valuestring);
    if (retest->network && *retest->network)
        buf_printf(out, ", with%s", retest->network);
    if (retest->baseline)
        buf_puts(out, ", with --baseline");
    buf_puts(out, ".");
    if (fault->plan && !streq(fault->plan, step))
        buf_printf(out, " Another plan also counts if it repeats the step \"%s\".", step);
}

void open_fault_facts(struct grid *grid, const struct open_fault *fault)
{
    const struct finding *finding = &fault->finding;
    struct buf text = {0};
    grid_begin_facts(grid);
    buf_puts(&text, finding->evidence);
    grid_take_fact(grid, "Why", &text);
    buf_puts(&text, finding->advice);
    grid_take_fact(grid, "What to do", &text);
    hostlist_format(&text, &finding->affected);
    grid_take_fact(grid, "Affected", &text);
    for (size_t i = 0; i < finding->endpoint_count; i++) {
        const struct endpoint *at = &finding->endpoints[i];
        const char *names[] = {at->uuid, at->pci, at->serial, at->interface};
        for (size_t j = 0; j < COUNT_OF(names); j++)
            if (names[j])
                buf_printf(&text, "%s%s", text.length ? ", " : "", names[j]);
    }
    grid_take_fact(grid, "At", &text);
    fleet_describe_time(&text, fault->since);
    if (fault->times > 1) {
        buf_printf(&text, "; %d times, the last ", fault->times);
        fleet_describe_time(&text, fault->seen);
    }
    buf_printf(&text, ", in run %s", fault->run);
    if (fault->job)
        buf_printf(&text, " (job %s)", fault->job);
    grid_take_fact(grid, "Found", &text);
    describe_retest(&text, fault);
    grid_take_fact(grid, "To clear", &text);
}

void fleet_describe_clearance(struct buf *out, const struct clearance *cleared)
{
    if (!cleared->time)
        return;
    buf_printf(out, "by %s, ", known_or(cleared->user, "?"));
    fleet_describe_time(out, cleared->time);
    buf_printf(out, ": %s", known_or(cleared->reason, ""));
}

void fleet_trends_grid(struct grid *grid, const struct host_status *host)
{
    static const char *const columns[] = {"part",   "test", "speed", "of peers",
                                          "a week", "days", ""};
    for (size_t i = 0; i < COUNT_OF(columns); i++)
        grid_add_column(grid, columns[i], NULL, i >= 2 && *columns[i]);
    for (size_t i = 0; i < host->trend_count; i++) {
        const struct part_trend *trend = &host->trends[i];
        struct buf text = {0};
        grid_add(grid, trend->part.name);
        grid_add(grid, trend->test);
        grid_format_number(&text, trend->speed);
        buf_printf(&text, " %s", trend->unit);
        grid_take(grid, &text);
        describe_share(&text, trend->relative);
        grid_take(grid, &text);
        fleet_describe_weekly(&text, trend->weekly);
        grid_take(grid, &text);
        grid_add_count(grid, trend->days);
        grid_add(grid, trend->drifting ? "drifting" : "");
    }
    grid_drop_empty_columns(grid);
}

const struct part_trend *fleet_steepest_trend(const struct host_status *host)
{
    const struct part_trend *steepest = NULL;
    for (size_t i = 0; i < host->trend_count; i++) {
        const struct part_trend *trend = &host->trends[i];
        if (!isnan(trend->weekly) &&
            (!steepest || trend->drifting > steepest->drifting ||
             (trend->drifting == steepest->drifting && trend->weekly < steepest->weekly)))
            steepest = trend;
    }
    return steepest;
}
