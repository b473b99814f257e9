/* The limits that containers and batch systems set, and that NCCL runs into. */
#pragma once

#include "proto/util/json.h"

/* Adds "shm_free" and "shm_size", and "memlock" if locked memory is limited; all in bytes. */
void resources_describe(cJSON *row);
