/* A GPU with bad links is a row and a column of its host's matrix, so it is named if copies with
 * most of its partners, and at least two, are bad. Any bad cell that is left is the path's. */
#include "daemon/analysis/gpu_peers.h"

#include <stdlib.h>

#include "daemon/analysis/gpu_results.h"
#include "daemon/analysis/underspeed.h"

#define SEE_LINKS                                                                              \
    "See nvidia-smi nvlink --status and -e, and Fabric Manager's log; over PCIe, ACS and the " \
    "IOMMU."

/* The bad cells of all hosts, of one kind. The arrays are by rank. */
struct bad_cells {
    const struct gpu_log *log;
    const struct gpu_conditions *conditions;
    bool wrong; /* or slow */
    struct ranks *partners, *bad_partners;
    const struct gpu_entry **example;
};

static bool any_fails(const struct findings *findings, const struct ranks *ranks)
{
    for (size_t i = 0; i < findings->count; i++)
        if (findings->at[i].severity == SEVERITY_FAIL &&
            ranks_overlap(&findings->at[i].ranks, ranks))
            return true;
    return false;
}

static bool is_bad(const struct bad_cells *cells, const struct gpu_entry *entry)
{
    return entry->measurement.test == GPU_TEST_PEER &&
           (cells->wrong ? entry->measurement.wrong.count > 0 : gpu_entry_lags(cells->log, entry));
}

static bool is_culprit(const struct bad_cells *cells, int rank)
{
    size_t bad = cells->bad_partners[rank].count;
    return bad >= 2 && 2 * bad > cells->partners[rank].count;
}

/* Where only the baseline shows the loss. ACS and the IOMMU, which slow PCIe, may be set anew at
 * any boot. */
static void doubt_if_set_up_anew(const struct gpu_log *log, const struct gpu_entry *entry,
                                 struct finding_draft *draft, struct buf *evidence)
{
    if (!entry->accepted.fell)
        return;
    gpu_speeds_state_new_setup(evidence, entry);
    if (entry->accepted.new_setup)
        draft->advice = ADVICE_NEW_SETUP;
    if (entry->accepted.new_setup ||
        log->cluster->ranks[entry->measurement.rank].wiring.nvlink_group == 0)
        draft->confirmed = false;
}

/* `part` is PART_HOST for all of a host's GPUs. A path is two of them. */
static void accuse(const struct bad_cells *cells, const struct gpu_entry *example,
                   const struct ranks *ranks, enum part_kind part, struct findings *findings)
{
    /* Such as a PCIe link that trained low. */
    if (!cells->wrong && any_fails(findings, ranks))
        return;
    bool path = part == PART_GPU && ranks->count == 2;
    struct buf evidence = {0};
    cluster_name_briefly(&evidence, findings->cluster, ranks);
    buf_printf(&evidence, ": copies %s were %s. Rank %d, reading from rank %d, ",
               path || part == PART_HOST ? "between the GPUs" : "with most other GPUs",
               cells->wrong ? "wrong" : "slow", example->measurement.rank,
               example->measurement.peer);
    buf_puts(&evidence, cells->wrong ? "found that " : "reached ");
    if (cells->wrong)
        gpu_results_describe(&evidence, &example->measurement);
    else
        gpu_speeds_describe(&evidence, cells->log, example);

    enum finding_kind slow = path                ? FINDING_SLOW_PATH
                             : part == PART_HOST ? FINDING_SLOW_HOST
                                                 : FINDING_SLOW_GPU;
    cJSON *details = cells->wrong ? NULL : gpu_speeds_details(cells->log, example);
    struct finding_draft draft = {
        cells->wrong ? FINDING_CORRUPT : slow,
        cells->wrong ? SEVERITY_FAIL : gpu_speeds_severity(cells->log, cells->conditions, example),
        path ? SCOPE_PATH : SCOPE_HOST,
        ranks,
        .part = part,
        .cause = "peer_copies",
        .advice = SEE_LINKS,
        .details = details,
    };
    /* Where all of a host's copies arrive wrong, a setting of its PCIe bridges is the usual cause.
     */
    draft.confirmed = !path && draft.severity == SEVERITY_FAIL &&
                      (!cells->wrong || (example->wrong_again && part == PART_GPU));
    if (!cells->wrong)
        doubt_if_set_up_anew(cells->log, example, &draft, &evidence);
    findings_add(findings, &draft, "%s", buf_text(&evidence));
    cJSON_Delete(details);
    buf_free(&evidence);
}

