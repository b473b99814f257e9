/* The fleet as a page that the daemon serves. It leads to each host, and to earlier runs. */
#pragma once

#include "proto/model/fleet_status.h"

struct fleet_history {
    const char *hosts; /* the host list that was asked for, or NULL */
    const cJSON *runs; /* their summaries, newest first */
    int64_t next;      /* where the earlier ones start, or 0 */
};

void fleet_page_render(struct buf *out, const struct fleet_status *fleet,
                       const struct fleet_history *history);
