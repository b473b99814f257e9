/* A comparison of settings on the terminal. */
#pragma once

#include "proto/model/result.h"
#include "tools/pgctl/output/terminal.h"

/* The settings, and their speeds side by side, in as many tables as the width requires. False, and
 * nothing, for a step that has compared no settings. */
bool vary_draw_tables(struct terminal *terminal, const struct step_result *step);
/* Of such a step that is over: the winner or why there is none, and the lines for nccl.conf. */
void vary_draw_outcome(struct terminal *terminal, const struct step_result *step);
