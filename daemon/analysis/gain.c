/* The calls of one process agree far better than two processes do, which get other cores, memory
 * and connections. So a process counts as one observation. Two settings are compared pass by pass,
 * which takes out what drifts slowly, and in logarithms, as noise grows with the time.
 *
 * The interval is Student's for the mean of those differences. From eight passes on, an eighth is
 * trimmed from each end (Tukey and McLaughlin), or one disturbed trial would hide any gain. A gain
 * must still hold untrimmed: a setting may itself be why a trial is slow now and then. */
#include "daemon/analysis/gain.h"

#include <math.h>
#include <stdlib.h>

#include "proto/util/stats.h"

enum {
    PASSES_FOR_EACH_TRIMMED = 8
};

static const double LEAST_CHANGE = 0.02, COSTLY_LOSS = 0.05, GRAVE_LOSS = 0.2;

/* The quantile 0.995 of Student's t. Beyond the table, Fisher's expansion is within 0.3%. */
static double student(size_t freedom)
{
    static const double first[] = {INFINITY, 63.657, 9.925, 5.841, 4.604, 4.032, 3.707, 3.499};
    double n = (double)freedom;
    return freedom < COUNT_OF(first) ? first[freedom] : 2.576 + 4.917 / n + 8.835 / (n * n);
}

void pass_times_add(struct pass_times *times, const double *microseconds, size_t sizes)
{
    times->sizes = sizes;
    times->logarithms =
        xreallocarray(times->logarithms, (times->passes + 1) * sizes, sizeof(double));
    for (size_t size = 0; size < sizes; size++)
        times->logarithms[times->passes * sizes + size] = log(microseconds[size]);
    times->passes++;
}

static double in_pass(const struct pass_times *times, size_t pass, int size)
{
    double *row = times->logarithms + pass * times->sizes;
    return size == ALL_SIZES ? samples_mean(&(struct samples){row, times->sizes}) : row[size];
}

double pass_times_typical(const struct pass_times *times, int size)
{
    double sum = 0;
    for (size_t pass = 0; pass < times->passes; pass++)
        sum += in_pass(times, pass, size);
    return times->passes ? exp(sum / (double)times->passes) : NAN;
}

void pass_times_free(struct pass_times *times)
{
    free(times->logarithms);
    *times = (struct pass_times){0};
}

struct gain gain_over(const struct pass_times *own, const struct pass_times *other, int size)
{
    size_t count = MIN_OF(own->passes, other->passes);
    if (count == 0)
        return (struct gain){NAN, NAN, NAN, NAN};
    struct samples gains = {0};
    for (size_t pass = 0; pass < count; pass++)
        samples_add(&gains, in_pass(other, pass, size) - in_pass(own, pass, size));
    struct gain gain = {.noise = INFINITY, .untrimmed = samples_mean(&gains)};
    gain.median = samples_median(&gains);

    size_t trimmed = count / PASSES_FOR_EACH_TRIMMED, kept = count - 2 * trimmed;
    gain.mean = samples_mean(&(struct samples){gains.at + trimmed, kept});
    for (size_t i = 0; i < trimmed; i++) {
        gains.at[i] = gains.at[trimmed];
        gains.at[count - 1 - i] = gains.at[count - 1 - trimmed];
    }
    if (kept > 1)
        gain.noise = student(kept - 1) * samples_deviation(&gains) *
                     sqrt((double)(count - 1) / (double)(kept * (kept - 1)));
    samples_free(&gains);
    return gain;
}

bool gain_is_clear(struct gain gain)
{
    return gain.mean > gain.noise && fmin(gain.mean, gain.untrimmed) >= LEAST_CHANGE;
}

bool gain_is_clear_loss(struct gain gain)
{
    return -gain.mean > gain.noise && -gain.mean >= LEAST_CHANGE;
}

bool gain_is_slight(struct gain gain)
{
    return fabs(gain.mean) + gain.noise < COSTLY_LOSS;
}

bool gain_is_promising(struct gain gain)
{
    return gain.median >= LEAST_CHANGE;
}

/* A grave loss needs less proof than a gain does. */
bool gain_is_costly(struct gain gain)
{
    return -gain.mean > fmax(gain.noise, COSTLY_LOSS) ||
           -gain.mean > fmax(gain.noise / 2, GRAVE_LOSS);
}

bool gain_may_be_loss(struct gain gain)
{
    return -gain.mean >= LEAST_CHANGE;
}

double gain_percent(struct gain gain)
{
    return 100 * expm1(gain.mean);
}

double gain_noise_percent(struct gain gain)
{
    double within = fmin(gain.noise, fabs(gain.mean)), beyond = gain.noise - within;
    double to_nearer_end = fabs(exp(gain.mean) - exp(gain.mean - copysign(within, gain.mean)));
    return isinf(gain.noise) ? NAN : 100 * (to_nearer_end - expm1(-beyond));
}
