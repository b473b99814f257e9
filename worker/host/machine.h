/* What tells one machine from another, whatever its worker is called. */
#pragma once

#include "proto/util/json.h"

/* Adds "kernel_hostname" and "boot_id", which NCCL goes by, and "network_namespace" and "mac". The
 * last tells apart the clones of a running machine, which agree in all the rest. */
void machine_describe(cJSON *row);
/* Equal for processes that share a network stack. For the caller to free. */
NEVER_NULL char *machine_stack_id(void);
