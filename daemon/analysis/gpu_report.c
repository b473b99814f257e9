#include "daemon/analysis/gpu_report.h"

#include <stdlib.h>

#include "daemon/analysis/gpu_merge.h"
#include "daemon/analysis/gpu_review.h"

enum {
    MOST_XIDS_TOLD = 6
};

static void judge_throttling(struct gpu_review *review, const struct gpu_host *host,
                             const struct gpu_record *gpu)
{
    const struct throttle_spec *spec = gpu_load_fault(&gpu->throttled);
    if (!spec)
        return;
    struct buf evidence = {0}, readings = {0};
    cJSON *details = json_object();
    json_add_text(details, "throttle", spec->cause);
    gpu_load_describe(&readings, &gpu->throttled);
    buf_printf(&evidence, "is throttled: %s in %.0f%% of the samples of step %s%s%s", spec->name,
               100 * gpu->throttled.throttled[spec - throttle_specs], gpu->throttled_step,
               readings.length ? ", at " : "", buf_text(&readings));
    gpu_review_add(review,
                   (struct finding_draft){FINDING_HARDWARE, SEVERITY_WARN, SCOPE_HOST,
                                          .cause = CAUSE_THROTTLING, .advice = spec->advice,
                                          .details = details},
                   host, gpu, evidence.data);
    cJSON_Delete(details);
    buf_free(&readings);
    buf_free(&evidence);
}

static void report_unwatched(struct gpu_review *review, const struct gpu_host *host)
{
    const struct finding_draft draft = {
        FINDING_UNJUDGED, SEVERITY_WARN, SCOPE_JOB, .cause = "unwatched",
        .advice = "See the worker's log, and whether nvidia-smi answers there."};
    gpu_review_add(review, draft, host, NULL,
                   "the GPUs' errors were not watched to the end: the driver did not answer, or "
                   "the process that asks it died");
}

static bool is_an_applications(const struct gpu_review *review, const struct gpu_record *gpu,
                               const struct xid *xid)
{
    return xid_spec_of(xid)->class == XID_APPLICATION && !gpu->state.unallocated;
}

static bool is_unknown(const struct gpu_review *review, const struct gpu_record *gpu,
                       const struct xid *xid)
{
    return xid_spec_of(xid)->class == XID_UNKNOWN && !gpu->state.unallocated;
}

static bool is_cleared(const struct gpu_review *review, const struct gpu_record *gpu,
                       const struct xid *xid)
{
    return xid_spec_of(xid)->class > XID_UNKNOWN && gpu->state.presence == GPU_PRESENT &&
           !gpu_review_xid_holds(review, gpu, xid);
}

/* Xids that accuse nobody: one note of each for the whole run. */
static const struct xid_note {
    bool (*has)(const struct gpu_review *, const struct gpu_record *, const struct xid *);
    enum finding_kind kind;
    const char *cause, *opening, *advice;
} notes[] = {
    {is_an_applications, FINDING_CONFIG, "application_xid",
     "a program caused GPU errors, which is no fault of the host",
     "If one GPU alone does this under programs that work on others, test it with pgctl run node."},
    {is_unknown, FINDING_UNJUDGED, "unknown_xid", "some Xids were not judged",
     "Look them up in NVIDIA's catalogue of Xid errors."},
    {is_cleared, FINDING_HARDWARE, "cleared_xid", "the driver no longer reports these faults",
     "If they keep coming back on one GPU, replace it."},
};

static void add_note(struct gpu_review *review, const struct xid_note *note)
{
    struct buf evidence = {0};
    size_t count = 0;
    buf_puts(&evidence, note->opening);
    MAP_FOREACH(entry, &review->errors->hosts) {
        const struct gpu_host *host = map_value(entry);
        for (const struct gpu_record *gpu = host->gpus; gpu < host->gpus + host->count; gpu++) {
            struct buf clauses = {0};
            for (size_t i = 0; i < gpu->xid_count; i++)
                if (note->has(review, gpu, &gpu->xids[i]) && count++ < MOST_XIDS_TOLD)
                    gpu_review_xid_clause(&clauses, &gpu->xids[i]);
            if (clauses.length > 0) {
                buf_puts(&evidence, ". ");
                gpu_review_name(&evidence, review, host, gpu);
                buf_printf(&evidence, " %s", clauses.data);
            }
            buf_free(&clauses);
        }
    }
    if (count > MOST_XIDS_TOLD)
        buf_printf(&evidence, "; and %zu more", count - MOST_XIDS_TOLD);
    if (count > 0)
        gpu_review_add(review,
                       (struct finding_draft){note->kind, SEVERITY_NOTE, SCOPE_JOB,
                                              .cause = note->cause, .advice = note->advice},
                       NULL, NULL, evidence.data);
    buf_free(&evidence);
}

/* A GPU that has failed has one finding, whose cause may change as more is known. */
static bool is_successor(const struct finding *new, const struct finding *old)
{
    if (!gpu_review_made(old) || new->severity != old->severity ||
        (new->hosts.count > 0 && !strings_contain(&old->hosts, new->hosts.at[0])))
        return false;
    return streq(json_text(new->details, "gpu", ""), json_text(old->details, "gpu", "")) &&
           (finding_same_fault(new, old) || (new->confirmed && old->confirmed));
}

void gpu_report(struct gpu_errors *errors, const char *step, struct findings *findings)
{
    struct gpu_review review = {errors, {errors->cluster}};
    errors->changed = false;
    if (map_count(&errors->hosts) == 0)
        return;
    gpu_review_judge_faults(&review);
    gpu_review_judge_links(&review);
    MAP_FOREACH(entry, &errors->hosts) {
        const struct gpu_host *host = map_value(entry);
        for (size_t i = 0; i < host->count; i++)
            judge_throttling(&review, host, &host->gpus[i]);
        if (host->unwatched && !ranks_contain(&review.broken_hosts, host->host))
            report_unwatched(&review, host);
    }
    for (size_t i = 0; i < COUNT_OF(notes); i++)
        add_note(&review, &notes[i]);

    for (size_t i = 0; i < review.found.count; i++) {
        struct finding *new = &review.found.at[i];
        const struct finding *old = NULL;
        for (size_t j = 0; !old && j < findings->count; j++)
            old = is_successor(new, &findings->at[j]) ? &findings->at[j] : NULL;
        text_replace(&new->step, old ? old->step : step);
        if (old)
            gpu_merge_inherit(new, old);
    }
    for (size_t i = findings->count; i-- > 0;)
        if (gpu_review_made(&findings->at[i]))
            findings_remove(findings, i);
    findings_merge(findings, &review.found);
    ranks_free(&review.broken_hosts);
}
