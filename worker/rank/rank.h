/* A rank's process. */
#pragma once

/* Runs the tasks that the agent sends, until it closes the link. A task is the daemon's, with this
 * rank's "rank", "task_rank" and "rail" in place of "ranks". The rank answers with any number of
 * {"type": "row", "table", "data"} and one {"type": "end", "status", "reason", "code"}. Returns its
 * exit status. */
int rank_main(void);
