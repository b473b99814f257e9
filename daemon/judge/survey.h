/* Localisation on a real world: makes units of hosts and ranks, turns the locators' pairs into
 * tasks, and their conclusions into findings. It has up to three stages:
 *
 *     whole      hosts are paired; with too few hosts to tell apart, ranks
 *     narrowing  each rank of a broken host is paired with a rank of a working one
 *     rails      each rail is searched by itself, all at once, with one rank from every host
 */
#pragma once

#include "daemon/judge/docket.h"
#include "daemon/judge/locator/locator.h"

enum survey_aim {
    AIM_HEALTH,     /* whatever is slow or broken */
    AIM_STALL,      /* what made a larger task hang */
    AIM_CORRUPTION, /* where its wrong data came from */
};

/* A locator, and the ranks that each of its units stands for. */
struct arena {
    struct locator locator;
    struct ranks *units;
    int rail; /* or -1 */
};

/* A task of the round under way. */
struct bout {
    struct arena *arena; /* NULL when narrowing */
    struct pair pair;    /* when narrowing: the suspected rank, and its partner */
};

/* A pair that did not finish. */
struct mishap {
    struct ranks ranks;
    bool mismatched; /* its ranks made different calls */
    char *account;
    const char *advice; /* may be NULL */
};

struct survey {
    const struct world *world;
    struct findings *findings;
    enum survey_aim aim;
    struct ranks ranks;
    bool by_host; /* the units of `whole` are hosts */
    bool timed;

    struct arena whole;
    struct arena *rails;
    size_t rail_count;
    bool narrowing_begun, rails_begun;
    struct ranks to_narrow, narrowed_bad; /* ranks of broken hosts */

    struct bout *bouts;
    size_t bout_count;
    struct mishap *mishaps; /* in the order in which they happened */
    size_t mishap_count;
};

/* Surveys the ranks that are in play. */
struct survey *survey_create(const struct world *world, struct findings *findings,
                             enum survey_aim aim, enum coverage coverage);
void survey_destroy(struct survey *survey);

/* Adds the next round's tasks to an open docket; false if there are none. */
bool survey_plan(struct survey *survey, struct docket *docket);
void survey_review(struct survey *survey, const struct docket *docket);

/* How a rail compares with the others. HEALTH_CLEAR, HEALTH_DOUBTED or HEALTH_SLOW. */
enum health survey_rail_health(const struct survey *survey, const struct arena *rail,
                               double *deficit);
