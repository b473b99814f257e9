/* A normal speed with its noise, and how far below it is too far. Speeds are logarithms, so that
 * noise adds and is the same for fast and slow, and a deficit is the logarithm of how many times
 * slower something is. */
#pragma once

#include "proto/util/base.h"

/* Zeroed is unknown. */
struct speed_level {
    double normal;
    double noise; /* the deviation of one timing */
    int count;    /* of timings behind `normal` */
    int freedom;  /* degrees of freedom behind `noise` */
    bool noisy;   /* other work disturbs the timings, often for several rounds on end */
};

/* The deficit of half the speed. */
#define HALF_SPEED 0.6931471805599453
/* It takes this much to say that the few fast units are the normal ones, or that a path is slow
 * where a pair's own flows may collide. */
#define GROSS_SLOWDOWN 0.35
/* The chance, in one review, of confirming anything that is only noise. */
#define SPEED_RISK 8e-4

enum {
    LEAST_TESTS = 3,
    LEAST_TESTS_TO_WARN = 6,
    MOST_TESTS = 10, /* a doubt that outlasts these is too slight to settle */
};

/* The least deficit that is worth a retest. */
double speed_doubt(const struct speed_level *level);
/* How many deviations a normal variable exceeds with a small chance. */
double speed_normal_bound(double chance);
/* By how many of its errors the worst of so many candidates must be low to be beyond chance. */
double speed_errors_needed(int candidates, int freedom);
/* Whether a mean deficit over `tests` timings both matters and is beyond chance. */
bool speed_confirms(const struct speed_level *level, double deficit, int tests, int candidates);
/* Whether further timings are unlikely to make it matter. */
bool speed_is_too_slight(const struct speed_level *level, double deficit, int tests,
                         int candidates);
/* Whether half the speed could hide only because the noise is known from too few timings. */
bool speed_lacks_timings(const struct speed_level *level, int candidates);
/* The deficit that one of so many candidates must have to be confirmed in four runs of five. */
double speed_detectable(const struct speed_level *level, int candidates);
