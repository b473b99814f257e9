/* --env as part of a plan, which is the only way to reach standing workers. */
#pragma once

#include "tools/pgctl/launch/launch.h"

/* Adds to the plan's `env` what a plan may set. Anything else needs workers that pgctl starts,
 * which get it in their own environment. */
int plan_env_add(cJSON *plan, const struct launch_options *options, struct error *err);
/* Names the shell's tuning variables that the plan does not set. */
void plan_env_warn_of_shell(const cJSON *plan);
