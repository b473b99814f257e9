/* Turns what failure_fit.c has marked into findings: one for each broken unit and path, and one for
 * all that the fabric has cut off. A unit is confirmed unless it may only be slow to start, or be
 * behind an uplink that fails at times. Between the only two hosts, neither is blamed. */
#include "daemon/analysis/pair_evidence.h"

#include "daemon/analysis/failure_fit.h"
#include "daemon/analysis/pair_split.h"

enum {
    ERRATIC_PATHS = 2 /* that fail between hosts that work */
};

/* A hang and wrong data are located alike, and differ in what is said. */
struct wording {
    enum finding_kind unit_kind, path_kind, fabric_kind;
    const char *verb, *unit_advice, *path_advice;
};

static const struct wording hang_wording = {
    FINDING_BROKEN_HOST,
    FINDING_BROKEN_PATH,
    FINDING_BROKEN_FABRIC,
    "passed no data",
    "Its agent answers, so look at the data path: interface, cable, switch port, firewall, GPU.",
    "Check the switches, cables, routes and firewalls between the two ends.",
};

static const struct wording corruption_wording = {
    FINDING_CORRUPT,
    FINDING_CORRUPT,
    FINDING_CORRUPT,
    "gave wrong data",
    "Drain the host, and distrust what it has computed. The data is right on its GPUs alone, so "
    "check its network interfaces and PCIe links.",
    "Distrust results that crossed this path. Check its cables and switches for errors.",
};

/* Two ranks that disagree have no majority, but one that disagrees with everyone is outvoted. */
static const struct wording mismatch_wording = {
    .unit_kind = FINDING_MISMATCH,
    .verb = "made different calls",
    .unit_advice = "The network is not at fault.",
};

static const struct wording behind_wording = {
    .unit_kind = FINDING_BEHIND,
    .verb = "kept the other side waiting outside the collective",
    .unit_advice = "The network is not at fault. Check its GPU and driver, and the host's load.",
};

static const char HURRIED_ADVICE[] =
    "It never connected within the timeout that was set, and may only be slow to start. Run again "
    "without a timeout before you drain it.";

static const char ERRATIC_ADVICE[] =
    "Pairs of other hosts failed too, so it may be behind an uplink that fails at times. Run again "
    "with --topology before you drain it.";

struct failure_report {
    const struct pair_evidence *evidence;
    const struct pair_trigger *trigger;
    const struct wording *wording;
    struct findings *findings;
    struct fabric_split split;
};

static size_t table_count(const struct pair_evidence *evidence)
{
    return 1 + evidence->rail_count;
}

static bool has_two_hosts(const struct pair_evidence *evidence)
{
    return cluster_count_hosts(evidence->cluster, &evidence->ranks) == 2;
}

/* A rank that is alone on one of two hosts has only ever been tested over the one path. */
static bool is_broken_unit(const struct pair_evidence *evidence, const struct pair_table *table,
                           int unit)
{
    if (table->record.units[unit].health != HEALTH_BROKEN)
        return false;
    struct ranks on_host = {0};
    int host = evidence->cluster->ranks[table->units[unit].at[0]].host;
    cluster_ranks_on(evidence->cluster, host, &evidence->ranks, &on_host);
    bool alone = on_host.count == 1;
    ranks_free(&on_host);
    return !alone || !has_two_hosts(evidence);
}

static bool is_broken_path(const struct pair_log *record, const struct path *path)
{
    return path->health == HEALTH_BROKEN && !path->skipped && path_active(record, path);
}

bool pair_failures_stand_out(const struct pair_evidence *evidence)
{
    bool among_many = evidence->by_host && !has_two_hosts(evidence);
    for (size_t i = 0; i < table_count(evidence); i++) {
        const struct pair_log *record = &pair_evidence_table(evidence, i)->record;
        for (int unit = 0; unit < record->unit_count; unit++)
            if (is_broken_unit(evidence, pair_evidence_table(evidence, i), unit))
                return true;
        for (size_t path = 0; among_many && path < record->path_count; path++)
            if (is_broken_path(record, &record->paths[path]))
                return true;
    }
    struct fabric_split split = pair_split_find(evidence);
    bool any_lost = split.lost.count > 0;
    fabric_split_free(&split);
    return any_lost;
}

static bool any_path(const struct pair_evidence *evidence,
                     bool (*matches)(const struct pair_log *, const struct path *))
{
    for (size_t i = 0; i < table_count(evidence); i++) {
        const struct pair_log *record = &pair_evidence_table(evidence, i)->record;
        for (size_t path = 0; path < record->path_count; path++)
            if (matches(record, &record->paths[path]))
                return true;
    }
    return false;
}

static bool has_failed(const struct pair_log *record, const struct path *path)
{
    return path->failures > 0;
}

bool pair_failures_any(const struct pair_evidence *evidence)
{
    return any_path(evidence, has_failed);
}

bool pair_failures_any_unexplained(const struct pair_evidence *evidence)
{
    return any_path(evidence, failure_fit_unexplained);
}

