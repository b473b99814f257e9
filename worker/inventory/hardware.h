/* The parts of the inventory that a later run is compared with. */
#pragma once

#include "worker/host/nvml.h"
#include "worker/rank/setup.h"

/* Adds "machine", "ports" and "adapters". `settings` are NCCL's. */
void hardware_describe_host(const cJSON *settings, cJSON *inventory);
/* Adds "gpus" and "installed_gpus". `devices` is the inventory's list of the worker's own. */
void hardware_describe_gpus(const struct nvml *nvml, const struct setup *setup,
                            const cJSON *devices, cJSON *inventory);
