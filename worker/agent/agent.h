/* The part of a worker that talks to the daemon and supervises the ranks. It is one thread, and
 * never touches CUDA, so it keeps answering when a GPU or NCCL hangs. */
#pragma once

#include "worker/agent/config.h"

/* Returns the exit status, with no child left. `lacks_backend`: this build has not got it. */
int agent_run(const struct agent_config *config, bool lacks_backend);
