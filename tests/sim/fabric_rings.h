/* Runs tasks on a simulated fabric, as NCCL would. */
#pragma once

#include "tests/sim/fabric.h"

/* The bus bandwidth of each task, when all run at once on new communicators. Only their ranks and
 * env matter. The caller frees it. */
double *fabric_measure(struct fabric *fabric, const struct task_order *tasks, size_t count);
