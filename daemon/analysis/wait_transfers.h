/* The waits in sends and receives. The nth receive waits for its peer's nth send, and the reverse.
 */
#pragma once

#include "daemon/analysis/wait_edges.h"

/* For one that has started. */
void wait_transfers_follow(struct wait_graph *graph, const struct known_group *group,
                           const struct awaited_call *wait);
/* For a member's receives that NCCL has reported as ended, though nothing was sent. */
void wait_transfers_follow_ended(struct wait_graph *graph, const struct known_group *group,
                                 int position, const struct group_state *state);
/* For a member of which only the counts are known. */
void wait_transfers_follow_counts(struct wait_graph *graph, const struct known_group *group,
                                  int position, const struct group_state *state);
