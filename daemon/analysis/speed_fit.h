/* Which units and paths are slow. */
#pragma once

#include "daemon/analysis/pair_log.h"

/* Logarithms, as in the log. Zeroed is unknown. */
struct speed_fit {
    double normal;
    double noise; /* the deviation of one timing */
    int count;    /* of timings behind `normal` */
    int freedom;  /* degrees of freedom behind `noise` */
    bool noisy;   /* as in the log */
};

/* Fits a speed to all timings so far, and accuses nothing. */
struct speed_fit speed_fit_measure(const struct pair_log *record);
/* Fits it anew, and with it the health of every unit and path that is not broken. `thorough` doubts
 * paths on slighter evidence, at the price of more retests. */
void speed_fit_review(struct speed_fit *fit, struct pair_log *record, bool thorough);

/* The least deficit that is worth a retest. */
double speed_fit_doubt(const struct speed_fit *fit);
/* Whether a mean deficit over `tests` timings both matters and is beyond chance, given that it is
 * the worst of so many candidates. */
bool speed_fit_confirms(const struct speed_fit *fit, double deficit, int tests, int candidates);
/* The deficit that one of so many units must have to be confirmed in four runs of five. */
double speed_fit_detectable(const struct speed_fit *fit, int candidates);

struct speed_class {
    size_t count;
    double speed;
    const struct path *example;
};

struct speed_split {
    struct speed_class slow, fast;
};

/* Whether the paths that no confirmed fault explains fall into two classes, too far apart for
 * noise. */
bool speed_fit_find_split(const struct pair_log *record, struct speed_split *split);
