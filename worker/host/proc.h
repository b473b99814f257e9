/* What /proc says of a process, which may end, or hand its id to another, at any moment. */
#pragma once

#include <sys/types.h>

#include "proto/util/buf.h"

struct proc_stat {
    char name[16];
    char state; /* 'R', 'S', 'T' and so on */
    pid_t parent, session;
    bool exiting, killed; /* the kernel is ending the thread; or has yet to act on a fatal signal */
    int64_t cpu_time;
    uint64_t start; /* tells apart the processes that have had one id */
    int status;     /* as from waitpid. 0 until it is known, and for another user's process */
};

/* Of the process, and its main thread. Both zero `*stat` when they fail. */
bool proc_read_stat(pid_t pid, struct proc_stat *stat);
/* Of the first thread that `matches`. */
bool proc_find_thread(pid_t pid, bool (*matches)(const struct proc_stat *), struct proc_stat *stat);

static inline bool proc_is_stopped(const struct proc_stat *stat)
{
    return stat->state == 'T' || stat->state == 't';
}

/* Appends /proc/PID/NAME, or some megabytes of it. False if nothing could be read. */
bool proc_read_file(pid_t pid, const char *name, struct buf *out);
/* The number after `label` in such a file, or -1. */
int64_t proc_number(const struct buf *file, const char *label);
/* A variable's value in its "environ", or NULL. Borrowed. */
const char *proc_variable(const struct buf *environment, const char *name);
/* Where the link /proc/PID/NAME points, for the caller to free; or NULL. */
char *proc_read_link(pid_t pid, const char *name);
/* Its effective user, or -1. */
int64_t proc_user(pid_t pid);
