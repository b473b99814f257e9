/* The catalog's entries, one file each. */
#pragma once

#include "proto/plan/catalog.h"
extern const struct probe_spec collective_spec;
extern const struct probe_spec decode_spec;
extern const struct probe_spec soak_spec;
extern const struct probe_spec mapping_spec;
extern const struct probe_spec pairs_spec;
