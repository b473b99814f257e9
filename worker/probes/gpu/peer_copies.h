#pragma once

#include "worker/probes/gpu/meter.h"

/* Each of the task's ranks, which are on one host, reads every other's memory, and reports it. */
int peer_copies_run(struct meter *meter, size_t bytes, struct error *err);
