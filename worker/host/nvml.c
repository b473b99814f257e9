#include "worker/host/nvml.h"

#include <dlfcn.h>

#include "worker/backend/symbols.h"

#define CALL(field) offsetof(struct nvml, field)

static const struct symbol symbols[] = {
    {"nvmlInit_v2", CALL(init)},
    {"nvmlShutdown", CALL(shutdown)},
    {"nvmlSystemGetDriverVersion", CALL(driver_version)},
    {"nvmlDeviceGetCount_v2", CALL(count)},
    {"nvmlDeviceGetHandleByIndex_v2", CALL(by_index)},
    {"nvmlDeviceGetHandleByUUID", CALL(by_uuid)},
    {"nvmlDeviceGetHandleByPciBusId_v2", CALL(by_pci)},
    {"nvmlDeviceGetName", CALL(name)},
    {"nvmlDeviceGetUUID", CALL(uuid)},
    {"nvmlDeviceGetSerial", CALL(serial)},
    {"nvmlDeviceGetVbiosVersion", CALL(vbios)},
    {"nvmlDeviceGetPciInfo_v3", CALL(pci)},
    {"nvmlDeviceGetMigMode", CALL(mig_mode)},
    {"nvmlDeviceGetComputeMode", CALL(compute_mode)},
    {"nvmlDeviceGetTotalEccErrors", CALL(ecc_errors)},
    {"nvmlDeviceGetRemappedRows", CALL(remapped_rows)},
    {"nvmlDeviceGetRetiredPagesPendingStatus", CALL(retirement_pending)},
    {"nvmlDeviceGetCurrentClocksEventReasons", CALL(clock_events),
     .older_name = "nvmlDeviceGetCurrentClocksThrottleReasons"},
    {"nvmlDeviceGetClockInfo", CALL(clock)},
    {"nvmlDeviceGetMaxClockInfo", CALL(max_clock)},
    {"nvmlDeviceGetPowerUsage", CALL(power)},
    {"nvmlDeviceGetEnforcedPowerLimit", CALL(power_limit)},
    {"nvmlDeviceGetPowerManagementDefaultLimit", CALL(default_power_limit)},
    {"nvmlDeviceGetTemperature", CALL(temperature)},
    {"nvmlDeviceGetCurrPcieLinkGeneration", CALL(pcie_generation)},
    {"nvmlDeviceGetCurrPcieLinkWidth", CALL(pcie_width)},
    {"nvmlDeviceGetMaxPcieLinkWidth", CALL(pcie_max_width)},
    {"nvmlDeviceGetFieldValues", CALL(fields)},
    {"nvmlDeviceGetNvLinkState", CALL(nvlink_state)},
    {"nvmlDeviceGetNvLinkRemoteDeviceType", CALL(nvlink_remote_type)},
    {"nvmlDeviceGetNvLinkRemotePciInfo_v2", CALL(nvlink_remote_pci)},
    {"nvmlDeviceGetGpuFabricInfoV", CALL(fabric)},
    {"nvmlDeviceGetMaxPcieLinkGeneration", CALL(pcie_max_generation)},
    {"nvmlDeviceGetCudaComputeCapability", CALL(compute_capability)},
    {"nvmlDeviceGetComputeRunningProcesses_v3", CALL(processes)},
    {"nvmlDeviceGetMPSComputeRunningProcesses_v3", CALL(mps_processes)},
    {"nvmlDeviceGetMemoryInfo_v2", CALL(memory)},
    {"nvmlDeviceGetUtilizationRates", CALL(utilization)},
    {"nvmlEventSetCreate", CALL(events_create)},
    {"nvmlDeviceRegisterEvents", CALL(events_register)},
    {"nvmlEventSetWait_v2", CALL(events_wait)},
    {"nvmlEventSetFree", CALL(events_free)},
};

/* Stands in for calls of any signature, which every ABI that CUDA runs on allows. */
static int not_supported(void)
{
    return NVML_NOT_SUPPORTED;
}

bool nvml_load(struct nvml *nvml)
{
    static const struct symbol_table table = {"NVML", symbols, COUNT_OF(symbols),
                                              (void (*)(void))not_supported};
    struct error ignored;
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
    return library && symbols_bind(library, &table, nvml, &ignored) == 0;
}

bool nvml_open(struct nvml *nvml)
{
    return nvml_load(nvml) && nvml->init() == NVML_OK;
}

/* From Hopper on NCCL goes by the field, which older GPUs do not have. */
int nvml_nvlink_up(const struct nvml *nvml, struct nvml_device *device, unsigned link, unsigned *up)
{
    struct nvml_field state = {NVML_FIELD_NVLINK_STATE, link};
    if (nvml->fields(device, 1, &state) != NVML_OK || state.result != NVML_OK)
        return nvml->nvlink_state(device, link, up);
    *up = state.value.narrow == NVML_NVLINK_ACTIVE || state.value.narrow == NVML_NVLINK_ASLEEP;
    return NVML_OK;
}
