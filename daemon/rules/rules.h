/* The probes' own rules, one file each. */
#pragma once

#include "daemon/rules/rule.h"
#include "proto/plan/probes/specs.h"

extern const struct rule collective_rule;
extern const struct rule decode_rule;
extern const struct rule soak_rule;
extern const struct rule burn_rule;

extern const struct rule mapping_rule;
extern const struct rule duplicate_gpu_rule;
extern const struct rule comm_cache_rule;
extern const struct rule work_wait_rule;
extern const struct rule contracts_rule;
extern const struct rule stream_trace_rule;
extern const struct rule preflight_rule;
