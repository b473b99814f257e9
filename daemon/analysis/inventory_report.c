/* Takes the aspects of the inventory one at a time.
 *
 * A fault on all of several hosts is none of theirs. A link has another end, so neither is one of
 * links on most hosts, or of the same port on as many as hang from a small switch.
 *
 * Preflight or the driver may have reported the same fault by holding the hosts against each other.
 * Of two such findings the weightier stays, and names the baseline. */
#include "daemon/analysis/inventory_report.h"

#include <stdlib.h>

#include "daemon/analysis/gpu_review.h"
#include "daemon/analysis/inventory_likes.h"
#include "proto/plan/hostlist.h"

enum {
    HOSTS_OF_A_SWITCH = 8
};

static const char REACCEPT[] = "If that is intended, take a new baseline.";

static const struct aspect_spec {
    enum finding_kind kind;
    enum part_kind part;
    const char *causes[4]; /* its own, and those of other findings about the same */
    const char *advice;
    bool has_far_end;
} aspects[ASPECT_COUNT] = {
    [ASPECT_GPU_COUNT] = {FINDING_HARDWARE,
                          PART_GPU,
                          {CAUSE_MISSING_GPU, CAUSE_LOST_GPU, CAUSE_GPU_COUNT},
                          "Reboot the host; if the GPU is still missing, reseat or replace it."},
    [ASPECT_GPU_MODEL] = {FINDING_CONFIG, PART_HOST, {"gpu_model"}, REACCEPT},
    [ASPECT_GPU_MEMORY] = {FINDING_HARDWARE,
                           PART_GPU,
                           {"gpu_memory"},
                           "See nvidia-smi -q -d MEMORY,ECC there."},
    [ASPECT_NVLINKS] = {FINDING_HARDWARE,
                        PART_GPU,
                        {CAUSE_NVLINK, CAUSE_LOST_GPU, CAUSE_MISSING_GPU},
                        "See nvidia-smi nvlink --status and Fabric Manager's log; reset the GPUs.",
                        .has_far_end = true},
    [ASPECT_GPU_PCIE] = {FINDING_HARDWARE,
                         PART_GPU,
                         {CAUSE_PCIE_WIDTH, CAUSE_PCIE_LINK},
                         "Reseat the GPU or its riser."},
    [ASPECT_PORTS] =
        {FINDING_HARDWARE,
         PART_NIC,
         {CAUSE_RDMA_PORT, CAUSE_RDMA_RAIL},
         "Check the port's cable and the switch with ibstat, and the adapter with lspci.",
         .has_far_end = true},
    [ASPECT_LINK_LAYER] = {FINDING_HARDWARE,
                           PART_NIC,
                           {"link_layer"},
                           "Set the port's link type back in the adapter's firmware."},
    [ASPECT_PORT_PCIE] = {FINDING_HARDWARE,
                          PART_NIC,
                          {CAUSE_NIC_PCIE},
                          "Reseat the adapter or its riser."},
    [ASPECT_HIDDEN_PORTS] = {FINDING_UNJUDGED,
                             PART_HOST,
                             {"hidden_ports"},
                             "A container may hide them. If there is none, check that the RDMA "
                             "drivers are loaded."},
    [ASPECT_VERSIONS + VERSION_DRIVER] = {FINDING_CONFIG, PART_HOST, {"driver"}, REACCEPT},
    [ASPECT_VERSIONS + VERSION_NCCL] = {FINDING_CONFIG, PART_HOST, {"nccl_version"}, REACCEPT},
    [ASPECT_VERSIONS + VERSION_CUDA] = {FINDING_CONFIG, PART_HOST, {"cuda_version"}, REACCEPT},
    [ASPECT_VERSIONS + VERSION_KERNEL] = {FINDING_CONFIG, PART_HOST, {"kernel_version"}, REACCEPT},
    [ASPECT_VERSIONS + VERSION_VBIOS] = {FINDING_CONFIG, PART_HOST, {"vbios"}, REACCEPT},
    [ASPECT_VERSIONS +
        VERSION_NIC_FIRMWARE] = {FINDING_CONFIG, PART_HOST, {"nic_firmware"}, REACCEPT},
};

struct review {
    const char *baseline;
    const char *step; /* the first, since the inventory is taken as that begins */
    const struct cluster *cluster;
    struct findings *earlier, found;
    struct inventory_faults *hosts; /* by index of part */
    struct map by_name;

    /* Of the aspect under way, by index of part. */
    enum aspect aspect;
    bool *shared, *told;
};

