/* Which NCCL a process gets, for a backend that does not load one itself. */
#pragma once

#include "worker/backend/backend.h"

/* Loads `path`, or with NULL the one on the library path, and fills in its path and version. */
int library_identify(const char *path, struct library_info *info, struct error *err);
