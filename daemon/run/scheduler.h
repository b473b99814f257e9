/* The daemon's control side: it knows the workers, queues runs, carries out the planner's rounds
 * and answers requests, as docs/reference/protocol.md describes. Events and the time come in as
 * arguments, and effects leave through two tables, so a simulation can stand in for cluster and
 * disk. */
#pragma once

#include "daemon/run/scheduler_io.h"
#include "daemon/run/storage.h"
#include "proto/plan/topology.h"

struct scheduler;
struct session;

struct scheduler *scheduler_create(const struct scheduler_io *io, const struct storage *storage,
                                   int64_t now);
void scheduler_destroy(struct scheduler *scheduler);
/* For the runs that are given none. It is borrowed. */
void scheduler_set_topology(struct scheduler *scheduler, const struct topology *topology);

/* Takes up a run from before a restart. Call before any connection is opened. */
void scheduler_resume(struct scheduler *scheduler, const struct interrupted_run *saved);
/* Submits the run of the daemon's own command line, unless that was just resumed. */
int scheduler_submit_own(struct scheduler *scheduler, const cJSON *request, struct error *err);

/* Whether the launch key of that token is good for `space` or, if that is NULL, for control. */
int scheduler_check_launch(const struct scheduler *scheduler, const char *launch, const char *space,
                           struct error *err);
/* The session lives until scheduler_closed. `launch` is NULL, or has just passed that check. */
struct session *scheduler_opened(struct scheduler *scheduler, void *peer, const char *address,
                                 const char *launch);
void scheduler_line(struct scheduler *scheduler, struct session *session, const char *line,
                    size_t length, int64_t now);
void scheduler_closed(struct scheduler *scheduler, struct session *session, const char *why,
                      int64_t now);
/* The path damaged a record of `session` or, if that is NULL, of a rank in `space`. */
void scheduler_damaged(struct scheduler *scheduler, struct session *session, const char *space,
                       int64_t now);
/* Call many times a second. A long gap is taken for the daemon's own stall, and held against
 * nobody. */
void scheduler_tick(struct scheduler *scheduler, int64_t now);

/* Storage's answers: a worker's messages up to `seq` are stored; everything up to `ticket` is,
 * and there is room for more; storage cannot write, and keeps trying. */
void scheduler_stored(struct scheduler *scheduler, const char *id, int64_t seq);
void scheduler_committed(struct scheduler *scheduler, uint64_t ticket, int64_t now);
void scheduler_storage_failed(struct scheduler *scheduler, const char *why, int64_t now);

/* Appends the status document of `run`, else of the latest in `pool`, else of the latest. */
int scheduler_status(struct scheduler *scheduler, const char *run, const char *pool,
                     struct buf *out, struct error *err);
/* Appends a JSON array of the results of the jobs that are being watched. */
void scheduler_jobs(struct scheduler *scheduler, struct buf *out);
