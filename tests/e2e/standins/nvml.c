/* An NVML for a host that the environment describes. STANDIN_HOST numbers the host, STANDIN_GPUS
 * counts its GPUs, and the other STANDIN_ variables give the state of its last GPU. Like an old
 * driver, it lacks some calls. */
#include "worker/host/nvml.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

struct nvml_device {
    unsigned index;
};

static struct nvml_device devices[] = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}};

static const char *text(const char *variable, const char *fallback)
{
    const char *value = getenv(variable);
    return value ? value : fallback;
}

static unsigned number(const char *variable, unsigned fallback)
{
    const char *value = getenv(variable);
    return value ? (unsigned)strtoul(value, NULL, 0) : fallback;
}

static unsigned state(const struct nvml_device *device, const char *variable, unsigned healthy)
{
    return device->index + 1 == number("STANDIN_GPUS", 2) ? number(variable, healthy) : healthy;
}

int nvmlInit_v2(void)
{
    while (getenv("STANDIN_HANG"))
        pause();
    return NVML_OK;
}

int nvmlSystemGetDriverVersion(char *version, unsigned size)
{
    snprintf(version, size, "%s", text("STANDIN_DRIVER", "580.65.06"));
    return NVML_OK;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = number("STANDIN_GPUS", 2);
    return NVML_OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct nvml_device **device)
{
    *device = &devices[index];
    return NVML_OK;
}

int nvmlDeviceGetUUID(struct nvml_device *device, char *uuid, unsigned size)
{
    snprintf(uuid, size, "GPU-%08x-0000-0000-0000-%012x", number("STANDIN_HOST", 0), device->index);
    return NVML_OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct nvml_device **device)
{
    *device = &devices[uuid[strlen(uuid) - 1] - '0'];
    return NVML_OK;
}

int nvmlDeviceGetName(struct nvml_device *device, char *name, unsigned size)
{
    snprintf(name, size, "%s", text("STANDIN_MODEL", "Stand-in 100"));
    return NVML_OK;
}

int nvmlDeviceGetPciInfo_v3(struct nvml_device *device, struct nvml_pci *pci)
{
    snprintf(pci->address, sizeof pci->address, "00000000:%02X:00.0", 0x1a + device->index);
    return NVML_OK;
}

int nvmlDeviceGetTotalEccErrors(struct nvml_device *device, int kind, int period,
                                unsigned long long *count)
{
    bool matters = kind == NVML_UNCORRECTED_ERRORS && period == NVML_SINCE_RESET;
    *count = matters ? state(device, "STANDIN_ECC", 0) : 7;
    return NVML_OK;
}

int nvmlDeviceGetRemappedRows(struct nvml_device *device, unsigned *corrected,
                              unsigned *uncorrected, unsigned *pending, unsigned *failed)
{
    *corrected = *uncorrected = 1;
    *pending = state(device, "STANDIN_REMAP_PENDING", 0);
    *failed = state(device, "STANDIN_REMAP_FAILED", 0);
    return NVML_OK;
}

/* A healthy one is idle, or at its power limit. */
int nvmlDeviceGetCurrentClocksThrottleReasons(struct nvml_device *device,
                                              unsigned long long *reasons)
{
    *reasons = state(device, "STANDIN_THROTTLE", 0x5);
    return NVML_OK;
}

int nvmlDeviceGetClockInfo(struct nvml_device *device, int domain, unsigned *megahertz)
{
    *megahertz = domain == 2 ? 1593 : state(device, "STANDIN_CLOCK", 1380);
    return NVML_OK;
}

int nvmlDeviceGetMaxClockInfo(struct nvml_device *device, int domain, unsigned *megahertz)
{
    *megahertz = domain == 2 ? 1593 : 1410;
    return NVML_OK;
}

int nvmlDeviceGetPowerUsage(struct nvml_device *device, unsigned *milliwatts)
{
    *milliwatts = 950 * state(device, "STANDIN_POWER_LIMIT", 400);
    return NVML_OK;
}

int nvmlDeviceGetEnforcedPowerLimit(struct nvml_device *device, unsigned *milliwatts)
{
    *milliwatts = 1000 * state(device, "STANDIN_POWER_LIMIT", 400);
    return NVML_OK;
}

int nvmlDeviceGetPowerManagementDefaultLimit(struct nvml_device *device, unsigned *milliwatts)
{
    *milliwatts = 400000;
    return NVML_OK;
}

int nvmlDeviceGetTemperature(struct nvml_device *device, int sensor, unsigned *celsius)
{
    *celsius = state(device, "STANDIN_TEMPERATURE", 61);
    return NVML_OK;
}

int nvmlDeviceGetCurrPcieLinkGeneration(struct nvml_device *device, unsigned *generation)
{
    *generation = state(device, "STANDIN_PCIE_GENERATION", 4);
    return NVML_OK;
}

