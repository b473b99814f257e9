/* The catalog's entries, one file each. */
#pragma once

#include "proto/plan/catalog.h"
extern const struct probe_spec collective_spec;
extern const struct probe_spec vary_spec;
extern const struct probe_spec decode_spec;
extern const struct probe_spec soak_spec;
extern const struct probe_spec mapping_spec;
extern const struct probe_spec pairs_spec;
extern const struct probe_spec duplicate_gpu_spec;
extern const struct probe_spec comm_cache_spec;
extern const struct probe_spec work_wait_spec;
extern const struct probe_spec contracts_spec;
extern const struct probe_spec stream_trace_spec;
extern const struct probe_spec preflight_spec;
extern const struct probe_spec compute_spec;
extern const struct probe_spec memory_spec;
extern const struct probe_spec copies_spec;
extern const struct probe_spec burn_spec;
