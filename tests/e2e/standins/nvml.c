/* An NVML for a host that the environment describes. STANDIN_HOST numbers the host, STANDIN_GPUS
 * counts its GPUs, and the other STANDIN_ variables give the state of its last GPU. Like an old
 * driver, it lacks some calls.
 *
 * If STANDIN_LATER names a file, its lines of VARIABLE=VALUE count too, from when they are written.
 * Each STANDIN_XID among those is an event. */
#include "worker/host/nvml.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#pragma GCC diagnostic ignored "-Wmissing-prototypes"

struct nvml_device {
    unsigned index;
};

static struct nvml_device devices[] = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}};

static FILE *open_later(void)
{
    return getenv("STANDIN_LATER") ? fopen(getenv("STANDIN_LATER"), "re") : NULL;
}

/* The value lasts until the next call. */
static const char *look_up(const char *variable)
{
    static char found[128];
    const char *value = getenv(variable);
    FILE *file = open_later();
    for (char name[128], later[128]; file && fscanf(file, " %127[^=]=%127s", name, later) == 2;)
        if (streq(name, variable))
            value = memcpy(found, later, sizeof found);
    if (file)
        fclose(file);
    return value;
}

static const char *text(const char *variable, const char *fallback)
{
    const char *value = getenv(variable);
    return value ? value : fallback;
}

static unsigned number(const char *variable, unsigned fallback)
{
    const char *value = look_up(variable);
    return value ? (unsigned)strtoul(value, NULL, 0) : fallback;
}

static unsigned state(const struct nvml_device *device, const char *variable, unsigned healthy)
{
    return device->index + 1 == number("STANDIN_GPUS", 2) ? number(variable, healthy) : healthy;
}

/* STANDIN_ERROR is what its queries return, such as 15 for a GPU that is lost. */
static int answer(const struct nvml_device *device)
{
    while (state(device, "STANDIN_STUCK", 0))
        pause();
    return (int)state(device, "STANDIN_ERROR", NVML_OK);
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
    return (int)state(*device, "STANDIN_HANDLE_ERROR", NVML_OK);
}

int nvmlDeviceGetUUID(struct nvml_device *device, char *uuid, unsigned size)
{
    snprintf(uuid, size, "GPU-%08x-0000-0000-0000-%012x", number("STANDIN_HOST", 0), device->index);
    return NVML_OK;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct nvml_device **device)
{
    enum {
        NOT_FOUND = 6
    };
    unsigned index = (unsigned)(uuid[strlen(uuid) - 1] - '0');
    return index < COUNT_OF(devices) ? nvmlDeviceGetHandleByIndex_v2(index, device) : NOT_FOUND;
}

int nvmlDeviceGetSerial(struct nvml_device *device, char *serial, unsigned size)
{
    snprintf(serial, size, "165%07u%03u", number("STANDIN_HOST", 0), device->index);
    return answer(device);
}

int nvmlDeviceGetVbiosVersion(struct nvml_device *device, char *version, unsigned size)
{
    snprintf(version, size, "%s", text("STANDIN_VBIOS", "92.00.45.00.06"));
    return answer(device);
}

int nvmlDeviceGetMigMode(struct nvml_device *device, unsigned *current, unsigned *pending)
{
    *current = *pending = state(device, "STANDIN_MIG", 0);
    return NVML_OK;
}

int nvmlDeviceGetName(struct nvml_device *device, char *name, unsigned size)
{
    snprintf(name, size, "%s", text("STANDIN_MODEL", "Stand-in 100"));
    return NVML_OK;
}

int nvmlDeviceGetPciInfo_v3(struct nvml_device *device, struct nvml_pci *pci)
{
    snprintf(pci->address, sizeof pci->address, "00000000:%02X:00.0",
             state(device, "STANDIN_BUS", 0x1a + device->index));
    return NVML_OK;
}

