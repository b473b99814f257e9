/* One step of a plan, as a stack of strategies. The one on top plans each round and reviews what
 * came of it. When it meets a fault that is another's to locate, it pushes that one, and is asked
 * again once that is done. */
#pragma once

#include "daemon/analysis/gpu_errors.h"
#include "daemon/analysis/link_errors.h"
#include "daemon/analysis/retransmits.h"
#include "daemon/analysis/transports.h"
#include "daemon/rules/rule.h"
#include "daemon/strategy/participants.h"
#include "daemon/strategy/round.h"

struct step_run;

struct strategy {
    /* Adds tasks to the open `step->round`, or pushes a strategy, or does neither and is asked
     * again. False when it is done. */
    bool (*plan)(void *state, struct step_run *step);
    /* Every task of the round that it planned has ended. */
    void (*review)(void *state, struct step_run *step);
    /* Optional: adds figures and remarks. Such a strategy is kept for as long as its step. */
    void (*describe)(const void *state, struct step_result *result);
    void (*destroy)(void *state);
    /* Optional, with `describe`: sees the probe's rows. */
    void (*row)(void *state, int rank, const char *table, const cJSON *data);
};

/* What a run's steps hand on to each other. */
struct run_state {
    struct cluster *cluster;
    struct participants participants;
    struct findings findings;
    cJSON *workarounds; /* variables without which this cluster hangs */
    struct pace_seen pace;
    struct link_log links;
    struct gpu_errors gpu_errors;
    bool tcp_resent; /* more than is usual, and that has yet to be looked into */
    bool allow_busy;
    const struct baseline *baseline; /* NULL without one of this backend */
};

struct stacked_strategy {
    const struct strategy *strategy;
    void *state;
};

struct step_run {
    struct run_state *run;
    const struct step *planned;
    const struct step *step; /* what its rounds run: the same, unless its strategy says otherwise */
    struct stacked_strategy *stack, describer;
    size_t depth;

    struct round round;
    int attempt, next_round;
    char *skipped, *unmeasured; /* why; both NULL for a step that has measured what it should */

    /* What has gone wrong in it so far. */
    bool any_failure;
    char *diagnosis;           /* what is being traced, or NULL */
    int64_t longest_task;      /* of those that measured */
    struct wrong_data wrong;   /* seen while measuring */
    struct ranks *wrong_tasks; /* and in which tasks */
    size_t wrong_task_count;

    /* What its tasks have shown of the network, whatever their probe. */
    struct transport_log transports;
    struct retransmit_log retransmits;

    bool can_be_done; /* some ranks have finished it together, across hosts if there are several */

    /* The latest attempt. */
    struct ranks ranks;
    int64_t rows;
    cJSON *env;            /* that it ran with; NULL for none */
    struct ranks measured; /* those that have sent the rows that they owe */
    const struct rule *rule;
    struct rule_context rule_context;
    void *rule_state;
};

/* For the planner. */

/* `attempts` were made at it before a restart. */
struct step_run *step_create(struct run_state *run, const struct step *step, int attempts);
void step_destroy(struct step_run *step);
/* Takes in the round that has ended, and plans the next. NULL once the step is over. */
struct round *step_next_round(struct step_run *step);
/* These two are in step_tasks.c. */
void step_row(struct step_run *step, size_t task, int rank, const char *table, const cJSON *data);
void step_task_ended(struct step_run *step, size_t task, const struct task_outcome *outcome);
/* Judges what the drivers have said since it was last called. */
void step_judge_gpus(struct step_run *step);
struct step_result step_describe(const struct step_run *step);

/* For strategies. */

/* Takes `state` over. */
void step_push(struct step_run *step, const struct strategy *strategy, void *state);
/* Undoes changes to the terms of the open round. */
void step_reopen_round(struct step_run *step);
/* The next round counts as round 0, and its rows supersede those of the step so far. */
void step_supersede(struct step_run *step);
/* The same, and the step starts afresh on whoever takes part now. False, and the step is skipped,
 * if it cannot apply to them. */
bool step_begin_attempt(struct step_run *step);
/* Adds the attempt's one task to the open round. */
void step_add_attempt(struct step_run *step);

/* Until it ends, rounds say that they are about this trouble. */
void step_begin_diagnosis(struct step_run *step, const char *trouble);
void step_end_diagnosis(struct step_run *step);
/* Goes on without ranks that failed: only for this step, if its own settings may be why. */
void step_set_aside(struct step_run *step, const struct ranks *ranks);
/* The step cannot pass, because these ranks finished without measuring anything. */
void step_lacks_rows(struct step_run *step, const struct ranks *ranks);

/* An empty list for an analysis to fill. */
struct findings step_new_findings(const struct step_run *step);
/* Makes them the step's, and empties the list. Call reconcile_findings afterwards. */
void step_adopt_findings(struct step_run *step, struct findings *found);
/* Does both. */
void step_report(struct step_run *step, struct findings *found);
/* The same, and the run goes on without what they accuse. Returns whether there were any. */
bool step_report_and_work_around(struct step_run *step, struct findings *found);
