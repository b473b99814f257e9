/* A run's progress on standard error: one line redrawn on a terminal, and elsewhere a line for
 * each change worth logging. */
#pragma once

#include "proto/model/result.h"

/* Zeroed is fresh. */
struct progress {
    bool drawn;
    char stage[256];
    int64_t logged_at;
    size_t findings_told;
};

void progress_show(struct progress *progress, const struct result *status);
/* Erases the line, before anything else is printed. */
void progress_clear(struct progress *progress);