int nvmlDeviceGetTotalEccErrors(struct nvml_device *device, int kind, int period,
                                unsigned long long *count)
{
    bool matters = kind == NVML_UNCORRECTED_ERRORS && period == NVML_SINCE_RESET;
    *count = matters ? state(device, "STANDIN_ECC", 0) : 7;
    return answer(device);
}

int nvmlDeviceGetRemappedRows(struct nvml_device *device, unsigned *corrected,
                              unsigned *uncorrected, unsigned *pending, unsigned *failed)
{
    *corrected = *uncorrected = 1;
    *pending = state(device, "STANDIN_REMAP_PENDING", 0);
    *failed = state(device, "STANDIN_REMAP_FAILED", 0);
    return answer(device);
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

/* With STANDIN_LINK_STATE it is a newer GPU with 36 links, of which the last is in that state.
 * It has another field only if that is given, as in STANDIN_FIELD_230, and then for link 0. */
int nvmlDeviceGetFieldValues(struct nvml_device *device, int count, struct nvml_field *fields)
{
    for (struct nvml_field *field = fields; field < fields + count; field++) {
        char variable[32] = "STANDIN_LINK_STATE";
        if (field->id != 165)
            snprintf(variable, sizeof variable, "STANDIN_FIELD_%u", field->id);
        field->result = field->scope < 36 && look_up(variable) ? NVML_OK : NVML_NOT_SUPPORTED;
        field->type = field->id == 165 || field->id == 230 ? 1 : 3;
        field->value.wide = ~0ULL; /* a narrow value leaves the rest as it is */
        unsigned value = field->id == 165 ? (field->scope == 35 ? state(device, variable, 1) : 1)
                                          : (field->scope == 0 ? state(device, variable, 0) : 0);
        if (field->type == 1)
            field->value.narrow = value;
        else
            field->value.wide = value;
    }
    return answer(device);
}

struct nvml_events {
    struct nvml_device *device; /* the last, once it is registered */
    unsigned delivered;
};

/* Counts the events so far, and gives that of the wanted position. */
static unsigned list_xids(unsigned wanted, unsigned long long *xid)
{
    unsigned count = 0;
    FILE *file = open_later();
    for (char name[128], value[128]; file && fscanf(file, " %127[^=]=%127s", name, value) == 2;)
        if (streq(name, "STANDIN_XID") && count++ == wanted)
            *xid = strtoull(value, NULL, 10);
    if (file)
        fclose(file);
    return count;
}

int nvmlEventSetCreate(struct nvml_events **events)
{
    *events = calloc(1, sizeof **events);
    return NVML_OK;
}

/* Nothing from before this is delivered. */
int nvmlDeviceRegisterEvents(struct nvml_device *device, unsigned long long types,
                             struct nvml_events *events)
{
    if (types & 8 && device->index + 1 == number("STANDIN_GPUS", 2))
        *events = (struct nvml_events){device, list_xids(~0U, &types)};
    return NVML_OK;
}

int nvmlEventSetWait_v2(struct nvml_events *events, struct nvml_event *event, unsigned milliseconds)
{
    enum {
        TIMEOUT = 10
    };
    *event = (struct nvml_event){events->device, 8, 0, ~0U, ~0U};
    if (events->device && list_xids(events->delivered, &event->data) > events->delivered) {
        events->delivered++;
        return NVML_OK;
    }
    usleep(1000 * milliseconds);
    return TIMEOUT;
}

int nvmlEventSetFree(struct nvml_events *events)
{
    free(events);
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
    memory->total = (unsigned long long)state(device, "STANDIN_MEMORY_GIB", 80) << 30;
    memory->used = (unsigned long long)state(device, "STANDIN_USED_MIB", 0) << 20;
    return memory->version == NVML_MEMORY_VERSION ? NVML_OK : NVML_NOT_SUPPORTED;
}

/* The figure lags, so a free GPU may still show the last job's. */
int nvmlDeviceGetUtilizationRates(struct nvml_device *device, struct nvml_utilization *utilization)
{
    utilization->gpu = state(device, "STANDIN_UTILIZATION", 90);
    return NVML_OK;
}
