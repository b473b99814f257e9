/* Tests disjoint pairs, round after round, until the slow and the broken stand out. It has up to
 * four stages:
 *
 *     whole      hosts are paired; with too few hosts to tell apart, ranks
 *     narrowing  each rank of a broken host is paired with a rank of a working one
 *     rails      each rail is searched by itself, all at once, with one rank from every host
 *     hosts      whole hosts that looked slow are retested, unless the rails have explained it;
 *                those that stay slow then run by themselves
 */
#pragma once

#include "daemon/analysis/pair_evidence.h"
#include "daemon/strategy/speed_rounds.h"
#include "daemon/strategy/step.h"

enum search_aim {
    AIM_HEALTH,     /* whatever is slow or broken */
    AIM_STALL,      /* what made a larger task hang */
    AIM_CORRUPTION, /* where its wrong data came from */
};

/* A task of the round under way. */
struct pair_task {
    struct pair_table *table; /* NULL when narrowing */
    struct pair pair;         /* when narrowing: the suspected rank, and its partner */
    bool eased;
};

/* Others read only the evidence. */
struct pair_search {
    struct pair_evidence evidence;
    const struct participants *participants;
    enum {
        SEARCH_WHOLE,
        SEARCH_NARROWING,
        SEARCH_RAILS,
        SEARCH_HOSTS,
    } stage;
    struct pairing whole, *rails; /* as the evidence has them */
    struct speed_rounds rounds;   /* of the stage, if it is timed */
    struct ranks to_narrow;
    struct ranks alone; /* the units of whole hosts that have run by themselves */
    struct pair_task *tasks;
    size_t task_count;
};

/* Searches the ranks that take part now. */
struct pair_search *pair_search_create(const struct participants *participants, enum search_aim aim,
                                       enum coverage coverage);
void pair_search_destroy(struct pair_search *search);

/* Makes the open round's probe the pair test, at a size that suits the cluster. */
void pair_search_use_pair_test(struct step_run *step);
/* Makes it a short test of whether ranks work at all: a pair test, or the step's own probe for
 * about as long as it took the step to go wrong. */
void pair_search_use_retest(struct step_run *step, bool own_probe);
/* Sends the tasks of the round, which are pairs on rails, over the network. */
void pair_search_use_nics(const struct pair_search *search, struct round *round);
/* Counts a failure from before the search, if these ranks are one of its pairs. */
void pair_search_recall_failure(struct pair_search *search, const struct ranks *ranks);
/* Adds the next round's tasks, with the round's terms as they are; false if there are none. */
bool pair_search_plan(struct pair_search *search, struct round *round);
void pair_search_review(struct pair_search *search, const struct round *round);
/* Whether it has met nothing but failure for long enough to suspect a setting. */
bool pair_search_keeps_failing(const struct pair_search *search);
