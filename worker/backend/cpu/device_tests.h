#pragma once

#include "worker/backend/device_tests.h"

extern const struct memory_test_ops cpu_memory_tests;
extern const struct matrix_ops cpu_matrices;
