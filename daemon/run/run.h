/* One run, from its submission to its committed result.
 *
 * Nothing is told to a worker or a user before storage has it: a round's tasks are committed
 * before they are ordered, so that their numbers are never used twice, and the result before the
 * run is called done. */
#pragma once

#include "daemon/run/submission.h"
#include "daemon/run/task.h"

enum run_stage {
    RUN_QUEUED,       /* waiting for workers to join, or to be free */
    RUN_ADMITTED,     /* it has its members, and starts at `start_at` or once wired */
    RUN_RECONNECTING, /* after a restart or a long stall, waiting for its own workers */
    RUN_PREPARING,    /* the round's tasks are being committed */
    RUN_TESTING,
    RUN_CONCLUDING, /* the result is being committed */
    RUN_DONE,
};

struct run {
    struct scheduler_env *env;
    char name[RUN_NAME_SIZE];
    struct submission submission;
    enum run_stage stage;
    char *reason;           /* why it waits, or was cut short */
    int64_t started, ended; /* wall clock */
    int64_t queued_at, start_at, began_at, step_began_at, reconnect_from;
    uint64_t last_look; /* of the queue's */
    bool found_pool_empty;
    int damaged_connections;
    bool must_yield;       /* some member has yet to give way to a Slurm job */
    uint64_t saved_ticket; /* from here on storage knows of the run */
    uint64_t ticket;       /* the commit that the stage waits for */

    struct members *members; /* NULL until it has its workers */
    struct planner *planner; /* NULL if none of them is usable */

    const struct round *round;
    struct task **tasks; /* the round's; NULL for those that are over */
    size_t tasks_left;
    int first_task, next_task;
    int rounds_in_step;
    int64_t next_review;
    size_t saved_weight; /* of the findings, when such a review last saved them */

    char *result; /* from RUN_CONCLUDING on */
    int exit_status;
};

/* The step of the round at hand. */
static inline const struct step *run_step(const struct run *run)
{
    return &run->submission.plan->steps[run->round->step];
}

/* Takes the submission over, and saves the run. `text` is what that was parsed from. */
struct run *run_create(struct scheduler_env *env, const char *name, struct submission *submission,
                       const char *text, size_t length);
/* A run that cannot go on, such as one whose plan is no longer valid, concludes and says why. */
struct run *run_resume(struct scheduler_env *env, struct workers *workers,
                       const struct interrupted_run *saved);
void run_destroy(struct run *run);

/* Leaves the queue, and takes the members over. It starts after `delay`. */
void run_begin(struct run *run, struct members *members, int64_t delay);
/* Goes as far as the time and storage allow. */
void run_advance(struct run *run);
/* The daemon has not listened for this long. If workers or ranks may have given up on it, the step
 * starts again as after a restart, so that none of them is blamed. */
void run_stalled(struct run *run, int64_t stall);
/* A connection to the daemon was damaged. That network is not what a run tests, so the step starts
 * again, a few times at most; after that, a closed connection counts as any other. */
void run_connection_damaged(struct run *run);
/* It is connected again. If its task has yet to report it lost, only its connection was. */
void run_member_back(struct run *run, struct member *member);
/* If a Slurm job has come to the member's host, the run goes on without it, and the step starts
 * again so that nobody is blamed for its going. */
void run_note_slurm_job(struct run *run, struct member *member);
/* Ends it unfinished. Does nothing to a run that is already over. */
void run_abandon(struct run *run, const char *reason);
void run_set_reason(struct run *run, const char *reason);
