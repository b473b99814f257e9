/* The limits that containers and batch systems set, and that NCCL runs into. */
#pragma once

#include "proto/util/json.h"

/* Adds "shm_free" and "shm_size" in bytes, "nofile_soft" and "nofile_hard". If locked memory is
 * limited, also "memlock" in bytes, "memlock_exempt" and "privileged". Of CPUs it adds the
 * mask as "cpu_list", and how many are in it, allocated and online: "cpus", "cpus_allocated" and
 * "cpus_online". */
void resources_describe(cJSON *row);
