#include "daemon/run/unusable.h"

#include <stdlib.h>

#include "daemon/analysis/gpu_report.h"
#include "daemon/analysis/known_errors.h"
#include "proto/model/verdict.h"
#include "proto/plan/hostlist.h"

static const struct known_error not_built = {
    .cause = "not_built",
    .advice = "Install a pgworker that was built with this backend; pgworker --version lists them. "
              "To try pgstore without GPUs, use --backend cpu."};
static const struct known_error unexplained = {
    .advice = "Check nvidia-smi, the driver and the NCCL library as the worker sees them. To try "
              "pgstore without GPUs, use --backend cpu."};

static const struct known_error *explain(const struct worker *worker)
{
    if (worker->error_code == ERROR_LIMIT)
        return known_error_of_code(ERROR_LIMIT);
    /* Counting GPUs involves no other host, whatever the words suggest. */
    const struct known_error *known = known_error_find(worker->error);
    if (known && known->blame != BLAME_NETWORK && known->blame != BLAME_PEER)
        return known;
    return worker->lacks_backend ? &not_built : &unexplained;
}

/* A fault that no worker escapes lies in the job or its container. */
static bool share_one_cause(const struct candidates *candidates)
{
    for (size_t i = 0; i < candidates->present_count; i++)
        if (!candidates->present[i]->error ||
            explain(candidates->present[i]) != explain(candidates->present[0]))
            return false;
    return true;
}

struct same_error {
    const struct worker *first;
    struct strings hosts;
};

static void report_error(const struct same_error *same, bool everywhere, struct findings *findings)
{
    const struct known_error *known = explain(same->first);
    bool of_job = everywhere || same->first->error_code == ERROR_LIMIT;
    const struct finding_draft draft = {
        FINDING_CONFIG,        SEVERITY_FAIL,         of_job ? SCOPE_JOB : SCOPE_HOST,
        .hosts = &same->hosts, .cause = known->cause, .advice = known->advice};
    struct buf hosts = {0};
    hostlist_format(&hosts, &same->hosts);
    findings_add(findings, &draft, "the worker on %s cannot run anything: %s%s%s", buf_text(&hosts),
                 same->first->error, known->meaning ? "; usual cause: " : "",
                 known->meaning ? known->meaning : "");
    buf_free(&hosts);
}

/* Where no GPU works, that the driver could not start one may as well be the driver's fault. */
static void take_gpu_rows(const struct worker *worker, struct gpu_errors *errors)
{
    struct error ignored;
    cJSON *rows = json_parse(worker->gpu_rows, strlen(worker->gpu_rows), &ignored), *row;
    cJSON_ArrayForEach(row, rows) {
        const char *table = json_text(row, "table", "");
        const cJSON *data = json_get(row, "data");
        if (gpu_errors_takes(table) && json_int(data, "xid", -1) != XID_FAILED_START)
            gpu_errors_add(errors, "", 0, table, data);
    }
    cJSON_Delete(rows);
}

/* The host is judged as a cluster of its own, having no rank in the run's. Returns whether its
 * hardware is proved to be at fault. */
static bool report_hardware(const struct worker *worker, struct findings *findings)
{
    struct cluster cluster = {0};
    struct gpu_errors errors = {&cluster, .settled = true};
    struct findings found = {&cluster};
    bool proved = false;
    cluster_add_rank(&cluster, worker->host, false);
    cluster_finish(&cluster);
    take_gpu_rows(worker, &errors);
    gpu_report(&errors, NULL, &found);
    for (const struct finding *fault = found.at; fault && fault < found.at + found.count; fault++) {
        if (!verdict_excludes(fault))
            continue;
        const struct finding_draft draft = {fault->kind,
                                            fault->severity,
                                            fault->scope,
                                            .hosts = &fault->hosts,
                                            .cause = fault->cause,
                                            .confirmed = true,
                                            .advice = fault->advice,
                                            .details = fault->details};
        findings_add(findings, &draft, "%s. The worker there cannot run anything: %s",
                     fault->evidence, worker->error);
        proved = true;
    }
    findings_free(&found);
    gpu_errors_free(&errors);
    cluster_free(&cluster);
    return proved;
}

/* One fault on all of several hosts, such as a firmware's, is none of theirs. */
static bool share_one_gpu_fault(const struct candidates *candidates)
{
    struct findings found = {0};
    bool all = candidates->present_count > 1;
    for (size_t i = 0; all && i < candidates->present_count; i++) {
        const struct worker *worker = candidates->present[i];
        all = worker->error && worker->gpu_rows && report_hardware(worker, &found);
    }
    bool several = false;
    for (size_t i = 0; all && i < found.count; i++) {
        all = finding_same_fault(&found.at[i], found.at);
        several |= !streq(found.at[i].hosts.at[0], found.at->hosts.at[0]);
    }
    findings_free(&found);
    return all && several;
}

/* One finding for each distinct error that no GPU's fault explains. */
static void report_errors(const struct candidates *candidates, struct findings *findings)
{
    struct map by_error = {0};
    bool shared = share_one_gpu_fault(candidates);
    for (size_t i = 0; i < candidates->present_count; i++) {
        const struct worker *worker = candidates->present[i];
        if (!worker->error || (!shared && worker->gpu_rows && report_hardware(worker, findings)))
            continue;
        struct same_error *same = map_ensure_text(&by_error, worker->error, sizeof *same);
        if (!same->first)
            same->first = worker;
        strings_add(&same->hosts, worker->host);
    }
    bool everywhere = share_one_cause(candidates);
    MAP_FOREACH(entry, &by_error) {
        struct same_error *same = map_value(entry);
        report_error(same, everywhere, findings);
        strings_free(&same->hosts);
    }
    map_clear(&by_error, free);
}

static void report_other_backends(const struct candidates *candidates, const char *backend,
                                  struct findings *findings)
{
    struct strings odd = {0};
    const char *other = NULL;
    for (size_t i = 0; i < candidates->present_count; i++) {
        const struct worker *worker = candidates->present[i];
        if (worker_has_ranks(worker) && !streq(worker->backend, backend)) {
            strings_add(&odd, worker->host);
            other = worker->backend;
        }
    }
    if (!other)
        return;
    const struct finding_draft draft = {FINDING_CONFIG, SEVERITY_FAIL, SCOPE_JOB, .hosts = &odd,
                                        .advice =
                                            "Give every worker of a pool the same --backend."};
    struct buf hosts = {0};
    hostlist_format(&hosts, &odd);
    findings_add(findings, &draft, "the worker on %s has the %s backend, and the run has %s",
                 buf_text(&hosts), other, backend);
    buf_free(&hosts);
    strings_free(&odd);
}

void unusable_report(const struct candidates *candidates, const char *backend,
                     struct findings *findings)
{
    report_errors(candidates, findings);
    report_other_backends(candidates, backend, findings);
}