static struct inventory_fault *fault_of(const struct review *review, size_t host)
{
    return &review->hosts[host].of[review->aspect];
}

/* Returns whether it is on all hosts that could have it. */
static bool find_shared(struct review *review)
{
    const struct aspect_spec *spec = &aspects[review->aspect];
    size_t hosts = review->cluster->host_count, compared = 0, faulty = 0;
    struct map counts = {0};
    for (size_t host = 0; host < hosts; host++) {
        const struct inventory_fault *fault = fault_of(review, host);
        compared += fault->compared || fault->weight > WEIGHT_NONE;
        faulty += fault->weight > WEIGHT_NONE;
        for (size_t i = 0; spec->part == PART_NIC && i < fault->parts.count; i++) {
            ++*(size_t *)map_ensure_text(&counts, fault->parts.at[i], sizeof(size_t));
        }
    }
    bool on_all = faulty > 1 && faulty == compared;
    for (size_t host = 0; spec->kind == FINDING_HARDWARE && host < hosts; host++) {
        struct inventory_fault *fault = fault_of(review, host);
        bool far = faulty > 1 && 2 * faulty > compared;
        for (size_t i = 0; spec->part == PART_NIC && i < fault->parts.count; i++)
            far |= *(size_t *)map_get_text(&counts, fault->parts.at[i]) >= HOSTS_OF_A_SWITCH;
        review->shared[host] =
            fault->weight > WEIGHT_NONE && (on_all || (far && spec->has_far_end));
        if (review->shared[host])
            fault->weight = MIN_OF(fault->weight, WEIGHT_UNPROVED);
    }
    map_clear(&counts, free);
    return on_all;
}

static enum fault_weight weight_of(const struct finding *finding)
{
    if (finding->severity == SEVERITY_FAIL)
        return finding->confirmed || finding->scope != SCOPE_HOST ? WEIGHT_PROOF : WEIGHT_UNPROVED;
    return finding->severity == SEVERITY_WARN ? WEIGHT_WARNING : WEIGHT_NOTE;
}

static bool is_about(const struct finding *finding, enum aspect aspect)
{
    return (finding->cause && name_index(aspects[aspect].causes, finding->cause) >= 0) ||
           (aspect == ASPECT_PORTS && finding->kind == FINDING_BROKEN_FABRIC &&
            finding->affected.count > 0);
}

static void name_baseline(const struct review *review, struct finding *finding, size_t host)
{
    if (json_get(finding->details, "baseline"))
        return;
    if (!finding->details)
        finding->details = json_object();
    json_add_text(finding->details, "baseline", review->baseline);
    struct buf sentence = {0}, printable = {0};
    buf_printf(&sentence, "On %s against run %s, %s", review->hosts[host].host, review->baseline,
               buf_text(&fault_of(review, host)->clauses));
    text_append_printable(&printable, sentence.data, sentence.length);
    finding_add_evidence(finding, printable.data);
    buf_free(&sentence);
    buf_free(&printable);
}

/* Returns whether the host's fault outweighs the finding. If the reverse holds, it has been told.
 */
static bool outweighs(struct review *review, size_t host, struct finding *finding)
{
    enum fault_weight weight = fault_of(review, host)->weight;
    if (weight > weight_of(finding))
        return true;
    if (weight > WEIGHT_NONE) {
        review->told[host] = true;
        name_baseline(review, finding, host);
    }
    return false;
}

/* One that names no host, such as of an even split, is about any. */
static bool is_outweighed(struct review *review, struct finding *finding)
{
    const struct strings *named = finding->hosts.count ? &finding->hosts : &finding->affected;
    size_t count = 0;
    for (size_t i = 0; i < named->count; i++) {
        const struct inventory_faults *host = map_get_text(&review->by_name, named->at[i]);
        count += host && outweighs(review, (size_t)(host - review->hosts), finding);
    }
    for (size_t host = 0; named->count == 0 && host < review->cluster->host_count; host++)
        count += outweighs(review, host, finding);
    return count > 0 && count >= named->count;
}

static struct finding *add_finding(struct review *review, struct finding_draft draft,
                                   enum fault_weight weight, struct buf *evidence)
{
    const struct aspect_spec *spec = &aspects[review->aspect];
    struct buf printable = {0};
    cJSON *details = json_object();
    json_add_text(details, "baseline", review->baseline);
    draft.kind = spec->kind;
    draft.severity = weight >= WEIGHT_UNPROVED  ? SEVERITY_FAIL
                     : weight == WEIGHT_WARNING ? SEVERITY_WARN
                                                : SEVERITY_NOTE;
    draft.confirmed = weight == WEIGHT_PROOF;
    draft.step = review->step;
    draft.cause = spec->causes[0];
    draft.advice = draft.advice ? draft.advice : spec->advice;
    draft.details = details;
    text_append_printable(&printable, evidence->data, evidence->length);
    struct finding *finding = findings_add(&review->found, &draft, "%s", printable.data);
    cJSON_Delete(details);
    buf_free(&printable);
    buf_free(evidence);
    return finding;
}

