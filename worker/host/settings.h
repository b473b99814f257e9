/* The NCCL variables that take effect in this process. */
#pragma once

#include "proto/util/json.h"

/* An object of strings: the environment's, then what NCCL's configuration files add. Anything that
 * may be a secret is left out. `origins`, if not NULL, gets the file of each that came from one. */
NEVER_NULL cJSON *settings_collect(cJSON *origins);
/* Copies the files' settings whose names start with `prefix` into the environment, as NCCL would
 * later. */
void settings_export(const char *prefix);
