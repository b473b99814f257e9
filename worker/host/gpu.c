#include "worker/host/gpu.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "proto/util/text.h"
#include "worker/host/gpu_health.h"
#include "worker/host/gpu_sample.h"
#include "worker/host/other_job.h"

enum {
    THROTTLE_SAMPLES = 8
};

void gpu_describe_host(const struct nvml *nvml, cJSON *row)
{
    char driver[NVML_TEXT_SIZE] = "";
    unsigned count;
    if (nvml->driver_version(driver, sizeof driver) == NVML_OK)
        json_add_text(row, "driver", driver);
    if (nvml->count(&count) == NVML_OK)
        json_add_integer(row, "gpu_count", count);
}

static void copy_lower_case(char *to, size_t size, const char *from)
{
    text_copy(to, size, from);
    for (; *to; to++)
        *to = (char)tolower((unsigned char)*to);
}

static void identify(const struct nvml *nvml, unsigned index, struct device_info *info)
{
    struct nvml_device *device;
    struct nvml_pci pci = {0};
    char uuid[NVML_TEXT_SIZE] = "";
    if (nvml->by_index(index, &device) != NVML_OK)
        return;
    nvml->name(device, info->name, sizeof info->name);
    if (nvml->uuid(device, uuid, sizeof uuid) == NVML_OK && starts_with(uuid, "GPU-"))
        copy_lower_case(info->uuid, sizeof info->uuid, uuid + strlen("GPU-"));
    if (nvml->pci(device, &pci) == NVML_OK)
        copy_lower_case(info->pci, sizeof info->pci, pci.address);
}

/* An entry is an index or the start of a UUID. -1 if it names no GPU. */
static int index_of_entry(const struct nvml *nvml, unsigned count, const char *entry)
{
    for (unsigned index = 0; index < count; index++) {
        struct device_info info = {0};
        char name[NVML_TEXT_SIZE];
        snprintf(name, sizeof name, "%u", index);
        if (streq(entry, name))
            return (int)index;
        if (!starts_with(entry, "GPU-"))
            continue;
        identify(nvml, index, &info);
        if (starts_with(info.uuid, entry + strlen("GPU-")))
            return (int)index;
    }
    return -1;
}

/* As for CUDA, the list ends at the first entry that names no GPU. */
int gpu_list_visible(const struct nvml *nvml, int visible[MAX_GPUS])
{
    const char *selection = getenv("CUDA_VISIBLE_DEVICES");
    unsigned total = 0;
    int count = 0;
    nvml->count(&total);
    for (; !selection && count < (int)MIN_OF(total, MAX_GPUS); count++)
        visible[count] = count;
    char *copy = xstrdup(selection ? selection : ""), *rest = copy;
    while (rest && count < MAX_GPUS &&
           (visible[count] = index_of_entry(nvml, total, text_trim(strsep(&rest, ",")))) >= 0)
        count++;
    free(copy);
    return count;
}

bool gpu_may_be_allocated(void)
{
    const char *in_container = getenv("NVIDIA_VISIBLE_DEVICES");
    return (in_container && !streq(in_container, "all")) || getenv("CUDA_VISIBLE_DEVICES") ||
           getenv("SLURM_JOB_ID") || getenv("KUBERNETES_SERVICE_HOST");
}

bool gpu_predict(const struct nvml *nvml, int local_rank, struct device_info *info)
{
    int visible[MAX_GPUS];
    int count = gpu_list_visible(nvml, visible);
    if (!count)
        return false;
    *info = (struct device_info){.ordinal = local_rank % count};
    identify(nvml, (unsigned)visible[info->ordinal], info);
    return true;
}

int gpu_find(const struct nvml *nvml, const struct device_info *info, struct nvml_device **device)
{
    char uuid[NVML_TEXT_SIZE];
    snprintf(uuid, sizeof uuid, "GPU-%s", info->uuid);
    return nvml->by_uuid(uuid, device) == NVML_OK ? NVML_OK : nvml->by_pci(info->pci, device);
}

/* One sample may catch a change of clocks, so a GPU that seems throttled gets several. */
static void sample_clocks(const struct nvml *nvml, struct nvml_device *device,
                          struct gpu_load *load)
{
    bool throttled = false;
    gpu_sample(nvml, device, load);
    for (int i = 0; i < THROTTLE_COUNT; i++)
        throttled |= throttle_specs[i].cause && load->throttled[i] > 0;
    while (throttled && load->samples < THROTTLE_SAMPLES) {
        clock_sleep(MILLISECONDS(50));
        gpu_sample(nvml, device, load);
    }
}

static void add_columns(const struct gpu_state *state, const struct gpu_load *load, cJSON *row)
{
    const struct throttle_spec *throttle = gpu_load_fault(load);
    json_add_known_text(row, "serial", *state->serial ? state->serial : NULL);
    json_add_flag(row, "mig", state->mig);
    if (state->recovery)
        json_add_text(row, "recovery_action", gpu_recovery_names[state->recovery]);
    if (state->has_ecc)
        json_add_integer(row, "uncorrected_ecc", state->uncorrected_ecc);
    json_add_flag(row, "remap_pending", state->remap_pending);
    json_add_flag(row, "remap_failed", state->remap_failed);
    json_add_text(row, "throttling", throttle ? throttle->name : "");
    if (load->link.width && load->max_link.width) {
        json_add_integer(row, "pcie_width", load->link.width);
        json_add_integer(row, "pcie_max_width", load->max_link.width);
    }
    json_add_integer(row, "nvlinks", state->nvlinks);
    json_add_integer(row, "nvlinks_up", state->nvlinks_up);
    if (state->fabric)
        json_add_text(row, "nvlink_fabric", gpu_fabric_names[state->fabric]);
}

void gpu_describe_health(const struct nvml *nvml, const struct device_info *info,
                         struct gpu_state *state, struct gpu_load *load, cJSON *row)
{
    struct nvml_device *device;
    gpu_address_parse(info->pci, state->pci);
    if (gpu_answered(state, gpu_find(nvml, info, &device))) {
        state->presence = GPU_PRESENT;
        gpu_read_identity(nvml, device, state);
        gpu_read_faults(nvml, device, state);
        gpu_read_links(nvml, device, state);
    }
    if (state->presence == GPU_LOST)
        json_add_flag(row, "lost", true);
    if (state->presence != GPU_PRESENT)
        return;
    sample_clocks(nvml, device, load);
    add_columns(state, load, row);
    /* The processes of a partitioned GPU may all be in other partitions. */
    if (!state->mig)
        other_job_describe(nvml, device, row);
}
