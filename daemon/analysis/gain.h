/* How much faster one setting is than another, and how far that can be trusted. */
#pragma once

#include "proto/util/base.h"

enum {
    ALL_SIZES = -1
};

/* A setting's times, one set for each pass. Zeroed is empty. */
struct pass_times {
    double *logarithms; /* by pass, and then by size */
    size_t passes, sizes;
};

/* Logarithms of a ratio of speeds: above 0 is faster. NaN without a common pass. */
struct gain {
    double mean;
    double noise;  /* half of a 99% confidence interval; infinite for one pass */
    double median; /* for choosing from few passes */
    double untrimmed;
};

void pass_times_add(struct pass_times *times, const double *microseconds, size_t sizes);
/* The geometric mean over its passes, in microseconds. */
double pass_times_typical(const struct pass_times *times, int size);
void pass_times_free(struct pass_times *times);

/* At one size, or over ALL_SIZES with equal weights. */
struct gain gain_over(const struct pass_times *own, const struct pass_times *other, int size);
/* Beyond the noise, and large enough to matter. */
bool gain_is_clear(struct gain gain);
/* The same the other way round. */
bool gain_is_clear_loss(struct gain gain);
/* Known to be small, whichever way it goes. */
bool gain_is_slight(struct gain gain);
/* Worth a retest. */
bool gain_is_promising(struct gain gain);
/* At one size: such a loss that the setting cannot be recommended for all sizes. */
bool gain_is_costly(struct gain gain);
/* Slower by enough to matter, if it is true. */
bool gain_may_be_loss(struct gain gain);

/* In percent of speed. The noise is the interval's reach towards no gain, so that a gain is beyond
 * the noise just when it is the larger number. */
double gain_percent(struct gain gain);
double gain_noise_percent(struct gain gain);
