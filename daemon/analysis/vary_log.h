/* What the trials of a `vary` step have shown, and what follows from it. A setting is a
 * combination of values; a trial is one sweep with it, in fresh processes. */
#pragma once

#include "daemon/analysis/gain.h"
#include "proto/plan/plan.h"
#include "proto/plan/probes/vary.h"

enum {
    DEFAULT_SETTING = 0
};

enum vary_phase {
    PHASE_SURVEY, /* of all settings, to choose the best */
    PHASE_RETEST, /* of those, to decide */
    PHASE_CHECK,  /* of the default, untimed: does the cluster work? */
};

/* One that has failed is not run again. */
enum setting_failure {
    SETTING_WORKS,
    SETTING_REFUSED,
    SETTING_HUNG,
    SETTING_FAILED,
    SETTING_CORRUPT,
};

struct varied_setting {
    char *name; /* "NCCL_ALGO=Ring NCCL_PROTO=LL", or "default" */
    cJSON *env;
    enum setting_failure failure;
    char *reason;
    struct pass_times times[PHASE_RETEST + 1];
    bool finalist;
    bool tied; /* the retest did not tell it from the leader */
};

struct vary_trial {
    int round, pass;
    enum vary_phase phase;
    size_t setting;
    enum setting_failure failure;
    double time; /* the geometric mean over the sizes; NaN if it failed */
};

enum vary_outcome {
    VARY_UNDECIDED,
    VARY_NO_GAIN,
    VARY_MIXED, /* what is faster at some sizes is slower at others */
    VARY_TIE,
    VARY_WINNER,
};

struct vary_log {
    const struct step *step; /* borrowed */
    struct varied_setting *settings;
    size_t count;
    struct vary_trial *trials;
    size_t trial_count;

    /* From the first trial that finished. */
    size_t sizes;
    double bytes[VARY_MOST_SIZES], bus_factor;
    int nccl_version;
    bool on_gpus;
    struct strings transports; /* each list that a trial has reported */

    enum vary_outcome outcome;
    size_t leader; /* of a tie, or the winner */
};

struct vary_log *vary_log_create(const struct step *step, bool on_gpus);
void vary_log_destroy(struct vary_log *log);

/* Takes a finished trial's figures, which are those of a `collective` step, and gives the trial
 * its time. False unless it has timed every size. */
bool vary_log_take_times(struct vary_log *log, struct vary_trial *trial, const cJSON *figures);

/* From the retest if the setting is in it, as the survey flatters those that it chose. */
struct gain vary_gain(const struct vary_log *log, size_t setting, int size);
/* The size at which it loses the most to the default, of those where that is costly; or -1. */
int vary_costly_size(const struct vary_log *log, size_t setting);
/* Whether it is clearly faster than the default at some size, and costly at another. */
bool vary_is_mixed(const struct vary_log *log, size_t setting);

/* From the survey. Forgets any earlier retest, and returns whether one is needed. */
bool vary_choose_finalists(struct vary_log *log);
/* Once the retest, if there is one, is complete. */
void vary_decide(struct vary_log *log);
