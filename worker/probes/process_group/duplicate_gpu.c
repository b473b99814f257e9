/* Every rank has opened device 0. Those that now share a GPU form a group, whose first collective
 * the library must refuse. */
#include "worker/probes/probes.h"

/* The library's words for it, which change between versions. */
static const char *const refusals[] = {"Duplicate GPU detected", "using the same GPU"};

/* Why the experiment cannot succeed with this library, or NULL. */
static const char *why_untestable(const struct backend *backend)
{
    struct library_info library;

    backend->describe_library(&library);
    if (library.version_code < 21300)
        return "NCCL before 2.13 does not say why it refuses";
    if (library.version_code >= 23000 && library.version_code < 23007)
        return "NCCL 2.30 before 2.30.7 refuses only a host's first rank, and the others hang";
    return NULL;
}

/* Device 0 is not one GPU to all ranks of a host where a launcher shows each rank only its own. */
static int64_t gpu_colour(const struct probe_context *context, const struct device_info *device)
{
    uint64_t hash = 0xcbf29ce484222325U ^ (uint64_t)context->host_index; /* FNV-1a */

    for (const char *at = device->uuid; *at; at++)
        hash = (hash * 0x100000001b3U) ^ (unsigned char)*at;
    return (int64_t)(hash >> 1);
}

static const char *classify(const struct error *failure)
{
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        if (strstr(failure->text, refusals[i]) && strstr(failure->text, "invalid usage"))
            return "refused";
    return "failed";
}

static void report(struct probe_context *context, const struct device_info *device,
                   const struct group *group, const char *outcome, const char *message)
{
    cJSON *row = json_object();

    json_add_integer(row, "rank", context->world_rank);
    json_add_text(row, "hostname", context->host);
    json_add_text(row, "physical_uuid", device->uuid);
    json_add_integer(row, "first_sharer", group_first_member(group));
    json_add_integer(row, "sharers", group_size(group));
    json_add_text(row, "outcome", outcome);
    json_add_text(row, "message", message);
    context->emit(context, "duplicate_gpu", row);
}

static enum probe_result duplicate_gpu_run(struct probe_context *context, struct error *err)
{
    struct device_info device;
    struct error failure;

    int testable = group_host_agree(pg_world(context->pg), why_untestable(context->backend), err);
    if (testable <= 0)
        return testable < 0 ? PROBE_FAILED : PROBE_SKIPPED;
    if (context->backend->describe_device(context->device, &device, err) < 0)
        return PROBE_FAILED;
    struct group *group = group_split(context->pg, gpu_colour(context, &device), NULL, err);
    if (!group)
        return PROBE_FAILED;

    bool shared = group_size(group) > 1;
    int all_alone = group_host_agree(pg_world(context->pg), shared ? "shared" : NULL, err);
    if (all_alone < 0)
        return PROBE_FAILED;
    if (all_alone) {
        error_set(err, "no two ranks see the same GPU as their device 0");
        return PROBE_SKIPPED;
    }

    if (!shared)
        report(context, &device, group, "alone", "");
    else if (group_barrier(group, context->stream, &failure) == 0)
        report(context, &device, group, "accepted", "");
    else
        report(context, &device, group, classify(&failure), failure.text);
    if (group_host_barrier(group, err) < 0 || group_abort(group, err) < 0)
        return PROBE_FAILED;
    return PROBE_DONE;
}

const struct probe duplicate_gpu_probe = {
    .name = "duplicate-gpu",
    .run = duplicate_gpu_run,
    .on_first_device = true,
};
