/* A host's state, from its faults and trends. */
#include <stdlib.h>

#include "daemon/fleet/state.h"

/* The gravest first, and among equals the oldest. */
static int worst_first(const void *left, const void *right)
{
    const struct open_fault *a = left, *b = right;
    if (a->excludes != b->excludes)
        return b->excludes - a->excludes;
    if (a->finding.severity != b->finding.severity)
        return (int)b->finding.severity - (int)a->finding.severity;
    return strcmp(a->since, b->since);
}

static void sort_faults(struct open_faults *faults)
{
    if (faults->count > 0)
        qsort(faults->at, faults->count, sizeof *faults->at, worst_first);
}

static char *explain_fault(const struct open_fault *fault, size_t others)
{
    struct buf reason = {0};
    buf_puts(&reason, finding_kind_name(&fault->finding));
    if (fault->job && fault->times > 1)
        buf_printf(&reason, " in job %s, the last of %d jobs in trouble here", fault->job,
                   fault->times);
    else if (fault->job)
        buf_printf(&reason, " in job %s", fault->job);
    if (others > 0)
        buf_printf(&reason, ", and %zu more", others);
    buf_printf(&reason, ": %s", fault->finding.evidence);
    return buf_take(&reason);
}

static char *explain_drift(const struct host_trends *trends)
{
    const struct speed_series *series = trends_worst_drift(trends);
    size_t drifting = 0;
    for (size_t i = 0; i < trends->count; i++)
        drifting += trends->at[i].drift.drifting;
    struct buf reason = {0};
    if (series->position < 0)
        buf_puts(&reason, "drift: its network");
    else
        buf_printf(&reason, "drift: GPU %d in %s", series->position, series->test);
    buf_printf(&reason, " has lost %.0f%% in %d days, %.1f%% a week", 100 * series->drift.loss,
               series->drift.days, -100 * series->drift.weekly);
    if (drifting > 1)
        buf_printf(&reason, "; %zu more of its speeds fall too", drifting - 1);
    return buf_take(&reason);
}

static char *explain_unknown(const struct fleet_host *host)
{
    if (host->cleared.time)
        return xasprintf("cleared by %s, and not passed since: %s",
                         host->cleared.user ? host->cleared.user : "an operator",
                         host->cleared.reason ? host->cleared.reason : "");
    return xstrdup(host->tested ? "no run has passed on it yet" : "never tested");
}

static const char *earlier(const char *time, const char *other)
{
    return !time || (other && strcmp(other, time) < 0) ? other : time;
}

static void decide_state(const struct fleet_host *host, struct host_status *status)
{
    const struct open_faults *faults = &status->faults;
    const char *since = NULL;
    sort_faults(&status->faults);
    if (faults->count > 0) {
        status->state = faults->at->excludes ? HOST_FAILED : HOST_SUSPECT;
        /* A name that nothing has ever answered to may be a slip. */
        if (!host->tested && faults->at->finding.kind == FINDING_ABSENT)
            status->state = HOST_UNKNOWN;
        status->reason = explain_fault(faults->at, faults->count - 1);
        for (size_t i = 0; i < faults->count && faults->at[i].excludes == faults->at->excludes; i++)
            since = earlier(since, faults->at[i].since);
    } else if (trends_worst_drift(&host->trends)) {
        status->state = HOST_SUSPECT;
        status->reason = explain_drift(&host->trends);
    } else {
        status->state = host->passed ? HOST_HEALTHY : HOST_UNKNOWN;
        status->reason =
            host->passed ? xasprintf("no fault after %s", host->plan ? host->plan : "its last run")
                         : explain_unknown(host);
        since = host->changed;
    }
    for (size_t i = 0; status->state == HOST_SUSPECT && i < host->trends.count; i++)
        since = earlier(since, host->trends.at[i].drifting_since);
    status->since = text_dup(since);
}

static struct host_status describe_host(const struct fleet_host *host, bool detailed)
{
    const struct clearance *cleared = &host->cleared;
    struct host_status status = {
        .host = xstrdup(host->name),
        .tested = text_dup(host->tested),
        .network_tested = text_dup(host->network_tested),
        .run = text_dup(host->run),
        .cleared = {text_dup(cleared->time), text_dup(cleared->user), text_dup(cleared->reason)},
    };
    for (size_t i = 0; i < host->faults.count; i++) {
        const struct open_fault *fault = &host->faults.at[i];
        if (open_fault_counts(fault))
            open_faults_add_copy(&status.faults, fault);
        status.avoid |= !fault->retested && fault->avoid.count > 0;
    }
    trends_describe(&host->trends, detailed, &status);
    return status;
}

