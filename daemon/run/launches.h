/* What a launch key is good for. pgctl derives one from the token of the run that it is about to
 * submit, and gives it to the workers that it starts, where a launcher may well print it.
 *
 * With it, a worker may join that run's pool, serve that run, and use that run's key spaces, or a
 * wrapper report on that job. It is good from pgctl's `launch` request until the run is over, or
 * until pgctl goes away without having submitted it. Nothing is stored: after a restart, the run
 * itself vouches for its token. */
#pragma once

#include "daemon/run/queue.h"

struct launch_grant {
    char *token, *pool;
    char run[RUN_NAME_SIZE]; /* empty until it is submitted */
    bool awaited;            /* pgctl is still there to submit it */
    int64_t ended;           /* 0 until the key stopped being good */
    size_t holders;          /* sessions, pgctl's included */
};

struct launches {
    const struct queue *queue;
    struct map grants; /* by token */
};

/* These two give a grant that the caller holds until launches_release. */
struct launch_grant *launches_announce(struct launches *launches, const char *token,
                                       const char *pool, struct error *err);
/* For a token that launches_check has passed. */
struct launch_grant *launches_hold(struct launches *launches, const char *token);
void launches_release(struct launches *launches, struct launch_grant *grant);

/* Whether the token's key opens `space` or, if that is NULL, a control connection. */
int launches_check(const struct launches *launches, const char *token, const char *space,
                   struct error *err);
/* Notes the runs that have been submitted, and the launches that have ended. */
void launches_advance(struct launches *launches);
/* Whether a worker that is still connected has had its time to deliver its last rows. */
bool launch_grant_expired(const struct launch_grant *grant, int64_t now);
