/* Whether a process that is not our child runs, is stopped or has ended, and how. */
#pragma once

#include <sys/wait.h>

#include "worker/agent/signals.h"
#include "worker/host/proc.h"

struct process_life {
    pid_t pid;
    uint64_t start;
    int pidfd; /* -1 if there is none, as before Linux 5.3 */
    bool own;  /* this user's, so that /proc does not hide its status */
    bool stopped, ending;
    bool has_status;
    int status; /* as from waitpid */
};

/* It counts as ended if what has that id now is not `user`'s. */
struct process_life life_open(pid_t pid, uid_t user);
void life_close(struct process_life *life);
/* It goes on looking for the status of one that is ending. */
void life_poll(struct process_life *life);
void life_watch(const struct process_life *life, struct pollset *pollset);
/* Whether that id is still this process's. */
bool life_is(const struct process_life *life, pid_t pid);

/* A status from waitpid, as a shell gives it. */
static inline int shell_status(int status)
{
    return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}