static bool has_failing_unit(const struct pair_table *table)
{
    for (int unit = 0; unit < table->record.unit_count; unit++)
        if (failure_fit_streak(&table->record, unit) > 0)
            return true;
    return false;
}

bool pair_failures_go_on(const struct pair_evidence *evidence)
{
    for (size_t i = 0; i < table_count(evidence); i++)
        if (has_failing_unit(pair_evidence_table(evidence, i)))
            return true;
    return false;
}

bool pair_failures_only_on_rails(const struct pair_evidence *evidence)
{
    bool others_work = false;
    for (size_t i = 0; i < evidence->rail_count; i++)
        others_work |= evidence->rails[i].record.failed_count == 0;
    return others_work && !has_failing_unit(&evidence->whole) && pair_failures_go_on(evidence);
}

/* With several faults, the first pair that failed may have met another of them. */
static const struct failed_pair *first_failed_pair(const struct pair_evidence *evidence,
                                                   const struct ranks *ranks)
{
    static const struct failed_pair unknown = {.symptom.account = "in a pair test"};
    for (size_t i = 0; i < evidence->failed_pair_count; i++)
        if (ranks_contain_all(&evidence->failed_pairs[i].ranks, ranks))
            return &evidence->failed_pairs[i];
    return evidence->failed_pair_count > 0 ? evidence->failed_pairs : &unknown;
}

static const struct wording *choose_wording(const struct failure_report *report,
                                            const struct ranks *ranks)
{
    const struct pair_evidence *evidence = report->evidence;
    int failures = 0, mismatched = 0, behind = 0;
    for (size_t i = 0; i < evidence->failed_pair_count; i++) {
        const struct failed_pair *pair = &evidence->failed_pairs[i];
        if (!ranks_contain_all(&pair->ranks, ranks))
            continue;
        failures++;
        mismatched += pair->symptom.mismatched;
        behind += pair->symptom.behind;
    }
    if (2 * mismatched > failures)
        return &mismatch_wording;
    return 2 * behind > failures ? &behind_wording : report->wording;
}

static bool may_only_start_slowly(const struct pair_evidence *evidence, const struct ranks *ranks)
{
    for (size_t i = 0; i < evidence->failed_pair_count; i++)
        if (ranks_contain_all(&evidence->failed_pairs[i].ranks, ranks) &&
            !evidence->failed_pairs[i].symptom.maybe_starting)
            return false;
    return !evidence->wrong_data;
}

static bool is_accounted_for(const struct unit *unit)
{
    return unit->health == HEALTH_BROKEN || unit->withdrawn;
}

/* Chance passes join the two ends of such an uplink into one side, and then only a topology says
 * whom a host should have been tried with. */
static bool uplink_may_be_erratic(const struct pair_log *record)
{
    int others = 0;
    for (size_t i = 0; !record->wired && i < record->path_count; i++) {
        const struct path *path = &record->paths[i];
        others += (path->failures > 0 || path->skipped) &&
                  !is_accounted_for(&record->units[path->a]) &&
                  !is_accounted_for(&record->units[path->b]);
    }
    return others >= ERRATIC_PATHS;
}

static void add_finding(struct failure_report *report, struct finding_draft finding,
                        struct buf *text)
{
    const struct pair_trigger *trigger = report->trigger;
    const struct failed_pair *failed_pair = first_failed_pair(
        report->evidence, finding.ranks ? finding.ranks : ONE_RANK(finding.affected->at[0]));
    const char *symptom = trigger->account ? trigger->account : failed_pair->symptom.account;
    const char *advice = trigger->advice ? trigger->advice : failed_pair->symptom.advice;
    buf_puts(text, " (");
    pair_evidence_state_coverage(text, report->evidence);
    buf_printf(text, "). First seen: %s", symptom);

    struct buf advised = {0};
    buf_printf(&advised, "%s%s%s", finding.advice, advice ? " " : "", advice ? advice : "");
    finding.severity = SEVERITY_FAIL;
    finding.advice = buf_text(&advised);
    finding.details = trigger->details;
    finding.waiting = finding.waiting ? finding.waiting : trigger->victims;
    findings_add(report->findings, &finding, "%s", buf_text(text));
    buf_free(&advised);
    buf_free(text);
}

static void report_unit(struct failure_report *report, const struct pair_table *table, int index)
{
    const struct pair_evidence *evidence = report->evidence;
    const struct ranks *whole = &table->units[index];
    const struct wording *wording = choose_wording(report, whole);
    struct ranks narrowed = {0};
    cluster_ranks_on(evidence->cluster, evidence->cluster->ranks[whole->at[0]].host,
                     &evidence->failed_alone, &narrowed);

    const char *doubt = may_only_start_slowly(evidence, whole) ? HURRIED_ADVICE : NULL;
    if (!doubt && wording == report->wording && evidence->by_host &&
        uplink_may_be_erratic(&table->record))
        doubt = ERRATIC_ADVICE;
    struct buf text = {0};
    cluster_name_briefly(&text, evidence->cluster, whole);
    buf_printf(&text, " %s in tests with %d partners that all work with others", wording->verb,
               table->record.units[index].partners);
    if (narrowed.count > 0 && narrowed.count < whole->count) {
        buf_puts(&text, "; a rank at a time, only ");
        ranks_name(&text, &narrowed);
        buf_puts(&text, " failed");
    }
    add_finding(
        report,
        (struct finding_draft){.kind = wording->unit_kind,
                               .scope = wording == &mismatch_wording ? SCOPE_JOB : SCOPE_HOST,
                               .confirmed = wording != &mismatch_wording && !doubt,
                               .ranks = narrowed.count > 0 ? &narrowed : whole,
                               .advice = doubt ? doubt : wording->unit_advice},
        &text);
    ranks_free(&narrowed);
}

