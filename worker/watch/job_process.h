/* One of a job's processes, and what its ranks are reported as. */
#pragma once

#include "worker/watch/board_view.h"
#include "worker/watch/init_log.h"
#include "worker/watch/life.h"
#include "worker/watch/stack.h"
#include "worker/watch/usage.h"

struct job_process {
    uint64_t serial; /* in its ranks' ids */
    struct process_life life;
    int launcher_rank;
    int64_t seen_at, moved_at; /* the latter apart from what its board shows */
    int64_t gone_at;           /* 0 while it lives */

    bool in_nccl;            /* or else it only has the variables of a rank */
    struct board_view *view; /* NULL until it hands a board over */
    ino_t board_file;
    bool unseen; /* it runs NCCL, and no board will come that can be read */

    /* Only under a wrapper. */
    const struct init_log *log; /* borrowed; may be NULL */
    pid_t python;               /* beneath it, if it is a script that stands for a rank; or 0 */
    char *python_folder;        /* where to look for py-spy; may be NULL */

    bool inspected; /* by the daemon's order */
    struct process_usage usage;
    struct python_stack stack;

    /* As of the last report. */
    uint32_t reported_still; /* a bit for each rank */
    bool reported_gone;
};

NEVER_NULL struct job_process *job_process_create(pid_t pid, uid_t user, int64_t now);
void job_process_destroy(struct job_process *process);
/* Takes the mapping over. It replaces another, as after an exec, and is dropped if it is the same.
 */
void job_process_take_board(struct job_process *process, const struct board *board, ino_t file,
                            int64_t now);

/* True if it is newly seen to be ending. */
bool job_process_poll_life(struct job_process *process, int64_t now);
/* Its board, and what it does while it stands still. True if there is news that should not wait. */
bool job_process_poll(struct job_process *process, struct process_tree *tree, struct mask *mask,
                      int64_t now);
/* False unless `id` is that of one of its ranks. */
bool job_process_has_rank(const struct job_process *process, const char *id, size_t *index);
/* Appends its ranks. */
void job_process_report(struct job_process *process, struct job_report *report,
                        struct early_call_lists *early, int64_t now);
