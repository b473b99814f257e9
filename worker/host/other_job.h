/* Whether another job has a GPU. A monitoring agent's idle context is none. */
#pragma once

#include "proto/util/json.h"
#include "worker/host/nvml.h"

/* Adds "other_job", in words, if there is one; it then takes over a second. */
void other_job_describe(const struct nvml *nvml, struct nvml_device *device, cJSON *row);
