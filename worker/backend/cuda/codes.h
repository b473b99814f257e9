/* Which error code a failure of CUDA or NCCL deserves. */
#pragma once

#include <cuda_runtime_api.h>

#include "proto/util/error.h"

enum error_code code_of_cuda_error(cudaError_t result);
/* NCCL passes on what CUDA or the system told it only by quoting their words in a warning. */
enum error_code code_of_nccl_warning(const char *warning);
