/* The round under way: its tasks, and what came of each. */
#pragma once

#include "daemon/judge/findings.h"
#include "daemon/judge/inquiry.h"

enum trial_result {
    TRIAL_STALLED,   /* it hung or failed, and the evidence names nobody */
    TRIAL_EXPLAINED, /* it failed, and the culprits have been named and set aside */
    TRIAL_SKIPPED,
    TRIAL_FINISHED,
};

/* Wrong data, as ranks reported it. Zeroed is none. */
struct sighting {
    cJSON *row; /* of the "wrong" table: the earliest iteration */
    int rank;   /* that sent it */
    struct ranks witnesses;
};

struct trial {
    enum trial_result result;
    char *account;      /* why it was skipped, or how it stalled; otherwise NULL */
    const char *advice; /* for a stall whose warning has a usual cause; static */
    double busbw;       /* of a pair test, in GB/s; otherwise 0 */
    bool mismatched;    /* its ranks made different calls */
    struct sighting wrong;
};

/* Zeroed is empty. */
struct docket {
    const struct world *world;
    const struct step *step;
    cJSON *cures; /* the run's: settings without which it hangs */

    struct round round;
    struct trial *trials;    /* one for each task */
    struct task_order terms; /* what the tasks share; it owns their params and env */
    char purpose[160];
};

/* Starts a round with the step's probe, parameters and environment, and `cures` set on top of that.
 * The terms may be changed until the first task is added. */
void docket_open(struct docket *docket, const struct world *world, const struct step *step,
                 cJSON *cures);
/* Undoes such changes. */
void docket_reopen(struct docket *docket);
/* Swaps the probe for another, with its default parameters. */
void docket_use_probe(struct docket *docket, const char *probe);
void docket_set(struct docket *docket, const char *parameter, double value);
void docket_explain(struct docket *docket, const char *format, ...) PRINTF_LIKE(2);
/* Adds a task on the union of the two sets; `more` may be NULL. */
void docket_add(struct docket *docket, const struct ranks *ranks, const struct ranks *more);
void docket_row(struct docket *docket, size_t task, int rank, const char *table, const cJSON *data);
void docket_clear(struct docket *docket);

void sighting_add(struct sighting *sighting, int rank, const cJSON *row);
void sighting_merge(struct sighting *sighting, const struct sighting *more);
void sighting_clear(struct sighting *sighting);
