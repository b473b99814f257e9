/* Each GPU's first test in a step is the one that must be made and judged. The others add what they
 * can: not every GPU has fp8, nor a way into its peers' memory. */
#include "daemon/analysis/gpu_doubts.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/pair_evidence.h"
#include "daemon/analysis/underspeed.h"

static const double LARGEST_SENSITIVITY = 0.5;

static bool comes_before(const struct gpu_entry *a, const struct gpu_entry *b)
{
    if (gpu_test_multiplies(a->measurement.test) && gpu_test_multiplies(b->measurement.test) &&
        !a->class != !b->class)
        return a->class != NULL;
    return a->measurement.test < b->measurement.test;
}

static void report_untested(const struct gpu_entry *entry, const char *work,
                            struct findings *findings)
{
    const char *why = entry->measurement.untested;
    bool multiplies = gpu_test_multiplies(entry->measurement.test);
    const struct finding_draft draft = {
        FINDING_UNJUDGED,
        SEVERITY_WARN,
        SCOPE_JOB,
        &entry->ranks,
        .cause = "untested",
        .advice = multiplies ? "Install cuBLAS, or set PGSTORE_CUBLAS to its libcublasLt.so." : ""};
    findings_add(findings, &draft, "%s went untested: %s", multiplies ? "compute" : work,
                 why ? why : "no speed was measured");
}

/* One across hosts is not judged at all, nor one that shares its cores or its GPU. */
static bool all_reduce_is_unjudged(const struct gpu_log *log, const struct gpu_entry *entry)
{
    const struct ring_speed speed = {"", &entry->ranks, (double)entry->measurement.bytes,
                                     entry->measurement.speed};
    return entry->measurement.test == GPU_TEST_ALL_REDUCE && log->cluster->on_gpus &&
           gpu_entry_peers(entry) == 0 && !entry->accepted.class &&
           cluster_count_hosts(log->cluster, &entry->ranks) == 1 &&
           !cluster_time_slices(log->cluster, &entry->ranks) &&
           isnan(underspeed_fraction(log->cluster, &speed));
}

static void report_unjudged(const struct ranks *ranks, const char *work, struct findings *findings)
{
    if (ranks->count == 0)
        return;
    struct buf who = {0};
    cluster_name_briefly(&who, findings->cluster, ranks);
    const struct finding_draft draft = {
        FINDING_UNJUDGED, pair_doubts_severity(findings->cluster, ranks), SCOPE_JOB,
        .cause = CAUSE_NO_PEERS,
        .advice = "Run again with a --baseline that has this step and model, or beside another of "
                  "the same model and power limit."};
    struct finding *finding = findings_add(
        findings, &draft,
        "there is nothing comparable to %s, and no known hardware peak would reveal its %s at half "
        "the speed",
        buf_text(&who), work);
    finding_set_unjudged_ranks(finding, findings->cluster, ranks);
    buf_free(&who);
}

double gpu_doubts_report(const struct gpu_log *log, const char *work, struct findings *findings)
{
    size_t size = log->cluster->size;
    const struct gpu_entry **first = (const struct gpu_entry **)xcalloc(size, sizeof *first);
    struct ranks gpus = {0}, hosts = {0};
    double sensitivity = 0;
    GPU_LOG_FOREACH(entry, log) {
        const struct gpu_entry **own = &first[entry->measurement.rank];
        if (entry->ranks.count == 1 && (!*own || comes_before(entry, *own)))
            *own = entry;
        if (all_reduce_is_unjudged(log, entry))
            ranks_add_all(&hosts, &entry->ranks);
    }
    for (int rank = 0; rank < (int)size; rank++) {
        if (!first[rank])
            continue;
        if (!first[rank]->class)
            report_untested(first[rank], work, findings);
        else if (gpu_entry_sensitivity(log, first[rank]) > LARGEST_SENSITIVITY)
            ranks_add(&gpus, rank);
        else
            sensitivity = fmax(sensitivity, gpu_entry_sensitivity(log, first[rank]));
    }
    if (log->disturbed && gpus.count > 0)
        findings_add(findings,
                     &(struct finding_draft){FINDING_UNJUDGED, .cause = "shared_gpu",
                                             .advice = "Use pgctl run node to judge it."},
                     "ranks share a GPU or their cores throughout, so their speed is not judged");
    else
        report_unjudged(&gpus, work, findings);
    report_unjudged(&hosts, "all-reduce", findings);
    ranks_free(&gpus);
    ranks_free(&hosts);
    free((void *)first);
    return sensitivity;
}
