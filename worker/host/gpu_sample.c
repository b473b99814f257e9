#include "worker/host/gpu_sample.h"

static const unsigned long long throttle_bits[THROTTLE_COUNT] = {
    [THROTTLE_CLOCK_SETTING] = 0x02,    [THROTTLE_POWER_CAP] = 0x04,
    [THROTTLE_HARDWARE] = 0x08,         [THROTTLE_SOFTWARE_THERMAL] = 0x20,
    [THROTTLE_HARDWARE_THERMAL] = 0x40, [THROTTLE_POWER_BRAKE] = 0x80,
};

static int ask(int (*query)(struct nvml_device *, unsigned *), struct nvml_device *device)
{
    unsigned value;
    return query(device, &value) == NVML_OK ? (int)value : 0;
}

static int ask_about(int (*query)(struct nvml_device *, int, unsigned *),
                     struct nvml_device *device, int subject)
{
    unsigned value;
    return query(device, subject, &value) == NVML_OK ? (int)value : 0;
}

static int count_processes(const struct nvml *nvml, struct nvml_device *device)
{
    struct nvml_process list[64];
    unsigned count = COUNT_OF(list);
    int result = nvml->processes(device, &count, list);
    return result == NVML_OK || result == NVML_INSUFFICIENT_SIZE ? (int)count : 0;
}

void gpu_sample(const struct nvml *nvml, struct nvml_device *device, struct gpu_load *load)
{
    /* What changes soonest when the work ends is read first. */
    struct gpu_load now = {.samples = 1};
    now.link.generation = ask(nvml->pcie_generation, device);
    now.sm_clock = ask_about(nvml->clock, device, NVML_CLOCK_SM);
    unsigned long long reasons;
    if (nvml->clock_events(device, &reasons) == NVML_OK)
        for (int i = 0; i < THROTTLE_COUNT; i++)
            now.throttled[i] = (reasons & throttle_bits[i]) != 0;
    now.power = ask(nvml->power, device) / 1e3;
    now.temperature = ask_about(nvml->temperature, device, NVML_TEMPERATURE_GPU);
    now.link.width = ask(nvml->pcie_width, device);

    now.max_link.generation = ask(nvml->pcie_max_generation, device);
    now.max_link.width = ask(nvml->pcie_max_width, device);
    now.max_sm_clock = ask_about(nvml->max_clock, device, NVML_CLOCK_SM);
    now.power_limit = ask(nvml->power_limit, device) / 1e3;
    now.default_power_limit = ask(nvml->default_power_limit, device) / 1e3;
    now.processes = count_processes(nvml, device);
    gpu_load_merge(load, &now);
}
