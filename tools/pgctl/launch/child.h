/* Child processes. Each but the user's own job has a session of its own, so Ctrl-C misses it. */
#pragma once

#include <sys/types.h>

#include "proto/util/error.h"
#include "proto/util/text.h"

/* As in a shell. */
enum {
    EXIT_NOT_EXECUTABLE = 126,
    EXIT_NOT_EXECUTED = 127,
    EXIT_SIGNALLED = 128, /* plus the signal's number */
};

struct launched_process {
    pid_t pid;
    bool ended;
    int status; /* as from wait(2) */
    int64_t ended_at;
};

/* Zeroed is empty. Children are known by their position. */
struct children {
    struct launched_process *at;
    size_t count;
};

/* What the kernel does to a child if pgctl dies. */
enum child_fate {
    CHILD_TERMINATED,
    CHILD_KILLED,
    CHILD_OUTLIVES,
};

struct child_setup {
    const struct strings *argv;
    const struct strings *variables; /* further NAME=VALUE entries; may be NULL */
    int input, output, errors;
    enum child_fate fate;
    bool shares_session;       /* and so pgctl's process group and terminal */
    void (*set_signals)(void); /* NULL gives the signals that pgctl ignores their defaults */
};

int children_spawn(struct children *children, const struct child_setup *setup, struct error *err);
/* Kills the child in that position, and waits up to `grace` for its end. */
void children_kill(struct children *children, size_t position, int64_t grace);
/* The latest child takes that position, from one that has ended. */
void children_replace(struct children *children, size_t position);
/* Notes who has ended, without blocking. */
void children_reap(struct children *children);
bool children_any_running(const struct children *children, size_t first);
/* Waits until those from position `first` on have ended. */
void children_wait(struct children *children, size_t first, int64_t deadline);
/* Sends those from `first` on SIGTERM, and after `grace`, SIGKILL. */
void children_end(struct children *children, size_t first, int64_t grace);
/* Waits up to `grace` for the orphans that they left, too. */
void children_free(struct children *children, int64_t grace);

/* By SIGSTOP or the like. */
bool child_is_stopped(const struct launched_process *child);
/* Of one that has ended, as a shell gives it. */
int child_exit_status(const struct launched_process *child);
/* "exited with status 2", "was ended by signal 9" */
void child_describe_end(struct buf *out, const struct launched_process *child);
/* The program of that name beside pgctl, or else the bare name, for PATH. The caller frees it. */
char *child_find_sibling(const char *name);
/* pgctl's own path, under whatever name; and that of a program on PATH, or NULL. Likewise. */
char *child_find_self(void);
char *child_find_on_path(const char *name);
/* Adds the words that run a script in sh, which has `name` as $0. */
void child_add_shell(struct strings *argv, const char *script, const char *name);
/* A pipe that already holds one line, and then ends; returns its reading end. */
int child_pipe_line(const char *line, struct error *err);
