/* Takes NCCL's log through a pipe. Warnings go on to standard error at once, what the user's own
 * NCCL_DEBUG asks for goes on to NCCL_DEBUG_FILE or standard error, and nothing to
 * standard output. */
#pragma once

#include "worker/backend/backend.h"

/* Sets NCCL's variables, so call it before NCCL and before other threads start. */
int debug_log_capture(struct error *err);
/* Passes on all that NCCL has written so far. */
void debug_log_flush(void);
void debug_log_describe_transport(struct transport_info *info);
void debug_log_forget_transport(void);