/* The hosts to describe, and for each, by the fleet's name for it, its place in the status. */
struct host_selection {
    const struct fleet *fleet;
    struct fleet_status status;
    struct map places;
};

static struct host_status *selected(const struct host_selection *selection, const char *name)
{
    const struct fleet_host *host = fleet_find_host(selection->fleet, name);
    return host ? map_get_text(&selection->places, host->name) : NULL;
}

static void add_shared(struct host_selection *selection, const struct open_fault *fault, bool all)
{
    const struct finding *finding = &fault->finding;
    const struct strings *involved = finding_involved_hosts(finding);
    bool concerns = all, path = finding_is_of_one_path(finding);
    for (size_t i = 0; i < involved->count; i++) {
        struct host_status *status = selected(selection, involved->at[i]);
        concerns |= status != NULL;
        if (status && path)
            open_faults_add_copy(&status->faults, fault);
    }
    for (size_t i = 0; i < fault->avoid.count; i++)
        if (selected(selection, fault->avoid.at[i]))
            selected(selection, fault->avoid.at[i])->avoid = true;
    if (concerns && !path)
        open_faults_add_copy(&selection->status.fabric, fault);
}

/* A name that the fleet lacks stays as it is. */
static struct strings choose_names(const struct fleet *fleet, const struct hostlist *wanted)
{
    struct strings names = {0}, fitting = {0};
    struct map chosen = {0};
    if (wanted)
        hostlist_select(wanted, &fleet->names, &fitting);
    else
        fleet_list_names(fleet, &fitting);
    for (size_t i = 0; wanted && i < wanted->count; i++)
        if (!host_set_match(&fleet->names, wanted->at[i].name, NULL).fits[1])
            strings_add(&fitting, wanted->at[i].name);
    for (size_t i = 0; i < fitting.count; i++) {
        const struct fleet_host *host = fleet_find_host(fleet, fitting.at[i]);
        const char *name = host ? host->name : fitting.at[i];
        if (!map_put_text(&chosen, name, &chosen))
            strings_add(&names, name);
    }
    map_clear(&chosen, NULL);
    strings_free(&fitting);
    strings_sort(&names);
    return names;
}

static char *find_near_misses(const struct fleet *fleet, const struct strings *names)
{
    struct strings missing = {0}, known = {0};
    struct buf near = {0};
    for (size_t i = 0; i < names->count; i++)
        if (!fleet_find_host(fleet, names->at[i]))
            strings_add(&missing, names->at[i]);
    if (missing.count > 0) {
        fleet_list_names(fleet, &known);
        host_names_near(&near, &missing, &known);
    }
    strings_free(&missing);
    strings_free(&known);
    return near.length > 0 ? buf_take(&near) : NULL;
}

struct fleet_status fleet_describe(const struct fleet *fleet, const struct hostlist *wanted)
{
    static const struct fleet_host never_tested;
    struct strings names = choose_names(fleet, wanted);
    struct host_selection selection = {
        fleet, {xcalloc(names.count + 1, sizeof(struct host_status)), names.count}};
    struct host_status *hosts = selection.status.hosts;
    for (size_t i = 0; i < names.count; i++) {
        const struct fleet_host *host = fleet_find_host(fleet, names.at[i]);
        hosts[i] = host ? describe_host(host, wanted && names.count <= MOST_DETAILED_HOSTS)
                        : (struct host_status){xstrdup(names.at[i])};
        map_put_text(&selection.places, names.at[i], &hosts[i]);
    }
    for (size_t i = 0; i < fleet->shared.count; i++)
        add_shared(&selection, &fleet->shared.at[i], !wanted);
    for (size_t i = 0; i < names.count; i++) {
        const struct fleet_host *host = fleet_find_host(fleet, names.at[i]);
        decide_state(host ? host : &never_tested, &hosts[i]);
    }
    sort_faults(&selection.status.fabric);
    selection.status.near = find_near_misses(fleet, &names);
    map_clear(&selection.places, NULL);
    strings_free(&names);
    return selection.status;
}
