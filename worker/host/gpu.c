#include "worker/host/gpu.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/util/text.h"
#include "worker/host/other_job.h"

enum {
    MAX_GPUS = 256,
};

/* An idle GPU and one at its power limit are slowed too, rightly. */
static const struct {
    unsigned long long bit;
    const char *name;
} slowdowns[] = {
    {0x08, "hardware slowdown"},
    {0x20, "software thermal slowdown"},
    {0x40, "hardware thermal slowdown"},
    {0x80, "power brake"},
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
static int list_visible(const struct nvml *nvml, int visible[MAX_GPUS])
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

bool gpu_predict(const struct nvml *nvml, int local_rank, struct device_info *info)
{
    int visible[MAX_GPUS];
    int count = list_visible(nvml, visible);
    if (!count)
        return false;
    *info = (struct device_info){.ordinal = local_rank % count};
    identify(nvml, (unsigned)visible[info->ordinal], info);
    return true;
}

static void describe_memory_faults(const struct nvml *nvml, struct nvml_device *device, cJSON *row)
{
    unsigned long long errors;
    unsigned corrected, uncorrected, pending, failed;
    if (nvml->ecc_errors(device, NVML_UNCORRECTED_ERRORS, NVML_SINCE_RESET, &errors) == NVML_OK)
        json_add_integer(row, "uncorrected_ecc", (int64_t)errors);
    if (nvml->remapped_rows(device, &corrected, &uncorrected, &pending, &failed) == NVML_OK) {
        json_add_flag(row, "remap_pending", pending);
        json_add_flag(row, "remap_failed", failed);
    } else if (nvml->retirement_pending(device, &pending) == NVML_OK) {
        json_add_flag(row, "remap_pending", pending);
    }
}

static void describe_throttling(const struct nvml *nvml, struct nvml_device *device, cJSON *row)
{
    unsigned long long reasons;
    struct buf names = {0};
    if (nvml->clock_events(device, &reasons) != NVML_OK)
        return;
    for (size_t i = 0; i < COUNT_OF(slowdowns); i++)
        if (reasons & slowdowns[i].bit)
            buf_printf(&names, "%s%s", names.length ? ", " : "", slowdowns[i].name);
    json_add_text(row, "throttling", buf_text(&names));
    buf_free(&names);
}

static void describe_links(const struct nvml *nvml, struct nvml_device *device, cJSON *row)
{
    unsigned width, max_width, active;
    int links = 0, up = 0;
    if (nvml->pcie_width(device, &width) == NVML_OK &&
        nvml->pcie_max_width(device, &max_width) == NVML_OK) {
        json_add_integer(row, "pcie_width", width);
        json_add_integer(row, "pcie_max_width", max_width);
    }
    for (unsigned link = 0; link < NVML_MAX_NVLINKS; link++)
        if (nvml_nvlink_up(nvml, device, link, &active) == NVML_OK) {
            links++;
            up += active != 0;
        }
    json_add_integer(row, "nvlinks", links);
    json_add_integer(row, "nvlinks_up", up);
}

/* A driver that says nothing of its health is taken to be healthy. */
static const char *fabric_state(const struct nvml_fabric *fabric)
{
    enum {
        BAD = 1,
        DEGRADED_BANDWIDTH = 0,
        ROUTE_UNHEALTHY = 4
    };
    if (fabric->state != NVML_FABRIC_COMPLETED)
        return "unregistered";
    if (fabric->status != NVML_OK)
        return "refused";
    if ((fabric->health >> ROUTE_UNHEALTHY & 3) == BAD)
        return "unhealthy";
    return (fabric->health >> DEGRADED_BANDWIDTH & 3) == BAD ? "degraded" : "healthy";
}

static void describe_fabric(const struct nvml *nvml, struct nvml_device *device, cJSON *row)
{
    struct nvml_fabric fabric = {NVML_FABRIC_VERSION};
    if (nvml->fabric(device, &fabric) == NVML_OK && fabric.state != NVML_FABRIC_NOT_SUPPORTED)
        json_add_text(row, "nvlink_fabric", fabric_state(&fabric));
}

int gpu_find(const struct nvml *nvml, const struct device_info *info, struct nvml_device **device)
{
    char uuid[NVML_TEXT_SIZE];
    snprintf(uuid, sizeof uuid, "GPU-%s", info->uuid);
    return nvml->by_uuid(uuid, device) == NVML_OK ? NVML_OK : nvml->by_pci(info->pci, device);
}

void gpu_describe_health(const struct nvml *nvml, const struct device_info *info, cJSON *row)
{
    struct nvml_device *device;
    unsigned partitioned = 0, pending;
    int result = gpu_find(nvml, info, &device);
    if (result == NVML_GPU_IS_LOST || result == NVML_RESET_REQUIRED)
        json_add_flag(row, "lost", true);
    if (result != NVML_OK)
        return;
    describe_memory_faults(nvml, device, row);
    describe_throttling(nvml, device, row);
    describe_links(nvml, device, row);
    describe_fabric(nvml, device, row);
    /* The processes of a partitioned GPU may all be in other partitions. */
    if (nvml->mig_mode(device, &partitioned, &pending) != NVML_OK || !partitioned)
        other_job_describe(nvml, device, row);
}
