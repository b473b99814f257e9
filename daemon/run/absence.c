#include "daemon/run/absence.h"

#include "proto/plan/hostlist.h"
#include "proto/util/units.h"

enum {
    MOST_REASONS_QUOTED = 3
};

struct absence {
    const struct candidates *candidates;
    const struct submission *submission;
    struct findings *findings;
    char wait[UNITS_TEXT_SIZE];
};

/* Starts a finding's evidence. */
static struct buf naming(const struct strings *hosts)
{
    struct buf text = {0};
    hostlist_mention(&text, hosts);
    return text;
}

static void add(const struct absence *absence, const struct finding_draft *draft,
                struct buf *evidence)
{
    if (draft->hosts->count > 0) {
        /* A finding keeps its hosts in order, which takes quadratic time if they come in none. */
        struct strings sorted = {0};
        struct finding_draft ordered = *draft;
        strings_add_all(&sorted, draft->hosts);
        strings_sort(&sorted);
        ordered.hosts = &sorted;
        findings_add(absence->findings, &ordered, "%s", buf_text(evidence));
        strings_free(&sorted);
    }
    buf_free(evidence);
}

/* When nobody at all came, the cause is more likely the address, key or pool than the hosts. */
static enum scope scope_of_hosts(const struct absence *absence)
{
    return absence->candidates->present_count > 0 ? SCOPE_HOST : SCOPE_JOB;
}

static bool is_short(const struct absence *absence)
{
    return absence->candidates->rank_count < (size_t)absence->submission->expected_ranks;
}

static const struct launch_error *launch_error_of(const struct absence *absence, const char *host)
{
    return host_set_match(&absence->submission->launch_errors, host, NULL).host->value;
}

/* Reports the hosts that share the first one's cause, and takes them off the list. */
static void report_launch_cause(const struct absence *absence, struct strings *left)
{
    const struct launch_cause *cause = launch_error_cause(launch_error_of(absence, left->at[0]));
    struct strings hosts = {0}, others = {0};
    struct buf quoted = {0};
    cJSON *details = json_object(), *reasons = json_add_object(details, "launch_errors");
    bool expected = is_short(absence);
    for (size_t i = 0; i < left->count; i++) {
        const struct launch_error *error = launch_error_of(absence, left->at[i]);
        if (launch_error_cause(error) != cause) {
            strings_add(&others, error->host);
            continue;
        }
        strings_add(&hosts, error->host);
        expected |= host_set_match(&absence->submission->expected_hosts, error->host,
                                   &absence->submission->launch_errors)
                        .host != NULL;
        json_add_text(reasons, error->host, error->reason);
        if (hosts.count <= MOST_REASONS_QUOTED)
            buf_printf(&quoted, "; %s: %s", error->host, error->reason);
    }
    struct buf evidence = naming(&hosts);
    buf_puts(&evidence, " could not be started");
    if (hosts.count == 1)
        buf_printf(&evidence, ": %s", launch_error_of(absence, hosts.at[0])->reason);
    else
        buf_puts(&evidence, buf_text(&quoted));
    const struct finding_draft draft = {FINDING_ABSENT,
                                        expected ? SEVERITY_FAIL : SEVERITY_WARN,
                                        cause->of_host ? scope_of_hosts(absence) : SCOPE_JOB,
                                        .hosts = &hosts,
                                        .cause = cause->name,
                                        .advice = cause->advice,
                                        .details = details};
    add(absence, &draft, &evidence);
    cJSON_Delete(details);
    buf_free(&quoted);
    strings_free(&hosts);
    strings_free(left);
    *left = others;
}

static void report_unstarted(const struct absence *absence)
{
    struct strings left = {0};
    strings_add_all(&left, &absence->candidates->unstarted);
    while (left.count > 0)
        report_launch_cause(absence, &left);
    strings_free(&left);
}

