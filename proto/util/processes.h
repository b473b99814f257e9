/* This node's processes, by what /proc shows to any user. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

/* The names by which a node's own check and other runs keep off each other's GPUs: the check gives
 * way to any other rank, and such a rank waits until it has. */
#define RANK_PROCESS "pgworker-rank"
#define NODE_CHECK_PROCESS "pgctl-hook"

enum {
    PROCESS_TEXT_SIZE = 128
};

/* The start of a file, or of one in /proc/PID. Empty if it cannot be read. */
const char *process_read_path(const char *path, char start[PROCESS_TEXT_SIZE]);
const char *process_read(pid_t pid, const char *name, char start[PROCESS_TEXT_SIZE]);

/* False too for one that has ended. */
bool process_is_of_this_node(pid_t pid);
/* Whether an ancestor has that name, or they cannot all be seen. */
bool process_may_descend_from(pid_t pid, const char *name);
/* One of that name, or 0. Those that may descend from one named `unless_under` do not count, unless
 * that is NULL. */
pid_t process_find(const char *name, const char *unless_under);
