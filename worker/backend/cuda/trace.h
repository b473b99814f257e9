/* Kernels and runtime calls through CUPTI, which is loaded only when a trace starts. */
#pragma once

#include "worker/backend/backend.h"

extern const struct trace_ops cuda_tracer;
