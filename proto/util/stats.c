#include "proto/util/stats.h"

#include <math.h>
#include <stdlib.h>

void samples_add(struct samples *samples, double value)
{
    if (!isnan(value))
        *ARRAY_PUSH(samples->at, samples->count) = value;
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

void samples_sort(struct samples *samples)
{
    for (size_t i = 1; i < samples->count; i++) {
        if (samples->at[i - 1] > samples->at[i]) {
            qsort(samples->at, samples->count, sizeof *samples->at, ascending);
            return;
        }
    }
}

double samples_quantile(struct samples *samples, double fraction)
{
    if (samples->count == 0)
        return NAN;
    samples_sort(samples);
    double position = fraction * (double)(samples->count - 1);
    double below = samples->at[(size_t)floor(position)],
           above = samples->at[(size_t)ceil(position)];
    return below == above ? below : below + (above - below) * (position - floor(position));
}

double samples_median(struct samples *samples)
{
    return samples_quantile(samples, 0.5);
}

double samples_mean(const struct samples *samples)
{
    double sum = 0;
    for (size_t i = 0; i < samples->count; i++)
        sum += samples->at[i];
    return samples->count ? sum / (double)samples->count : NAN;
}

double samples_deviation(const struct samples *samples)
{
    double mean = samples_mean(samples), squares = 0;
    for (size_t i = 0; i < samples->count; i++)
        squares += (samples->at[i] - mean) * (samples->at[i] - mean);
    return samples->count > 1 ? sqrt(squares / (double)(samples->count - 1)) : NAN;
}

void samples_free(struct samples *samples)
{
    free(samples->at);
    *samples = (struct samples){0};
}