static void describe_reference(struct buf *out, const struct review *review, size_t host)
{
    buf_printf(out, "against %srun %s, %s", review->hosts[host].replaces ? "similar hosts in " : "",
               review->baseline, buf_text(&fault_of(review, host)->clauses));
}

/* Moves those of the parts that are GPUs with ranks to `ranks`. */
static void find_ranks(const struct review *review, size_t host, struct strings *parts,
                       struct ranks *ranks)
{
    const struct ranks *all = &review->cluster->parts[host].ranks;
    struct strings found = {0};
    for (size_t i = 0; i < all->count; i++) {
        char pci[GPU_ADDRESS_SIZE];
        if (!gpu_address_parse(review->cluster->ranks[all->at[i]].endpoint.pci, pci) ||
            !strings_contain(parts, pci))
            continue;
        ranks_add(ranks, all->at[i]);
        strings_add(&found, pci);
    }
    strings_remove_all(parts, &found);
    strings_free(&found);
}

static void accuse_host(struct review *review, size_t host)
{
    struct inventory_fault *fault = fault_of(review, host);
    const char *name = review->hosts[host].host;
    enum part_kind kind = aspects[review->aspect].part;
    struct ranks ranks = {0};
    struct buf evidence = {0};
    find_ranks(review, host, &fault->parts, &ranks);
    buf_printf(&evidence, "on %s ", name);
    describe_reference(&evidence, review, host);
    const struct strings hosts = {(char *[]){(char *)name}, 1};
    const struct finding_draft draft = {
        .scope = SCOPE_HOST, .ranks = &ranks, .hosts = &hosts, .part = PART_GPU};
    struct finding *finding = add_finding(review, draft, fault->weight, &evidence);
    if (ranks.count == 0 && fault->parts.count > 0)
        free(finding->parts[--finding->part_count].name); /* the host's, which is too wide */
    for (size_t i = 0; i < fault->parts.count; i++)
        *ARRAY_PUSH(finding->parts, finding->part_count) =
            (struct part_name){kind, xasprintf("%s/%s", name, fault->parts.at[i])};
    ranks_free(&ranks);
}

/* Hosts that differ alike get one finding, since its evidence names none. */
static void mention_host(struct review *review, size_t host)
{
    const struct strings hosts = {(char *[]){(char *)review->hosts[host].host}, 1};
    struct buf evidence = {0};
    describe_reference(&evidence, review, host);
    add_finding(review, (struct finding_draft){.scope = SCOPE_JOB, .hosts = &hosts},
                fault_of(review, host)->weight, &evidence);
}

static void report_together(struct review *review, const struct ranks *hosts, bool on_all)
{
    const struct aspect_spec *spec = &aspects[review->aspect];
    struct strings names = {0};
    struct ranks affected = {0};
    size_t worst = (size_t)hosts->at[0];
    for (size_t i = 0; i < hosts->count; i++) {
        size_t host = (size_t)hosts->at[i];
        strings_add(&names, review->hosts[host].host);
        if (spec->has_far_end && !on_all)
            ranks_add(&affected, review->cluster->parts[host].ranks.at[0]);
        worst = fault_of(review, host)->weight > fault_of(review, worst)->weight ? host : worst;
    }
    struct buf evidence = {0};
    buf_puts(&evidence, "on ");
    hostlist_mention(&evidence, &names);
    if (hosts->count > 1)
        buf_printf(&evidence, " (for example %s)", review->hosts[worst].host);
    buf_puts(&evidence, " ");
    describe_reference(&evidence, review, worst);
    const struct finding_draft draft = {
        .scope = spec->has_far_end ? SCOPE_FABRIC : SCOPE_JOB,
        .affected = &affected,
        .advice =
            spec->kind == FINDING_HARDWARE
                ? "Look first for what the hosts share: a switch, the firmware, the driver or "
                  "a setting. If the change is intended, take a new baseline."
                : NULL};
    add_finding(review, draft, fault_of(review, worst)->weight, &evidence);
    strings_free(&names);
    ranks_free(&affected);
}

