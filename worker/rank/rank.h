/* The processes that an agent starts. Each returns its exit status. */
#pragma once

/* Runs the tasks that the agent sends, until it closes the link. A task is the daemon's, with this
 * rank's "rank", "task_rank" and "rail" in place of "ranks". The rank answers with any number of
 * {"type": "row", "table", "data"} and one {"type": "end", "status", "reason"}. */
int rank_main(void);

/* Sends the fields of the inventory, a few a message and the quickest first, so that a hang in the
 * driver loses only the rest. "device_count" or "error" comes last. */
int survey_main(void);
