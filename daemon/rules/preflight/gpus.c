/* Whether each rank has a GPU of its own that is free. Its errors are analysis/gpu_report.c's. */
#include <stdlib.h>

#include "daemon/analysis/known_errors.h"
#include "daemon/rules/preflight/facts.h"

enum {
    EXAMPLES = 8
};

static const char *visible_devices(struct facts *facts, int rank)
{
    return json_text(facts->ranks[rank], "cuda_visible_devices", NULL);
}

/* The fault is the host's only if others have a GPU, and no variable of the job's explains it. */
static void check_presence(struct facts *facts, int rank, bool others_have_one)
{
    const char *error = json_text(facts->ranks[rank], "gpu_error", NULL);
    if (!error)
        return;
    const struct known_error *known = known_error_find(error);
    const char *visible = visible_devices(facts, rank);
    bool may_be_hidden = visible && (!known || known->blame == BLAME_SETTINGS);
    struct fault_report report = {
        {FINDING_CONFIG, SEVERITY_FAIL, others_have_one && !may_be_hidden ? SCOPE_HOST : SCOPE_JOB,
         .cause = known ? known->cause : CAUSE_NO_GPU,
         .advice = known && known->advice
                       ? known->advice
                       : "See what nvidia-smi says there. Without GPUs, use --backend cpu."},
        .set_aside = true};
    struct buf evidence = {0};
    buf_puts(&evidence, error);
    if (known)
        known_error_explain(&evidence, known, error);
    if (may_be_hidden)
        buf_printf(&evidence, "; CUDA_VISIBLE_DEVICES=%s", visible);
    facts_report(facts, rank, report, "%s", buf_text(&evidence));
    buf_free(&evidence);
}

static void report_duplicate(struct facts *facts, const struct answer *sharers)
{
    struct buf who = {0}, views = {0};
    ranks_name(&who, &sharers->ranks);
    buf_puts(&who, " on ");
    cluster_name_hosts(&who, facts->cluster, &sharers->ranks);
    for (size_t i = 0; i < MIN_OF(sharers->ranks.count, EXAMPLES); i++) {
        const char *visible = visible_devices(facts, sharers->ranks.at[i]);
        buf_printf(&views, "; rank %d has CUDA_VISIBLE_DEVICES%s%s", sharers->ranks.at[i],
                   visible ? "=" : " unset", visible ? visible : "");
    }
    struct fault_report report = {
        {FINDING_DUPLICATE_GPU, facts->on_gpus ? SEVERITY_FAIL : SEVERITY_NOTE, SCOPE_JOB,
         &sharers->ranks, .cause = "shared_gpu",
         .advice =
             "NCCL refuses two ranks on one GPU. Start no more ranks than there are GPUs, and "
             "check CUDA_VISIBLE_DEVICES; to test on one GPU, use --share-gpu."},
        .set_aside = facts->on_gpus};
    facts_report(facts, -1, report, "%s %s one GPU, %s%s", who.data,
                 facts->on_gpus ? "have" : "would with the cuda backend have", sharers->text,
                 views.data);
    buf_free(&who);
    buf_free(&views);
}

static void check_duplicates(struct facts *facts)
{
    struct vote uuids = {0};
    for (int rank = 0; rank < (int)facts->cluster->size; rank++) {
        const char *uuid = json_text(facts->gpus[rank], "uuid", "");
        if (*uuid && !facts->cluster->ranks[rank].shares_gpu)
            vote_add(&uuids, rank, uuid);
    }
    MAP_FOREACH(entry, &uuids.answers)
        if (((const struct answer *)map_value(entry))->ranks.count > 1)
            report_duplicate(facts, map_value(entry));
    vote_free(&uuids);
}

/* Both are only warnings: an allocation may rightly mix hosts, or have part of one. */
static void check_likeness(struct facts *facts)
{
    struct vote counts = {0}, models = {0};
    vote_column(&counts, facts->cluster, facts->ranks, "gpu_count");
    for (int rank = 0; rank < (int)facts->cluster->size; rank++)
        if (*json_text(facts->gpus[rank], "name", "")) /* a lost GPU has none */
            vote_add(&models, rank, json_text(facts->gpus[rank], "name", ""));
    facts_report_dissent(
        facts, &counts, "the number of GPUs",
        (struct fault_report){
            {FINDING_CONFIG, SEVERITY_WARN, SCOPE_HOST, .cause = CAUSE_GPU_COUNT,
             .advice = "If one is missing, look for Xid 79 in the kernel's log."}});
    facts_report_dissent(
        facts, &models, "the GPU model",
        (struct fault_report){
            {FINDING_CONFIG, SEVERITY_WARN, SCOPE_HOST, .cause = "gpu_model",
             .advice = "A job runs at the pace of its slowest GPU; test each model in a "
                       "pool of its own."}});
    vote_free(&counts);
    vote_free(&models);
}

/* The best that any GPU of a model does. Many boards wire fewer lanes than the chip has,
 * so the other GPUs say more than the data sheet. */
struct gpu_model {
    int pcie_width;
    bool fabric_healthy;
    const char *first_uuid;
    bool several;
};

