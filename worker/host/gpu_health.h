/* Reads a GPU's state from NVML. Any call that says that the GPU is lost, or needs a reset, is
 * believed. */
#pragma once

#include "proto/model/gpu_state.h"
#include "worker/host/nvml.h"

/* A GPU's counters of errors, as last read. Zeroed is none yet. */
struct gpu_counts {
    bool known[GPU_COUNTER_COUNT][NVML_MAX_NVLINKS];
    uint64_t at[GPU_COUNTER_COUNT][NVML_MAX_NVLINKS];
};

/* Whether the call worked. Notes in `state` what a failure says of the GPU. */
bool gpu_answered(struct gpu_state *state, int result);
/* Its address, model, serial number and MIG mode. */
void gpu_read_identity(const struct nvml *nvml, struct nvml_device *device,
                       struct gpu_state *state);
/* Its memory's faults, and the recovery action. */
void gpu_read_faults(const struct nvml *nvml, struct nvml_device *device, struct gpu_state *state);
/* Its NVLinks, and its place in their fabric. */
void gpu_read_links(const struct nvml *nvml, struct nvml_device *device, struct gpu_state *state);
/* Adds to the state's rises. Its links must have been read. */
void gpu_read_counters(const struct nvml *nvml, struct nvml_device *device, struct gpu_counts *last,
                       struct gpu_state *state);