static void report_path(struct failure_report *report, const struct ranks *a, const struct ranks *b,
                        const char *reasoning, const char *advice)
{
    struct ranks ends = {0};
    struct buf text = {0};
    ranks_add_all(&ends, a);
    ranks_add_all(&ends, b);
    cluster_name_briefly(&text, report->evidence->cluster, a);
    buf_puts(&text, " and ");
    cluster_name_briefly(&text, report->evidence->cluster, b);
    buf_printf(&text, " %s together%s", report->wording->verb, reasoning);
    add_finding(report,
                (struct finding_draft){.kind = report->wording->path_kind,
                                       .scope = SCOPE_PATH,
                                       .ranks = &ends,
                                       .advice = advice},
                &text);
    ranks_free(&ends);
}

static void report_split(struct failure_report *report)
{
    struct ranks parts = {0};
    struct buf text = {0};
    struct finding_draft draft = broken_fabric_draft(report->evidence->cluster, &report->split,
                                                     report->wording->verb, &parts, &text);
    draft.kind = report->wording->fabric_kind;
    add_finding(report, draft, &text);
    ranks_free(&parts);
}

static bool crosses_hosts(const struct pair_evidence *evidence, const struct pair_table *table,
                          const struct path *path)
{
    return cluster_host_of(evidence->cluster, table->units[path->a].at[0]) !=
           cluster_host_of(evidence->cluster, table->units[path->b].at[0]);
}

static bool is_lost(const struct failure_report *report, const struct pair_table *table, int unit)
{
    return ranks_overlap(&table->units[unit], &report->split.lost);
}

static void report_table(struct failure_report *report, const struct pair_table *table,
                         bool two_hosts)
{
    const struct pair_log *record = &table->record;
    for (int unit = 0; unit < record->unit_count; unit++)
        if (is_broken_unit(report->evidence, table, unit) && !is_lost(report, table, unit))
            report_unit(report, table, unit);
    for (const struct path *path = record->paths; path < record->paths + record->path_count; path++)
        if (is_broken_path(record, path) && !is_lost(report, table, path->a) &&
            !is_lost(report, table, path->b) &&
            !(two_hosts && crosses_hosts(report->evidence, table, path)))
            report_path(report, &table->units[path->a], &table->units[path->b],
                        ", twice, but each works with others", report->wording->path_advice);
}

/* Whatever fails between the only two hosts is one finding, and blames neither. */
static void report_two_hosts(struct failure_report *report)
{
    const struct pair_evidence *evidence = report->evidence;
    struct ranks failed = {0}, hosts = {0}, ends[2] = {0};
    for (size_t i = 0; i < table_count(evidence); i++) {
        const struct pair_table *table = pair_evidence_table(evidence, i);
        const struct pair_log *record = &table->record;
        for (const struct path *path = record->paths; path < record->paths + record->path_count;
             path++) {
            if (path->last_failure <= path->last_pass || !crosses_hosts(evidence, table, path))
                continue;
            ranks_add_all(&failed, &table->units[path->a]);
            ranks_add_all(&failed, &table->units[path->b]);
        }
    }
    cluster_hosts_of(evidence->cluster, &failed, &hosts);
    for (size_t i = 0; i < hosts.count && i < COUNT_OF(ends); i++)
        cluster_ranks_on(evidence->cluster, hosts.at[i], &failed, &ends[i]);
    if (hosts.count == COUNT_OF(ends))
        report_path(report, &ends[0], &ends[1],
                    "; with only two hosts it is undecidable whether one of them or the path is at "
                    "fault",
                    "Run again with a third host, which tells a bad host from a bad path.");
    ranks_free(&failed);
    ranks_free(&hosts);
    ranks_free(&ends[0]);
    ranks_free(&ends[1]);
}

void pair_failures_report(const struct pair_evidence *evidence, const struct pair_trigger *trigger,
                          struct findings *findings)
{
    struct failure_report report = {evidence, trigger,
                                    evidence->wrong_data ? &corruption_wording : &hang_wording,
                                    findings, pair_split_find(evidence)};
    size_t before = findings->count;
    bool two_hosts = has_two_hosts(evidence);
    for (size_t i = 0; i < table_count(evidence); i++)
        report_table(&report, pair_evidence_table(evidence, i), two_hosts);
    if (two_hosts && findings->count == before)
        report_two_hosts(&report);
    if (report.split.lost.count > 0)
        report_split(&report);
    fabric_split_free(&report.split);
}