static void learn_models(struct facts *facts, struct map *models)
{
    for (size_t rank = 0; rank < facts->cluster->size; rank++) {
        const cJSON *gpu = facts->gpus[rank];
        struct gpu_model *model = map_get_text(models, json_text(gpu, "name", ""));
        if (!model) {
            model = xcalloc(1, sizeof *model);
            model->first_uuid = json_text(gpu, "uuid", "");
            map_put_text(models, json_text(gpu, "name", ""), model);
        }
        model->several |= !streq(model->first_uuid, json_text(gpu, "uuid", ""));
        model->pcie_width = MAX_OF(model->pcie_width, json_int(gpu, "pcie_width", 0));
        model->fabric_healthy |= streq(json_text(gpu, "nvlink_fabric", NULL), "healthy");
    }
}

static void check_pcie_width(struct facts *facts, int rank, const struct gpu_model *model)
{
    const cJSON *gpu = facts->gpus[rank];
    int width = json_int(gpu, "pcie_width", 0), max_width = json_int(gpu, "pcie_max_width", 0);
    const struct fault_report report = {
        {FINDING_HARDWARE, SEVERITY_WARN, SCOPE_HOST, .cause = CAUSE_PCIE_WIDTH, .part = PART_GPU,
         .advice = "Reseat the GPU or its riser, and check the slot's width in the firmware."}};
    if (width > 0 && width < max_width && (width < model->pcie_width || !model->several))
        facts_report(facts, rank, report, "GPU %s (%s) has a PCIe link of x%d, and could have x%d",
                     json_text(gpu, "uuid", "?"), json_text(gpu, "pci", "?"), width, max_width);
}

/* NCCL uses NVLink between hosts only if every rank has registered, so one that has not slows all.
 * A service may be all that is wrong, which is no reason to drain the host. */
static void check_fabric(struct facts *facts, int rank, const struct gpu_model *model)
{
    static const struct {
        const char *state;
        enum severity severity;
        const char *fault;
    } states[] = {
        {"unregistered", SEVERITY_FAIL, "has not registered with the NVLink fabric"},
        {"refused", SEVERITY_FAIL, "failed to register with the NVLink fabric"},
        {"unhealthy", SEVERITY_WARN, "has an unhealthy route in the NVLink fabric"},
        {"degraded", SEVERITY_WARN, "has degraded bandwidth in the NVLink fabric"},
    };
    const char *state = json_text(facts->gpus[rank], "nvlink_fabric", NULL);
    for (size_t i = 0; model->fabric_healthy && i < COUNT_OF(states); i++) {
        if (!streq(state, states[i].state))
            continue;
        struct fault_report report = {
            {FINDING_HARDWARE, states[i].severity, SCOPE_HOST, .cause = CAUSE_NVLINK_FABRIC,
             .advice = "See the Fabric section of nvidia-smi -q, and Fabric Manager's log."}};
        facts_report(facts, rank, report, "the GPU %s, while others of its model are healthy",
                     states[i].fault);
    }
}

static void check_other_jobs(struct facts *facts)
{
    struct ranks busy = {0};
    struct buf jobs = {0};
    for (int rank = 0; rank < (int)facts->cluster->size; rank++) {
        const cJSON *gpu = facts->gpus[rank];
        const char *job = json_text(gpu, "other_job", NULL);
        if (job && busy.count < EXAMPLES)
            buf_printf(&jobs, "%s%s, on GPU %d of %s", busy.count ? "; " : "", job,
                       json_int(gpu, "ordinal", 0), cluster_host_of(facts->cluster, rank)->name);
        if (job)
            ranks_add(&busy, rank);
    }
    bool left_out = facts->on_gpus && !facts->allow_busy;
    struct fault_report report = {
        {FINDING_BUSY, facts->on_gpus ? SEVERITY_WARN : SEVERITY_NOTE, SCOPE_HOST, &busy,
         .advice = left_out ? "These GPUs are left untested. Wait for the job, or use --allow-busy."
                            : "Timings on these GPUs are not theirs alone."},
        .set_aside = left_out};
    if (busy.count)
        facts_report(facts, -1, report, "another job is there: %s%s", jobs.data,
                     busy.count > EXAMPLES ? "; and more" : "");
    buf_free(&jobs);
    ranks_free(&busy);
}

void check_gpus(struct facts *facts)
{
    struct map models = {0};
    bool any = false;
    learn_models(facts, &models);
    for (size_t rank = 0; rank < facts->cluster->size; rank++)
        any |= facts->gpus[rank] != NULL;
    for (int rank = 0; rank < (int)facts->cluster->size; rank++) {
        check_presence(facts, rank, any);
        if (facts->on_gpus && json_flag(facts->gpus[rank], "lost"))
            ranks_add(&facts->unfit, rank);
        const char *name = json_text(facts->gpus[rank], "name", "");
        check_pcie_width(facts, rank, map_get_text(&models, name));
        check_fabric(facts, rank, map_get_text(&models, name));
    }
    check_duplicates(facts);
    check_likeness(facts);
    check_other_jobs(facts);
    map_clear(&models, free);
}
