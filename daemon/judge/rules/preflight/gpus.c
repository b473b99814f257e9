/* Whether each rank has a GPU of its own, in good health and free. */
#include <inttypes.h>
#include <stdlib.h>

#include "daemon/judge/rules/preflight/survey.h"

enum {
    EXAMPLES = 8
};

static const char *visible_devices(const struct survey *survey, int rank)
{
    return json_text(survey->ranks[rank], "cuda_visible_devices", NULL);
}

/* The host is to blame only if others have a GPU, and no variable of the job's could hide its own.
 */
static void check_presence(const struct survey *survey, int rank, bool others_have_one)
{
    const char *error = json_text(survey->ranks[rank], "gpu_error", NULL);
    const char *visible = visible_devices(survey, rank);
    struct finding finding = {
        "config", SEVERITY_FAIL, others_have_one && !visible ? SCOPE_HOST : SCOPE_JOB,
        .set_aside = true,
        .advice = "See what nvidia-smi says there. Without GPUs, use --backend cpu."};
    if (error)
        survey_report(survey, rank, finding, "%s%s%s", error,
                      visible ? "; CUDA_VISIBLE_DEVICES=" : "", visible ? visible : "");
}

static void report_duplicate(const struct survey *survey, const struct faction *sharers)
{
    struct buf who = {0}, views = {0};
    name_ranks(&who, &sharers->ranks);
    buf_puts(&who, " on ");
    name_hosts(&who, survey->world, &sharers->ranks);
    for (size_t i = 0; i < MIN_OF(sharers->ranks.count, EXAMPLES); i++) {
        const char *visible = visible_devices(survey, sharers->ranks.at[i]);
        buf_printf(&views, "; rank %d has CUDA_VISIBLE_DEVICES%s%s", sharers->ranks.at[i],
                   visible ? "=" : " unset", visible ? visible : "");
    }
    struct finding finding = {
        "duplicate_gpu",
        survey->on_gpus ? SEVERITY_FAIL : SEVERITY_NOTE,
        SCOPE_JOB,
        &sharers->ranks,
        .set_aside = survey->on_gpus,
        .advice = "NCCL refuses two ranks on one GPU. Start no more ranks than there are GPUs, and "
                  "check CUDA_VISIBLE_DEVICES; to test on one GPU, use --share-gpu."};
    survey_report(survey, -1, finding, "%s %s one GPU, %s%s", who.data,
                  survey->on_gpus ? "have" : "would with the cuda backend have", sharers->answer,
                  views.data);
    buf_free(&who);
    buf_free(&views);
}

static void check_duplicates(const struct survey *survey)
{
    struct poll uuids = {0};
    for (int rank = 0; rank < (int)survey->world->size; rank++) {
        const char *uuid = json_text(survey->gpus[rank], "uuid", "");
        if (*uuid && !survey->world->ranks[rank].shares_gpu)
            poll_add(&uuids, rank, uuid);
    }
    MAP_FOREACH(entry, &uuids.factions)
        if (((const struct faction *)map_value(entry))->ranks.count > 1)
            report_duplicate(survey, map_value(entry));
    poll_free(&uuids);
}

/* Both are only warnings: an allocation may rightly mix hosts, or have part of one. */
static void check_likeness(const struct survey *survey)
{
    struct poll counts = {0}, models = {0};
    poll_column(&counts, survey->world, survey->ranks, "gpu_count");
    poll_column(&models, survey->world, survey->gpus, "name");
    survey_report_dissent(
        survey, &counts, "the number of GPUs",
        (struct finding){"config", SEVERITY_WARN, SCOPE_HOST,
                         .advice = "If one is missing, look for Xid 79 in the kernel's log."});
    survey_report_dissent(
        survey, &models, "the GPU model",
        (struct finding){"config", SEVERITY_WARN, SCOPE_HOST,
                         .advice =
                             "A job runs at the pace of its slowest GPU; test each model in a "
                             "pool of its own."});
    poll_free(&counts);
    poll_free(&models);
}

static void report_hardware(const struct survey *survey, int rank, enum severity severity,
                            const char *fault, const char *advice)
{
    const cJSON *gpu = survey->gpus[rank];
    struct finding finding = {"hardware", severity, SCOPE_HOST, .advice = advice,
                              .set_aside = survey->on_gpus && json_flag(gpu, "lost")};
    survey_report(survey, rank, finding, "GPU %s (%s) %s", json_text(gpu, "uuid", "?"),
                  json_text(gpu, "pci", "?"), fault);
}

