#include "worker/host/nvml.h"

#include <dlfcn.h>

#define CALL(field) offsetof(struct nvml, field)

static const struct {
    size_t offset;
    const char *name, *older_name;
} calls[] = {
    {CALL(init), "nvmlInit_v2"},
    {CALL(shutdown), "nvmlShutdown"},
    {CALL(driver_version), "nvmlSystemGetDriverVersion"},
    {CALL(count), "nvmlDeviceGetCount_v2"},
    {CALL(by_index), "nvmlDeviceGetHandleByIndex_v2"},
    {CALL(by_uuid), "nvmlDeviceGetHandleByUUID"},
    {CALL(by_pci), "nvmlDeviceGetHandleByPciBusId_v2"},
    {CALL(name), "nvmlDeviceGetName"},
    {CALL(uuid), "nvmlDeviceGetUUID"},
    {CALL(pci), "nvmlDeviceGetPciInfo_v3"},
    {CALL(mig_mode), "nvmlDeviceGetMigMode"},
    {CALL(compute_mode), "nvmlDeviceGetComputeMode"},
    {CALL(ecc_errors), "nvmlDeviceGetTotalEccErrors"},
    {CALL(remapped_rows), "nvmlDeviceGetRemappedRows"},
    {CALL(retirement_pending), "nvmlDeviceGetRetiredPagesPendingStatus"},
    {CALL(clock_events), "nvmlDeviceGetCurrentClocksEventReasons",
     "nvmlDeviceGetCurrentClocksThrottleReasons"},
    {CALL(pcie_width), "nvmlDeviceGetCurrPcieLinkWidth"},
    {CALL(pcie_max_width), "nvmlDeviceGetMaxPcieLinkWidth"},
    {CALL(nvlink_state), "nvmlDeviceGetNvLinkState"},
    {CALL(processes), "nvmlDeviceGetComputeRunningProcesses_v3"},
    {CALL(mps_processes), "nvmlDeviceGetMPSComputeRunningProcesses_v3"},
    {CALL(memory), "nvmlDeviceGetMemoryInfo_v2"},
    {CALL(utilization), "nvmlDeviceGetUtilizationRates"},
};

/* Stands in for calls of any signature, which every ABI that CUDA runs on allows. */
static int not_supported(void)
{
    return NVML_NOT_SUPPORTED;
}

bool nvml_open(struct nvml *nvml)
{
    void *library = dlopen("libnvidia-ml.so.1", RTLD_LAZY | RTLD_LOCAL);
    if (!library)
        return false;
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        void *call = dlsym(library, calls[i].name);
        if (!call && calls[i].older_name)
            call = dlsym(library, calls[i].older_name);
        if (!call)
            call = (void *)not_supported;
        memcpy((char *)nvml + calls[i].offset, &call, sizeof call);
    }
    return nvml->init() == NVML_OK;
}
