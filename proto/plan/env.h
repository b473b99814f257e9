/* The variables that a plan may set on ranks: NCCL's tuning, and never a program, a plug-in or a
 * file for them to load or write. The daemon and the workers both enforce it. */
#pragma once

#include "proto/util/error.h"

#define PLUGIN_VARIABLE "NCCL_PROFILER_PLUGIN"
#define PLUGIN_FILE "libnccl-profiler-pgstore.so"
/* Tells a launched worker which of its variables are from --env, and so outlast `clean_env`. Each
 * name has a space on both sides. */
#define ENV_GIVEN_VARIABLE "PGSTORE_GIVEN_VARIABLES"

int env_check(const char *name, const char *value, struct error *err);
/* Whether a clean environment keeps this NCCL variable: those that select interfaces. */
bool env_survives_cleaning(const char *name);
/* Whether that value of PLUGIN_VARIABLE, which may be NULL, means our plug-in. */
bool env_names_own_plugin(const char *value);
