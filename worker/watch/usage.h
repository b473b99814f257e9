/* What a process does while its ranks stand still: its use of CPUs and of files. */
#pragma once

#include "worker/watch/process_tree.h"

struct usage_totals {
    int64_t characters[2], calls[2]; /* read, and written */
    int64_t storage;                 /* bytes that went to or from a disk */
    int64_t compiler_time;
};

/* Zeroed has no samples. */
struct process_usage {
    pid_t pid;
    int64_t sampled_at, worked_at;
    int64_t cpu_time;
    struct usage_totals totals;
    bool has_share;
    double cpu_share;
};

/* It takes as many samples as it needs. */
void usage_sample(struct process_usage *usage, pid_t pid, struct process_tree *tree, int64_t now);
/* Whether it or its descendants have just moved data to or from files, or compiled. */
bool usage_is_working(const struct process_usage *usage, int64_t now);
/* "is asleep in futex_wait, using 3% of a CPU", for the caller to free; or NULL. */
char *usage_describe(const struct process_usage *usage, pid_t pid);
