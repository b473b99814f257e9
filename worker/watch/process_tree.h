/* Which of the host's processes descend from which. One whose parent has ended stays beneath its
 * other ancestors, if it was seen before that. */
#pragma once

#include "worker/host/proc.h"

struct tree_entry {
    pid_t pid, parent;
    uint64_t start;
    ino_t inode; /* of its folder, which a new process with that id does not share */
};

/* Zeroed is empty. */
struct process_tree {
    struct tree_entry *at; /* in the order of their ids */
    size_t count;
    int64_t read_at;
};

/* Unless it is younger than `age`. It reads only the processes that are new. */
void process_tree_refresh(struct process_tree *tree, int64_t age, int64_t now);
void process_tree_free(struct process_tree *tree);
/* NULL if there is none. */
const struct tree_entry *process_tree_find(const struct process_tree *tree, pid_t pid);
/* The process and those beneath it, parents first, for the caller to free. */
struct tree_entry *process_tree_family(const struct process_tree *tree, pid_t pid, size_t *count);
