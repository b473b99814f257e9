/* What NVML knows of the host's GPUs, as the columns of preflight's tables. What it cannot tell is
 * left out. Nothing here creates a context, or disturbs a job that has one. */
#pragma once

#include "proto/util/json.h"
#include "worker/backend/backend.h"
#include "worker/host/nvml.h"

/* Adds "driver" and "gpu_count". */
void gpu_describe_host(const struct nvml *nvml, cJSON *row);
/* For a backend without GPUs: the one that local rank `local_rank` would get, going by
 * CUDA_VISIBLE_DEVICES. False if there is none. */
bool gpu_predict(const struct nvml *nvml, int local_rank, struct device_info *info);
/* Returns NVML_OK or a reason. */
int gpu_find(const struct nvml *nvml, const struct device_info *info, struct nvml_device **device);
/* Adds its faults, its links, and "other_job" if there is one. */
void gpu_describe_health(const struct nvml *nvml, const struct device_info *info, cJSON *row);
