#pragma once

#include "worker/backend/device_tests.h"

extern const struct memory_test_ops cuda_memory_tests;
extern const struct matrix_ops cuda_matrices;
