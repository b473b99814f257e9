/* The backend for NVIDIA GPUs: the CUDA runtime, NCCL, and kernels of our own. */
#pragma once

#include "worker/backend/backend.h"

extern const struct backend cuda_backend;