int nvmlDeviceGetCurrPcieLinkWidth(struct nvml_device *device, unsigned *lanes)
{
    *lanes = state(device, "STANDIN_PCIE", 16);
    return NVML_OK;
}

int nvmlDeviceGetMaxPcieLinkWidth(struct nvml_device *device, unsigned *lanes)
{
    *lanes = 16;
    return NVML_OK;
}

/* As on boards with bridges, a healthy one has links that lead nowhere. */
int nvmlDeviceGetNvLinkState(struct nvml_device *device, unsigned link, unsigned *active)
{
    *active = link < state(device, "STANDIN_NVLINKS", 12);
    return link < 18 ? NVML_OK : NVML_NOT_SUPPORTED;
}

/* With STANDIN_LINK_STATE it is a newer GPU with 36 links, of which the last is in that state. */
int nvmlDeviceGetFieldValues(struct nvml_device *device, int count, struct nvml_field *fields)
{
    for (struct nvml_field *field = fields; field < fields + count; field++) {
        bool known = field->id == 165 && field->scope < 36 && getenv("STANDIN_LINK_STATE");
        field->result = known ? NVML_OK : NVML_NOT_SUPPORTED;
        field->value.narrow = field->scope == 35 ? state(device, "STANDIN_LINK_STATE", 1) : 1;
    }
    return NVML_OK;
}

/* With STANDIN_BRIDGES, GPUs 0 and 1 are linked to each other, and so on; otherwise to switches. */
int nvmlDeviceGetNvLinkRemoteDeviceType(struct nvml_device *device, unsigned link, int *type)
{
    *type = getenv("STANDIN_BRIDGES") ? 0 : 2;
    return NVML_OK;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(struct nvml_device *device, unsigned link,
                                        struct nvml_pci *pci)
{
    return getenv("STANDIN_BRIDGES") ? nvmlDeviceGetPciInfo_v3(&devices[device->index ^ 1], pci)
                                     : NVML_NOT_SUPPORTED;
}

int nvmlDeviceGetCudaComputeCapability(struct nvml_device *device, int *major, int *minor)
{
    *major = 8;
    *minor = 0;
    return NVML_OK;
}

int nvmlDeviceGetMaxPcieLinkGeneration(struct nvml_device *device, unsigned *generation)
{
    *generation = 4;
    return NVML_OK;
}

/* It fills in nvmlGpuFabricInfo_v2_t by the offsets of NVIDIA's header, so that a wrong layout in
 * ours shows. Every byte of the cluster's UUID is STANDIN_RACK. */
int nvmlDeviceGetGpuFabricInfoV(struct nvml_device *device, unsigned *words)
{
    enum {
        ARGUMENT_VERSION_MISMATCH = 25
    };
    if (words[0] != 0x02000024)
        return ARGUMENT_VERSION_MISMATCH;
    memset(&words[1], (int)number("STANDIN_RACK", 0), 16);
    words[5] = state(device, "STANDIN_FABRIC_STATUS", 0);
    words[6] = number("STANDIN_CLIQUE", 0);
    *(unsigned char *)&words[7] = (unsigned char)state(device, "STANDIN_FABRIC_STATE", 3);
    words[8] = state(device, "STANDIN_FABRIC_HEALTH", 0xaa);
    return NVML_OK;
}

/* STANDIN_JOB is a process number, or 0 for the caller, and STANDIN_JOB_MIB what it holds, if
 * that is not 0 for unknown. */
int nvmlDeviceGetComputeRunningProcesses_v3(struct nvml_device *device, unsigned *count,
                                            struct nvml_process *list)
{
    unsigned pid = state(device, "STANDIN_JOB", 0);
    list->pid = pid ? pid : (unsigned)getpid();
    list->memory = (unsigned long long)number("STANDIN_JOB_MIB", 2048) << 20;
    list->memory = list->memory ? list->memory : ~0ULL;
    *count = 1;
    return NVML_OK;
}

int nvmlDeviceGetComputeMode(struct nvml_device *device, unsigned *mode)
{
    *mode = state(device, "STANDIN_COMPUTE_MODE", 0);
    return NVML_OK;
}

int nvmlDeviceGetMemoryInfo_v2(struct nvml_device *device, struct nvml_memory *memory)
{
    memory->total = 80ULL << 30;
    memory->used = (unsigned long long)state(device, "STANDIN_USED_MIB", 0) << 20;
    return memory->version == NVML_MEMORY_VERSION ? NVML_OK : NVML_NOT_SUPPORTED;
}

/* The figure lags, so a free GPU may still show the last job's. */
int nvmlDeviceGetUtilizationRates(struct nvml_device *device, struct nvml_utilization *utilization)
{
    utilization->gpu = state(device, "STANDIN_UTILIZATION", 90);
    return NVML_OK;
}