static void report_absent(const struct absence *absence)
{
    const struct buf *doubt = &absence->candidates->name_doubt;
    const struct finding_draft draft = {
        FINDING_ABSENT, SEVERITY_FAIL, scope_of_hosts(absence),
        .hosts = &absence->candidates->absent,
        .advice =
            doubt->length
                ? "Name each host in --expect as its worker does, or start pgworker there with "
                  "--name."
                : "Check that pgworker runs there under that name, and read its log: it needs this "
                  "daemon's address and key, and the same pool."};
    struct buf evidence = naming(draft.hosts);
    buf_printf(&evidence, " did not join pool \"%s\" within %s", absence->submission->pool,
               absence->wait);
    if (doubt->length)
        buf_printf(&evidence, "; %s", buf_text(doubt));
    else if (draft.scope != SCOPE_HOST)
        buf_puts(&evidence, ", and neither did anyone else");
    add(absence, &draft, &evidence);
}

static void report_too_few(const struct absence *absence, size_t came, int expected,
                           const char *what)
{
    const struct finding_draft draft = {
        FINDING_ABSENT, SEVERITY_FAIL, SCOPE_JOB,
        .advice = "Read the logs of the workers that are missing. Given a host list, --expect "
                  "names the hosts."};
    findings_add(absence->findings, &draft, "only %zu of %d %s joined pool \"%s\" within %s", came,
                 expected, what, absence->submission->pool, absence->wait);
}

/* Unless the hosts that are already named account for it. */
static void report_counts(const struct absence *absence)
{
    const struct candidates *candidates = absence->candidates;
    int expected = absence->submission->expected_ranks;
    size_t explained = candidates->unstarted.count * candidates->most_ranks;
    if (candidates->rank_count + explained < (size_t)expected)
        report_too_few(absence, candidates->rank_count, expected, "ranks");
    if (candidates_lack_launched(candidates) && candidates->absent.count == 0 && explained == 0)
        report_too_few(absence, (size_t)candidates->launched_present, candidates->launched,
                       "launched workers");
}

static void report_lost(const struct absence *absence)
{
    const struct finding_draft draft = {
        FINDING_ABSENT, SEVERITY_WARN, scope_of_hosts(absence), .hosts = &absence->candidates->lost,
        .advice = "Start pgworker there again, or leave the host out by naming the others with "
                  "--expect."};
    struct buf evidence = naming(draft.hosts);
    buf_printf(&evidence, " had a worker in pool \"%s\" that is lost, and the run went without it",
               absence->submission->pool);
    add(absence, &draft, &evidence);
}

static void report_starting(const struct absence *absence)
{
    const struct submission *submission = absence->submission;
    struct strings hosts = {0};
    for (size_t i = 0; i < absence->candidates->present_count; i++) {
        const struct worker *worker = absence->candidates->present[i];
        if (worker->starting && !worker->error)
            strings_add(&hosts, worker->host);
    }
    bool expected = submission->expected_ranks || submission_names_hosts(submission);
    const struct finding_draft draft = {
        FINDING_ABSENT,
        expected ? SEVERITY_FAIL : SEVERITY_WARN,
        SCOPE_JOB,
        .hosts = &hosts,
        .cause = "starting",
        .advice = "Give a longer --wait, or none. In persistence mode the driver starts sooner."};
    struct buf evidence = naming(&hosts);
    buf_printf(&evidence, " joined, but had not counted the GPUs within %s", absence->wait);
    add(absence, &draft, &evidence);
    strings_free(&hosts);
}

char *absence_report(const struct candidates *candidates, struct findings *findings)
{
    struct absence absence = {candidates, candidates->submission, findings};
    units_format_duration(candidates->waited, absence.wait);
    report_unstarted(&absence);
    report_absent(&absence);
    report_counts(&absence);
    report_starting(&absence);
    report_lost(&absence);
    if (candidates->unstarted.count == 0)
        return NULL;
    const struct launch_error *first = launch_error_of(&absence, candidates->unstarted.at[0]);
    return xasprintf("%s could not be started: %s", first->host, first->reason);
}

const char *absence_report_latecomer(const struct worker *worker, struct findings *findings)
{
    struct strings host = {0};
    strings_add(&host, worker->host);
    const struct finding_draft draft = {
        FINDING_ABSENT,
        SEVERITY_WARN,
        SCOPE_JOB,
        .hosts = &host,
        .cause = "late",
        .advice = "Give --expect: this launcher does not say how many workers it starts."};
    findings_add(findings, &draft, "a worker joined from there after the run had started");
    strings_free(&host);
    return "some of the launcher's workers joined too late to be tested; give --expect";
}
