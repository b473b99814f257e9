/* A run's progress on standard error: one line redrawn on a terminal, and elsewhere a line for
 * each change worth logging. */
#pragma once

#include "proto/model/result.h"
#include "proto/util/map.h"

/* Zeroed is fresh. */
struct progress {
    bool each_step; /* a log gets every step, and a line every few seconds */
    bool drawn;
    char *stage; /* what was last logged, less its figures */
    int64_t logged_at, interval;
    struct map told;    /* the kinds of finding announced, each with one of its subjects */
    struct map remarks; /* those of a job that were logged, less their figures */
};

void progress_show(struct progress *progress, const struct result *status);
/* Erases the line, before anything else is printed. */
void progress_clear(struct progress *progress);
/* Erases the line, and frees what it holds. */
void progress_finish(struct progress *progress);
