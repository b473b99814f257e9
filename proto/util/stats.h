/* Order statistics and moments. Each is NaN for too few values. */
#pragma once

#include "proto/util/base.h"

/* Zeroed is empty. The order statistics sort the values in place. */
struct samples {
    double *at;
    size_t count;
};

/* NaN stands for a missing value, and is left out. */
void samples_add(struct samples *samples, double value);
void samples_sort(struct samples *samples);
/* Interpolates linearly between neighbours: 0 is the minimum, 1 the maximum. */
double samples_quantile(struct samples *samples, double fraction);
double samples_median(struct samples *samples);
double samples_mean(const struct samples *samples);
/* With n - 1 in the denominator. */
double samples_deviation(const struct samples *samples);
void samples_free(struct samples *samples);
