/* The waits that NCCL leaves out of the kernels which it reports as ended early, as in a tree. */
#pragma once

#include "proto/board/reader.h"
#include "proto/model/job_report.h"

/* What is kept of one rank in one communicator, from report to report. */
struct hidden_wait {
    uint64_t counted_to; /* the number of the last call that is in `time` */
    int64_t time;
};

/* One rank's latest such calls in one communicator. */
struct early_calls {
    struct communicator_use *use; /* in the report that is being made */
    struct hidden_wait *hidden;
    struct board_timed_call *calls; /* owned; in order */
    size_t count;
    bool dominate; /* they move most of its bytes */
};

/* Zeroed is empty. */
struct early_call_lists {
    struct early_calls *at;
    size_t count;
};

/* Puts the waits into the uses' `busy` and traces, and sets their `local_waits`. Empties `lists`.
 */
void hidden_waits_reveal(struct early_call_lists *lists);