static void report_aspect(struct review *review)
{
    enum finding_kind kind = aspects[review->aspect].kind;
    size_t hosts = review->cluster->host_count;
    review->shared = xcalloc(hosts, sizeof(bool));
    review->told = xcalloc(hosts, sizeof(bool));
    bool on_all = find_shared(review);
    for (size_t i = review->earlier->count; i-- > 0;)
        if (is_about(&review->earlier->at[i], review->aspect) &&
            is_outweighed(review, &review->earlier->at[i]))
            findings_remove(review->earlier, i);
    struct ranks together = {0};
    for (size_t host = 0; host < hosts; host++) {
        if (fault_of(review, host)->weight == WEIGHT_NONE || review->told[host])
            continue;
        if (review->shared[host] || kind == FINDING_UNJUDGED)
            ranks_add(&together, (int)host);
        else if (kind == FINDING_HARDWARE)
            accuse_host(review, host);
        else
            mention_host(review, host);
    }
    if (together.count > 0)
        report_together(review, &together, on_all);
    ranks_free(&together);
    free(review->shared);
    free(review->told);
}

/* The copies to and from a GPU note its link as "Gen5 x16". */
static struct map find_loaded_widths(const struct cluster *cluster, const struct result *result)
{
    struct map widths = {0};
    const cJSON *figure;
    RESULT_FOREACH_STEP(step, result) {
        cJSON_ArrayForEach(figure, step->figures) {
            const char *lanes = strchr(json_text(figure, "pcie", ""), 'x');
            int rank = json_int(figure, "rank", -1);
            char pci[GPU_ADDRESS_SIZE];
            if (!lanes || rank < 0 || (size_t)rank >= cluster->size ||
                !gpu_address_parse(cluster->ranks[rank].endpoint.pci, pci))
                continue;
            char *key = xasprintf("%s/%s", cluster_host_of(cluster, rank)->name, pci);
            int *width = map_ensure_text(&widths, key, sizeof(int));
            *width = MAX_OF(*width, (int)strtol(lanes + 1, NULL, 10));
            free(key);
        }
    }
    return widths;
}

static void note_unlike(struct review *review, const struct strings *hosts)
{
    const struct finding_draft draft = {FINDING_UNJUDGED, SEVERITY_NOTE, SCOPE_JOB,
                                        .cause = CAUSE_NOT_IN_BASELINE,
                                        .advice = "Take a baseline that has one of them."};
    struct buf names = {0};
    hostlist_mention(&names, hosts);
    struct finding *note =
        findings_add(&review->found, &draft,
                     "the baseline has no host with the make and GPUs of %s", buf_text(&names));
    finding_set_unjudged_hosts(note, hosts);
    buf_free(&names);
}

bool inventory_report(const struct result *baseline, const struct cluster *cluster,
                      struct result *result)
{
    struct host_specs before = host_specs_of(baseline), now = host_specs_of(result);
    struct like_builds builds = like_builds_list(&before);
    struct map widths = find_loaded_widths(cluster, result);
    struct review review = {baseline->run ? baseline->run : "?",
                            result->step_count ? result->steps[0].name : NULL,
                            cluster,
                            &result->findings,
                            {cluster},
                            xcalloc(cluster->host_count, sizeof *review.hosts)};
    struct strings unlike = {0};
    bool judged = false;
    for (size_t i = 0; i < cluster->host_count; i++) {
        struct inventory_faults *host = &review.hosts[i];
        const char *name = cluster->parts[i].name;
        *host =
            (struct inventory_faults){name, host_specs_find(&now, name), .loaded_widths = &widths};
        map_put_text(&review.by_name, name, host);
        if (host->now)
            inventory_faults_find(host, &before, &builds);
        if (host->now && !host->before && before.count > 0 && !host_specs_find(&before, name))
            strings_add(&unlike, name);
        judged |= host->of[ASPECT_GPU_MODEL].compared || host->of[ASPECT_PORTS].compared;
    }
    for (; review.aspect < ASPECT_COUNT; review.aspect++)
        report_aspect(&review);
    if (unlike.count > 0)
        note_unlike(&review, &unlike);
    findings_append(&result->findings, &review.found);

    for (size_t i = 0; i < cluster->host_count; i++)
        inventory_faults_clear(&review.hosts[i]);
    free(review.hosts);
    free(builds.at);
    strings_free(&unlike);
    findings_free(&review.found);
    map_clear(&review.by_name, NULL);
    map_clear(&widths, free);
    host_specs_free(&before);
    host_specs_free(&now);
    return judged;
}
