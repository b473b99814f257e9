/* NCCL's files: its library and its log. This needs neither CUDA nor nccl.h. */
#pragma once

#include <sys/types.h>

#include "worker/backend/backend.h"

#define NCCL_SONAME "libnccl.so.2"

/* Loads `path`, or with NULL the one on the library path. It stays loaded, because NCCL registers
 * exit handlers. */
void *nccl_file_open(const char *path, struct error *err);
/* Fills in the path and the version. False for a library that tells no version. */
bool nccl_file_describe(void *handle, struct library_info *info);

/* NCCL_DEBUG_FILE as NCCL expands it for that process, for the caller to free. */
NEVER_NULL char *nccl_log_path(const char *pattern, pid_t pid);
