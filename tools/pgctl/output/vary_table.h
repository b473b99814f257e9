/* A comparison of settings on the terminal. */
#pragma once

#include "proto/model/result.h"
#include "tools/pgctl/output/terminal.h"

/* Both return false, and draw nothing, for a step that has compared no settings. */

/* The settings, and their speeds side by side, in as many tables as the width requires. */
bool vary_draw_tables(struct terminal *terminal, const struct step_result *step);
/* The winner or why there is none, and the lines for nccl.conf. */
bool vary_draw_outcome(struct terminal *terminal, const struct step_result *step);
