/* Suspects are retested side by side, round after round. If they share a link, or cores, each slows
 * the other every time, and no number of such tests would show it.
 *
 * Pairs that share a bottleneck get like shares, unless something else holds them back further. So
 * one that ran at nearly full speed shared none with a slow one. By itself, the slow one could at
 * most have had the sum of the rest. A deficit is a pair's own if most of it would still be left.
 *
 * With a topology all other pairs run beside a retest, and their shares of a bottleneck that it
 * does not show can be far from alike. So a few units, which can afford it, get a test alone. */
#include <math.h>

#include "daemon/analysis/speed_fit.h"

/* The part of a deficit that other pairs may account for. */
static const double MOST_BY_SHARING = 1.0 / 3;

/* Timings are in the order of their rounds. */
static double deficit_by_sharing(const struct pair_log *record, const struct timing *timing)
{
    const struct timing *other = timing, *end = record->timings + record->timing_count;
    while (other > record->timings && other[-1].round == timing->round)
        other--;
    double shares = 0;
    for (; other < end && other->round == timing->round; other++)
        if (other->speed - timing->speed < (1 - MOST_BY_SHARING) * timing->deficit)
            shares += exp(other->speed - timing->speed);
    return log(shares);
}

bool speed_sharing_ruled_out(const struct pair_log *record, const struct timing *timing,
                             double deficit)
{
    if (record->wired && record->unit_count <= SMALL_LOG &&
        timing->pattern != PATTERN_SUSPECT_ALONE && !pair_log_ran_alone(record, timing))
        return false;
    return timing->deficit > 0 && timing->deficit - deficit_by_sharing(record, timing) >=
                                      (1 - MOST_BY_SHARING) * fmax(timing->deficit, deficit);
}
