/* One sample of a GPU's clocks, power, temperature and link. */
#pragma once

#include "proto/model/gpu_load.h"
#include "worker/host/nvml.h"

/* Merges it into `load`. */
void gpu_sample(const struct nvml *nvml, struct nvml_device *device, struct gpu_load *load);
