/* What NVML knows of the host's GPUs, as the columns of preflight's tables. What it cannot tell is
 * left out. Nothing here creates a context, or disturbs a job that has one. */
#pragma once

#include "proto/model/gpu_state.h"
#include "worker/backend/backend.h"
#include "worker/host/nvml.h"

enum {
    MAX_GPUS = 256
};

/* Adds "driver" and "gpu_count". */
void gpu_describe_host(const struct nvml *nvml, cJSON *row);
/* NVML's indices of those that CUDA_VISIBLE_DEVICES leaves. Returns how many. */
int gpu_list_visible(const struct nvml *nvml, int visible[MAX_GPUS]);
/* Whether a scheduler or container runtime may hide the GPUs of other jobs from NVML. */
bool gpu_may_be_allocated(void);
/* For a backend without GPUs: the one that local rank `local_rank` would get, going by
 * CUDA_VISIBLE_DEVICES. False if there is none. */
bool gpu_predict(const struct nvml *nvml, int local_rank, struct device_info *info);
/* Returns NVML_OK or a reason. */
int gpu_find(const struct nvml *nvml, const struct device_info *info, struct nvml_device **device);
/* Adds its faults, its links, and "other_job" if there is one. Fills in the zeroed `state` and
 * `load`. */
void gpu_describe_health(const struct nvml *nvml, const struct device_info *info,
                         struct gpu_state *state, struct gpu_load *load, cJSON *row);
