/* One job's processes on this host, and its reports. */
#pragma once

#include "worker/watch/host_faults.h"
#include "worker/watch/job_process.h"
#include "worker/watch/listener.h"

struct local_job {
    struct job_report heading; /* the fields that are not about ranks or the host */
    uid_t user;
    struct job_process **processes; /* oldest first */
    size_t process_count;
    struct fault_counts faults_before;

    int64_t polled_at, reported_at;
    bool has_news;     /* that should not wait for the period */
    bool waiting;      /* the last report had a rank that is still or gone */
    bool end_reported; /* on this connection */
    bool released;     /* the daemon wants no more reports */
};

/* Zeroed is empty. */
struct local_jobs {
    struct local_job **at; /* oldest first */
    size_t count;
};

/* `name` must pass job_check_name. */
NEVER_NULL struct local_job *local_job_create(const char *name, uid_t user);
void local_job_destroy(struct local_job *job);

/* NULL if it is not the job's. */
struct job_process *local_job_find(const struct local_job *job, pid_t pid);
/* NULL if the job has too many. */
struct job_process *local_job_add(struct local_job *job, pid_t pid, int64_t now);
void local_job_remove(struct local_job *job, struct job_process *process);
/* A sentence on what cannot be watched. A repeat is dropped. */
void local_job_notice(struct local_job *job, const char *format, ...) PRINTF_LIKE(2);
/* Takes the mapping over, and drops it if `process` is NULL. */
void local_job_take_board(struct local_job *job, struct job_process *process,
                          const struct handed_board *handed, int64_t now);

void local_job_poll(struct local_job *job, struct process_tree *tree, struct mask *mask,
                    int64_t now);
/* Whether the kernel has announced the end of a process since the last poll. It is cheap. */
bool local_job_has_unseen_end(const struct local_job *job);
/* When its last process went, or 0 while any lives. */
int64_t local_job_gone_at(const struct local_job *job);
/* `order` is the daemon's message, or NULL for none. */
void local_job_take_order(struct local_job *job, const cJSON *order);

bool local_job_report_is_due(const struct local_job *job, int64_t now);
/* A `job` message, for the caller to send. `now` is that of the last poll. */
NEVER_NULL cJSON *local_job_report(struct local_job *job, const struct fault_counts *faults,
                                   int64_t now);
