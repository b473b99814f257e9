/* Child processes. Each has a session of its own, so Ctrl-C reaches pgctl alone. */
#pragma once

#include <sys/types.h>

#include "proto/util/error.h"
#include "proto/util/text.h"

/* As in a shell. */
enum {
    EXIT_NOT_EXECUTED = 127
};

struct launched_process {
    pid_t pid;
    bool ended;
    int status; /* as from wait(2) */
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
};

int children_spawn(struct children *children, const struct child_setup *setup, struct error *err);
/* Kills the child in that position, and waits up to `grace` for its end. */
void children_kill(struct children *children, size_t position, int64_t grace);
/* The latest child takes that position, from one that has ended. */
void children_replace(struct children *children, size_t position);
/* Notes who has ended, without blocking. */
void children_reap(struct children *children);
/* Waits until those from position `first` on have ended. */
void children_wait(struct children *children, size_t first, int64_t deadline);
/* Sends those from `first` on SIGTERM, and after `grace`, SIGKILL. */
void children_end(struct children *children, size_t first, int64_t grace);
/* Waits up to `grace` for the orphans that they left, too. */
void children_free(struct children *children, int64_t grace);

/* By SIGSTOP or the like. */
bool child_is_stopped(const struct launched_process *child);
/* "exited with status 2", "was ended by signal 9" */
void child_describe_end(struct buf *out, const struct launched_process *child);
/* The program of that name beside pgctl, or else the bare name, for PATH. The caller frees it. */
char *child_find_sibling(const char *name);
bool child_is_on_path(const char *name);
/* A pipe that already holds one line, and then ends; returns its reading end. */
int child_pipe_line(const char *line, struct error *err);
