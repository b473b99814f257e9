/* The variables that a plan may set on ranks: NCCL's tuning, and never a program, a plug-in or a
 * file for them to load or write. The daemon and the workers both enforce it. */
#pragma once

#include "proto/util/error.h"

int env_check(const char *name, const char *value, struct error *err);
/* Whether a clean environment keeps this NCCL variable: those that select interfaces. */
bool env_survives_cleaning(const char *name);
