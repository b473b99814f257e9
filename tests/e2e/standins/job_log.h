/* NCCL's log of subsystem INIT, as NCCL_DEBUG, NCCL_DEBUG_SUBSYS and NCCL_DEBUG_FILE ask for it. */
#pragma once

#include "tests/e2e/standins/job_nccl.h"

void job_log_open(void);
/* `stage` is "START" or "COMPLETE". */
void job_log_init(const struct nccl_communicator *communicator, const char *stage);