static void accuse_gpus(const struct bad_cells *cells, const struct part *host,
                        struct findings *findings)
{
    struct ranks culprits = {0};
    size_t tested = 0;
    for (size_t i = 0; i < host->ranks.count; i++) {
        tested += cells->partners[host->ranks.at[i]].count > 0;
        if (is_culprit(cells, host->ranks.at[i]))
            ranks_add(&culprits, host->ranks.at[i]);
    }
    if (culprits.count > 0 && culprits.count == tested)
        accuse(cells, cells->example[culprits.at[0]], &culprits, PART_HOST, findings);
    else
        for (size_t i = 0; i < culprits.count; i++)
            accuse(cells, cells->example[culprits.at[i]], ONE_RANK(culprits.at[i]), PART_GPU,
                   findings);
    ranks_free(&culprits);
}

static void accuse_paths(const struct bad_cells *cells, struct findings *findings)
{
    struct map named = {0};
    GPU_LOG_FOREACH(entry, cells->log) {
        const int *ends = entry->ranks.at;
        if (is_bad(cells, entry) && !is_culprit(cells, ends[0]) && !is_culprit(cells, ends[1]) &&
            !map_put(&named, ends, 2 * sizeof *ends, entry))
            accuse(cells, entry, &entry->ranks, PART_GPU, findings);
    }
    map_clear(&named, NULL);
}

static void report_cells(struct bad_cells cells, struct findings *findings)
{
    const struct cluster *cluster = findings->cluster;
    cells.partners = xcalloc(cluster->size, sizeof *cells.partners);
    cells.bad_partners = xcalloc(cluster->size, sizeof *cells.bad_partners);
    cells.example = (const struct gpu_entry **)xcalloc(cluster->size, sizeof *cells.example);
    GPU_LOG_FOREACH(entry, cells.log) {
        for (int end = 0; entry->measurement.test == GPU_TEST_PEER && entry->class && end < 2;
             end++) {
            int rank = entry->ranks.at[end], partner = entry->ranks.at[!end];
            ranks_add(&cells.partners[rank], partner);
            if (!is_bad(&cells, entry))
                continue;
            ranks_add(&cells.bad_partners[rank], partner);
            cells.example[rank] = entry;
        }
    }
    for (size_t host = 0; host < cluster->host_count; host++)
        accuse_gpus(&cells, &cluster->parts[host], findings);
    accuse_paths(&cells, findings);
    for (size_t rank = 0; rank < cluster->size; rank++) {
        ranks_free(&cells.partners[rank]);
        ranks_free(&cells.bad_partners[rank]);
    }
    free(cells.partners);
    free(cells.bad_partners);
    free((void *)cells.example);
}

static void accuse_all_reduce(const struct gpu_log *log, const struct gpu_conditions *conditions,
                              const struct gpu_entry *entry, struct findings *findings)
{
    struct buf evidence = {0};
    cJSON *details = gpu_speeds_details(log, entry);
    enum severity severity = gpu_speeds_severity(log, conditions, entry);
    cluster_name_briefly(&evidence, log->cluster, &entry->ranks);
    buf_puts(&evidence, " reached ");
    gpu_speeds_describe(&evidence, log, entry);
    if (entry->retests > 0)
        buf_puts(&evidence, ", again in fresh processes");
    struct finding_draft draft = {
        FINDING_SLOW_HOST,
        severity,
        SCOPE_HOST,
        &entry->ranks,
        .cause = "all_reduce",
        .confirmed = severity == SEVERITY_FAIL,
        .advice = "NCCL_DEBUG=INFO shows whether NCCL gave up NVLS or P2P there. " SEE_LINKS,
        .details = details};
    doubt_if_set_up_anew(log, entry, &draft, &evidence);
    findings_add(findings, &draft, "%s", buf_text(&evidence));
    cJSON_Delete(details);
    buf_free(&evidence);
}

void gpu_peers_report(const struct gpu_log *log, const struct gpu_conditions *conditions,
                      const cJSON *env, struct findings *findings)
{
    report_cells((struct bad_cells){log, conditions, .wrong = true}, findings);
    report_cells((struct bad_cells){log, conditions}, findings);
    GPU_LOG_FOREACH(entry, log) {
        if (entry->measurement.test != GPU_TEST_ALL_REDUCE || !entry->class ||
            cluster_time_slices(log->cluster, &entry->ranks))
            continue;
        if (gpu_entry_lags(log, entry) && !any_fails(findings, &entry->ranks))
            accuse_all_reduce(log, conditions, entry, findings);
        if (entry == entry->class->entries[entry->class->count / 2] && !conditions->allow_busy)
            underspeed_report(&(struct ring_speed){"a host's own all-reduce", &entry->ranks,
                                                   (double)entry->measurement.bytes,
                                                   entry->measurement.speed, env},
                              findings);
    }
}
