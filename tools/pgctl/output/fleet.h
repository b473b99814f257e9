/* The fleet on the terminal. */
#pragma once

#include "proto/model/fleet_status.h"
#include "tools/pgctl/output/terminal.h"

/* What is bad, the most severe first, and one line for all the healthy. */
void fleet_draw_summary(struct terminal *terminal, const struct fleet_status *fleet);
/* One line for scontrol or pdsh, or nothing if no host is in that state. */
void fleet_draw_list(struct terminal *terminal, const struct fleet_status *fleet,
                     enum host_state state);
/* A row for each host. */
void fleet_draw_table(struct terminal *terminal, const struct fleet_status *fleet);
/* Each host's faults in full, and all its trends. */
void fleet_draw_details(struct terminal *terminal, const struct fleet_status *fleet);
