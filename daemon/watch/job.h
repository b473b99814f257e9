/* A job that is only observed. Its watchers' reports and the time come in; findings, figures and
 * orders for the watchers come out. It does no I/O. */
#pragma once

#include "proto/model/job_report.h"
#include "proto/model/result.h"

struct job;
/* One watcher's share of it. */
struct job_part;

/* `topology` is borrowed, and may be NULL. */
NEVER_NULL struct job *job_create(const struct topology *topology, int64_t now);
void job_destroy(struct job *job);
/* Keeps what `saved`, an earlier daemon's description of the job, had proved. */
void job_restore(struct job *job, const struct result *saved);

/* Finds or adds it. It lasts as long as the job. NULL if the job has too many. */
struct job_part *job_part(struct job *job, const char *watcher, const char *host, int64_t now);
/* Takes the report over, and leaves it zeroed. */
void job_take_report(struct job *job, struct job_part *part, struct job_report *report,
                     int64_t now);
/* Its watcher has stopped on purpose, so its silence says nothing about its host. */
void job_part_left(struct job *job, struct job_part *part);

/* Call a few times a second. It looks as often as is worth while. True if it should be saved, as
 * when the findings have changed. */
bool job_review(struct job *job, int64_t now);
/* Borrowed, until the next review. */
const struct findings *job_findings(const struct job *job);
/* The fields of an `order` for that watcher, if they differ from the last that it was given; or
 * else NULL. The caller owns them. */
cJSON *job_take_order(struct job *job, struct job_part *part);
/* Has the next job_take_order repeat itself, for a watcher that has connected again. */
void job_forget_order(struct job_part *part);
/* Whether it has a failure that it will not get out of by itself. */
bool job_must_stop(const struct job *job);
/* A wrapper has been told to end it. */
void job_stopped(struct job *job);
/* Whether all its commands have ended, or nothing more will be heard of them. */
bool job_is_over(const struct job *job, int64_t now);

/* Its last review. `exit_status` is its launcher's, or -1. */
void job_conclude(struct job *job, int exit_status, int64_t now);
/* Fills in the size, the hosts, the step, the findings, `watch` and the verdict of a result that
 * has its state. */
void job_describe(struct job *job, struct result *result);
/* The same without the lists of ranks and communicators. */
void job_describe_briefly(struct job *job, struct result *result);
