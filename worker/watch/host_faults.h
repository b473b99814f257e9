/* The host's Xids and its ports' counters of faults, while it has jobs. It never waits for a
 * driver, and has nothing to say where it can read none. */
#pragma once

#include "proto/model/job_report.h"
#include "worker/agent/counter_reader.h"
#include "worker/agent/gpu_monitor.h"

/* Zeroed is empty. */
struct fault_counts {
    struct xid *xids;
    size_t xid_count;
    struct port_fault {
        struct job_counter rise;
        int least; /* that is a fault */
    } * ports;
    size_t port_count;
};

/* Zeroed is stopped. */
struct host_faults {
    struct gpu_monitor monitor;
    struct counter_reader *counters;
    int64_t xids_asked_at, counters_asked_at;
    struct fault_counts totals;
};

/* Starts it if need be. It reads more often while a rank is `waiting`. */
void host_faults_poll(struct host_faults *faults, const char *kernel_log, bool waiting,
                      int64_t now);
void host_faults_stop(struct host_faults *faults);

struct fault_counts fault_counts_copy(const struct fault_counts *counts);
void fault_counts_free(struct fault_counts *counts);
/* Adds what has come since `before`. */
void fault_counts_report(const struct fault_counts *counts, const struct fault_counts *before,
                         struct job_report *report);
