/* What we ask of the libraries that the job has loaded. None is ever loaded for it. Not for a
 * call's path, where CUDA may not be called. */
#pragma once

#include "proto/board/profile.h"

/* The calling thread's GPU. Zeroed if the driver does not say. */
struct board_device libraries_device(void);
/* Of the NCCL that has a variable at `address`: 22809 for 2.28.9. 0 if unknown. */
int libraries_nccl_version(const void *address);
