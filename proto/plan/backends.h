/* What each backend is like, so that nothing has to go by its name. */
#pragma once

#include "proto/util/base.h"

/* The default comes first. Ends with NULL. */
extern const char *const backend_names[];

/* Whether its ranks use GPUs and NCCL. If not, they share cores with whatever else runs. False for
 * NULL, and for an unknown name. */
bool backend_on_gpus(const char *name);
