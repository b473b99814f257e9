/* What matters (5% for a retest, 7% for a fault) is set just above the percent or two by which
 * healthy hosts differ. The t test is the textbook one. The rest was tuned with
 * tests/bench/localisation, to name a host that is 10% slow at 2% noise while accusing about one
 * healthy cluster in a thousand at 10% noise; the NOISY constants also on busy machines. */
#include "daemon/analysis/speed_level.h"

#include <math.h>

/* On a noisy cluster healthy hosts differ by more, so both thresholds grow with the noise. */
static const double LEAST_DOUBT = 0.05, MOST_DOUBT = 0.5, DOUBT_DEVIATIONS = 2.3;
static const double LEAST_FAULT = 0.07, SURE_ERRORS = 1.5;
static const double FEW_CANDIDATES = 64, MANY_CANDIDATES = 512;
/* The risk is more than shared among candidates: the further out a tail, the less normal it is. */
static const double RISK_POWER = 1.5;
/* A suspect's mean lies below the threshold by this many of its errors in one run of ten. */
static const double DETECTION_ERRORS = 1.28, NOISE_ERRORS = 2;
/* A smaller deficit is too often cleared by one lucky timing. */
static const double LUCKY_DEVIATIONS = 3.5;

enum {
    FREEDOM_IF_MILD = 12,
    AMPLE_TIMINGS = 40,
    NOISY_TESTS = 5,
    NOISY_TESTS_IF_MILD = 9,
};

double speed_normal_bound(double chance)
{
    double square = -2 * log(chance);
    return sqrt(square - log(2 * M_PI * square));
}

/* Student's t, by Peiser's approximation. */
double speed_errors_needed(int candidates, int freedom)
{
    double z = speed_normal_bound(SPEED_RISK / pow(candidates, RISK_POWER)), n = freedom;
    return freedom < LEAST_TESTS ? INFINITY
                                 : sqrt(n * expm1(z * z * (n - 1.5) / ((n - 1) * (n - 1))));
}

double speed_doubt(const struct speed_level *level)
{
    return CLAMP(DOUBT_DEVIATIONS * level->noise, LEAST_DOUBT, MOST_DOUBT);
}

/* Much noise comes from a busy machine or fabric, and is neither normal nor independent from round
 * to round. So this outgrows the noise: a quarter slower at 10%, and half the speed at 25%. */
static double least_fault(double noise)
{
    return CLAMP(2 * noise * (1 + 2 * noise), LEAST_FAULT, HALF_SPEED);
}

/* Among hundreds, some healthy unit is always close to the least fault, so it takes a margin. */
static double least_sure_fault(double noise, int tests, int candidates)
{
    double share =
        CLAMP(log(candidates / FEW_CANDIDATES) / log(MANY_CANDIDATES / FEW_CANDIDATES), 0, 1);
    return LEAST_FAULT + share * SURE_ERRORS * fmin(noise, LEAST_DOUBT) / sqrt(tests);
}

/* A handful of timings can agree by luck, which matters most where the deficit is mild. */
static bool has_enough_timings(const struct speed_level *level, bool mild, int tests)
{
    if (level->noisy && tests < (mild ? NOISY_TESTS_IF_MILD : NOISY_TESTS))
        return false;
    return level->count >= LEAST_TESTS && (!mild || level->freedom >= FREEDOM_IF_MILD);
}

bool speed_confirms(const struct speed_level *level, double deficit, int tests, int candidates)
{
    if (deficit <
            fmax(least_fault(level->noise), least_sure_fault(level->noise, tests, candidates)) ||
        !has_enough_timings(level, deficit < HALF_SPEED, tests))
        return false;
    double error = level->noise * sqrt(1.0 / tests + 1.0 / level->count);
    return deficit / speed_errors_needed(candidates, level->freedom) > error;
}

bool speed_is_too_slight(const struct speed_level *level, double deficit, int tests, int candidates)
{
    return tests >= LEAST_TESTS && deficit + level->noise / sqrt(tests) <
                                       least_sure_fault(level->noise, MOST_TESTS, candidates);
}

/* The noise is an estimate, and is taken to be some of its own errors higher. Had a unit been slow,
 * its retests would have added to the timings, as they do here. */
double speed_detectable(const struct speed_level *level, int candidates)
{
    double noise = level->noise * (1 + NOISE_ERRORS / sqrt(2 * MAX_OF(level->freedom, 1)));
    double error = noise * sqrt(1.0 / MOST_TESTS + 1.0 / MAX_OF(level->count, MOST_TESTS / 2));
    double errors = speed_errors_needed(candidates, MAX_OF(level->freedom, FREEDOM_IF_MILD));
    double least = fmax(least_fault(noise), least_sure_fault(noise, MOST_TESTS, candidates));
    return fmax(fmax(least, errors * error) + DETECTION_ERRORS * error, LUCKY_DEVIATIONS * noise);
}

bool speed_lacks_timings(const struct speed_level *level, int candidates)
{
    const struct speed_level later = {level->normal, level->noise, AMPLE_TIMINGS, AMPLE_TIMINGS};
    return speed_detectable(level, candidates) > HALF_SPEED &&
           speed_detectable(&later, candidates) < HALF_SPEED;
}
