/* Finds out whether tasks that hang always do so, or pass given more time or another setting. */
#pragma once

#include "daemon/strategy/step.h"
#include "daemon/strategy/workarounds.h"

enum workaround_outcome {
    WORKAROUND_NONE,       /* they hang all the same */
    WORKAROUND_NOT_NEEDED, /* they pass as they are */
    WORKAROUND_FOUND,
    WORKAROUND_INTERRUPTED, /* one of their ranks has been set aside for another fault */
};

struct hanging_task {
    struct ranks ranks;
    bool passed; /* with every setting at once */
};

/* The caller fills in the first part, and owns all of it. */
struct workaround_search {
    struct hanging_task *tasks; /* they may overlap */
    size_t task_count;
    bool own_probe;   /* they ran the step's probe, and otherwise the pair test */
    bool others_work; /* then one task that hangs all the same is answer enough */

    enum workaround_outcome outcome;
    cJSON *tried;        /* the settings, variable to value */
    cJSON *found;        /* those that it takes: one, unless only all of them do */
    const char *feature; /* what they turn off; static */
    const char *advice;  /* static */
};

void workaround_search_add(struct workaround_search *search, const struct ranks *ranks);
/* Pushes the strategy, which fills in the rest. */
void workaround_search_start(struct step_run *step, struct workaround_search *search);
/* Leaves it zeroed. */
void workaround_search_free(struct workaround_search *search);
