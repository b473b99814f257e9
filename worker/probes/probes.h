/* The probes, one file each. */
#pragma once

#include "worker/probes/probe.h"
extern const struct probe collective_probe;
extern const struct probe decode_probe;
extern const struct probe soak_probe;
extern const struct probe pairs_probe;

extern const struct probe mapping_probe;
