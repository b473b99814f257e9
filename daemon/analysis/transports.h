/* NCCL falls back from GPUDirect to copies through the host, and from RDMA to sockets, without a
 * word and at a fraction of the speed. This judges what a step's ranks say that it used. */
#pragma once

#include "proto/model/findings.h"

/* Zeroed is empty, once it has its cluster. */
struct transport_log {
    struct cluster *cluster; /* borrowed; it learns each rank's port */
    struct rank_transport *ranks;
};

/* The task that a row comes from. */
struct transport_task {
    const struct ranks *ranks;
    const cJSON *env, *step_env; /* what it ran with, and how much of that the user asked for */
};

/* Takes any row, and heeds those that have a "transport". */
void transport_log_row(struct transport_log *log, const struct transport_task *task, int rank,
                       const cJSON *row);
/* Whether the rank's data has crossed to other hosts over TCP, as it always does without GPUs. */
bool transport_log_uses_tcp(const struct transport_log *log, int rank);
/* Adds to the run's findings what they do not say already. */
void transport_log_report(const struct transport_log *log, const char *step,
                          struct findings *findings);
void transport_log_free(struct transport_log *log);
