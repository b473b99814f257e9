/* Finds the ranks among a wrapped command's processes, whether or not they have reached NCCL, and
 * follows their NCCL logs. */
#pragma once

#include "worker/watch/local_job.h"

struct rank_search;

/* `log_pattern` is as NCCL_DEBUG_FILE, or NULL. Both it and the job are borrowed. Without
 * `has_plugin`, no board is to be expected. */
NEVER_NULL struct rank_search *rank_search_create(struct local_job *job, pid_t command,
                                                  const char *log_pattern, bool has_plugin);
void rank_search_destroy(struct rank_search *search);

/* With `trims_logs` it keeps the logs small, which the wrapper does while it lives. */
void rank_search_poll(struct rank_search *search, struct process_tree *tree, bool trims_logs,
                      int64_t now);
/* Takes the mapping over. */
void rank_search_take_board(struct rank_search *search, const struct handed_board *handed,
                            struct process_tree *tree, int64_t now);
