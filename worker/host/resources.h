/* The limits that containers and batch systems set, and that NCCL runs into. */
#pragma once

#include "proto/util/json.h"

/* Adds "shm_free" and "shm_size" in bytes, "nofile_soft" and "nofile_hard". If locked memory is
 * limited, also "memlock" in bytes, "memlock_exempt" and "privileged". */
void resources_describe(cJSON *row);
