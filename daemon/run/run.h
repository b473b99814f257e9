/* One run, from its submission to its committed result.
 *
 * Nothing is told to a worker or a user before the archive has it: a round's tasks are committed
 * before they are ordered, so that their numbers are never used twice, and the result before the
 * run is called done. */
#pragma once

#include "daemon/run/submission.h"
#include "daemon/run/task.h"

enum run_stage {
    RUN_QUEUED,     /* waiting for workers to join, or to be free */
    RUN_REGROUPING, /* after a restart or a long stall, waiting for its own workers to come back */
    RUN_PREPARING,  /* the round's tasks are being committed */
    RUN_TESTING,
    RUN_CONCLUDING, /* the result is being committed */
    RUN_DONE,
};

struct run {
    struct context *context;
    char name[RUN_NAME_SIZE];
    struct submission submission;
    enum run_stage stage;
    char *reason;           /* why it waits, or was cut short */
    int64_t started, ended; /* wall clock */
    int64_t queued_at, began_at, step_began_at, regroup_from;
    bool found_pool_empty;
    uint64_t saved_ticket; /* from here on the archive knows of the run */
    uint64_t ticket;       /* the commit that the stage waits for */

    struct lineup *lineup;   /* NULL until it has its workers */
    struct inquiry *inquiry; /* NULL if none of them is usable */

    const struct round *round;
    struct task **tasks; /* the round's; NULL for those that are over */
    size_t tasks_left;
    int first_task, next_task;
    int rounds_in_step;

    char *result; /* from RUN_CONCLUDING on */
    int exit_status;
};

/* Takes the submission over, and saves the run. */
struct run *run_create(struct context *context, const char *name, struct submission *submission);
/* A run that cannot go on, such as one whose plan is no longer valid, concludes and says why. */
struct run *run_resume(struct context *context, struct roster *roster,
                       const struct interrupted_run *saved);
void run_destroy(struct run *run);

/* Leaves the queue, with what selection_make gave. */
void run_begin(struct run *run, struct roster *roster, const cJSON *selection);
/* Goes as far as the time and the archive allow. */
void run_advance(struct run *run);
/* The daemon has not listened for this long. If workers or ranks may have given up on it, the step
 * starts again as after a restart, so that none of them is blamed. */
void run_stalled(struct run *run, int64_t stall);
/* Ends it unfinished. Does nothing to a run that is already over. */
void run_abandon(struct run *run, const char *reason);
void run_set_reason(struct run *run, const char *reason);

/* `line` is the text of the `inventory` message. */
void run_inventory(struct run *run, struct member *member, const char *line, size_t length);
