/* The step as one task on everyone, again and again while culprits are named and set aside. */
#include <stdlib.h>

#include "daemon/strategy/strategies.h"

struct whole_strategy {
    struct symptom stalled; /* of the last attempt, until it is looked into */
    enum stall_outcome outcome;
};

static bool whole_plan(void *state, struct step_run *step)
{
    struct whole_strategy *whole = state;
    if (whole->stalled.account) {
        stall_start(step, &whole->stalled, &whole->outcome);
        symptom_free(&whole->stalled);
        return true;
    }
    if (whole->outcome != STALL_NAMED && whole->outcome != STALL_RESTART)
        return false;
    participants_allow_avoided_links(&step->run->participants);
    participants_avoid_links(&step->run->participants);
    if (!step_begin_attempt(step))
        return false;
    step_add_attempt(step);
    return true;
}

static void whole_review(void *state, struct step_run *step)
{
    struct whole_strategy *whole = state;
    const struct task_result *result = step->round.results;
    if (result->end == TASK_STALLED)
        whole->stalled = symptom_copy(&result->symptom);
    else if (result->end != TASK_EXPLAINED)
        whole->outcome = STALL_RESOLVED;
}

static void whole_destroy(void *state)
{
    struct whole_strategy *whole = state;
    symptom_free(&whole->stalled);
    free(whole);
}

void whole_start(struct step_run *step)
{
    static const struct strategy strategy = {whole_plan, whole_review, .destroy = whole_destroy};
    step_push(step, &strategy, xcalloc(1, sizeof(struct whole_strategy)));
}