static void check_health(const struct survey *survey, int rank)
{
    static const struct {
        const char *column;
        enum severity severity;
        const char *fault, *advice;
    } flags[] = {
        {"lost", SEVERITY_FAIL, "has fallen off the bus or needs a reset",
         "Drain and reboot the host; if it happens again, reseat or replace the GPU."},
        {"remap_failed", SEVERITY_FAIL, "has failed to remap a bad memory row", "Replace the GPU."},
        {"remap_pending", SEVERITY_WARN, "has a pending row remap or page retirement",
         "Reset the GPU or reboot the host, which takes the bad memory out of use."},
    };
    const cJSON *gpu = survey->gpus[rank];
    struct buf fault = {0};
    for (size_t i = 0; i < COUNT_OF(flags); i++)
        if (json_flag(gpu, flags[i].column))
            report_hardware(survey, rank, flags[i].severity, flags[i].fault, flags[i].advice);
    if (json_flag(gpu, "uncorrected_ecc")) {
        buf_printf(&fault, "has uncorrected ECC errors since its last reset: %" PRId64,
                   json_integer(gpu, "uncorrected_ecc", 0));
        report_hardware(survey, rank, SEVERITY_FAIL, fault.data,
                        "Drain the host and reset the GPU; replace it if the errors return.");
        buf_free(&fault);
    }
    if (*json_text(gpu, "throttling", "")) {
        buf_printf(&fault, "is throttled: %s", json_text(gpu, "throttling", ""));
        report_hardware(survey, rank, SEVERITY_WARN, fault.data,
                        "Check the host's cooling and power supplies.");
        buf_free(&fault);
    }
}

/* The best that any GPU of a model does. Many boards wire fewer lanes or links than the chip has,
 * so the other GPUs say more than the data sheet. */
struct model {
    int pcie_width, nvlinks_up;
    const char *first_uuid;
    bool several;
};

static void learn_models(const struct survey *survey, struct map *models)
{
    for (size_t rank = 0; rank < survey->world->size; rank++) {
        const cJSON *gpu = survey->gpus[rank];
        struct model *model = map_get_text(models, json_text(gpu, "name", ""));
        if (!model) {
            model = xcalloc(1, sizeof *model);
            model->first_uuid = json_text(gpu, "uuid", "");
            map_put_text(models, json_text(gpu, "name", ""), model);
        }
        model->several |= !streq(model->first_uuid, json_text(gpu, "uuid", ""));
        model->pcie_width = MAX_OF(model->pcie_width, json_int(gpu, "pcie_width", 0));
        model->nvlinks_up = MAX_OF(model->nvlinks_up, json_int(gpu, "nvlinks_up", 0));
    }
}

static void check_links(const struct survey *survey, int rank, const struct model *model)
{
    const cJSON *gpu = survey->gpus[rank];
    int width = json_int(gpu, "pcie_width", 0), max_width = json_int(gpu, "pcie_max_width", 0);
    int up = json_int(gpu, "nvlinks_up", model->nvlinks_up);
    struct buf fault = {0};
    if (width > 0 && width < max_width && (width < model->pcie_width || !model->several)) {
        buf_printf(&fault, "has a PCIe link of x%d, and could have x%d", width, max_width);
        report_hardware(survey, rank, SEVERITY_WARN, fault.data,
                        "Reseat the GPU or its riser, and check the slot's width in the firmware.");
        buf_free(&fault);
    }
    if (up < model->nvlinks_up) {
        buf_printf(&fault, "has %d NVLinks up, where others of its model have %d", up,
                   model->nvlinks_up);
        report_hardware(survey, rank, SEVERITY_WARN, fault.data,
                        "See nvidia-smi nvlink --status and Fabric Manager's log; reset the GPU.");
        buf_free(&fault);
    }
}

static void check_other_jobs(const struct survey *survey)
{
    struct ranks busy = {0};
    struct buf jobs = {0};
    for (int rank = 0; rank < (int)survey->world->size; rank++) {
        const cJSON *gpu = survey->gpus[rank];
        const char *job = json_text(gpu, "other_job", NULL);
        if (job && busy.count < EXAMPLES)
            buf_printf(&jobs, "%s%s, on GPU %d of %s", busy.count ? "; " : "", job,
                       json_int(gpu, "ordinal", 0), world_host_of(survey->world, rank)->name);
        if (job)
            ranks_add(&busy, rank);
    }
    bool spared = survey->on_gpus && !survey->world->allow_busy;
    struct finding finding = {
        "busy",
        survey->on_gpus ? SEVERITY_WARN : SEVERITY_NOTE,
        SCOPE_HOST,
        &busy,
        .set_aside = spared,
        .advice = spared ? "These GPUs are left untested. Wait for the job, or use --allow-busy."
                         : "Timings on these GPUs are not theirs alone."};
    if (busy.count)
        survey_report(survey, -1, finding, "another job computes there: %s%s", jobs.data,
                      busy.count > EXAMPLES ? "; and more" : "");
    buf_free(&jobs);
    ranks_free(&busy);
}

void check_gpus(const struct survey *survey)
{
    struct map models = {0};
    bool any = false;
    learn_models(survey, &models);
    for (size_t rank = 0; rank < survey->world->size; rank++)
        any |= survey->gpus[rank] != NULL;
    for (int rank = 0; rank < (int)survey->world->size; rank++) {
        check_presence(survey, rank, any);
        check_health(survey, rank);
        check_links(survey, rank, map_get_text(&models, json_text(survey->gpus[rank], "name", "")));
    }
    check_duplicates(survey);
    check_likeness(survey);
    check_other_jobs(survey);
    map_clear(&models, free);
}
