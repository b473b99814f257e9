/* The probes, one file each. */
#pragma once

#include "worker/probes/probe.h"

extern const struct probe collective_probe;
extern const struct probe decode_probe;
extern const struct probe soak_probe;
extern const struct probe pairs_probe;

extern const struct probe compute_probe;
extern const struct probe memory_probe;
extern const struct probe copies_probe;
extern const struct probe burn_probe;

extern const struct probe mapping_probe;
extern const struct probe duplicate_gpu_probe;
extern const struct probe comm_cache_probe;
extern const struct probe work_wait_probe;
extern const struct probe contracts_probe;
extern const struct probe stream_trace_probe;
extern const struct probe preflight_probe;

/* NULL for an unknown name. */
const struct probe *probe_find(const char *name);
