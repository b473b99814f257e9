/* Times and bandwidths as fields of rows and figures. */
#pragma once

#include "proto/util/json.h"

/* In GB/s, for a time in microseconds. */
static inline double speed_of(double bytes, double time)
{
    return bytes / time / 1e3;
}

/* To six significant digits. */
double speed_round(double value);
/* Rounds so, and leaves out a value that is not finite. */
void speed_add_rounded(cJSON *object, const char *key, double value);
/* The same where 0 means unknown: leaves out a value that is not above it. */
void speed_add_positive(cJSON *object, const char *key, double value);
/* Adds "time", "algbw" and "busbw", or their namesakes that begin with "in_place_". */
void speed_add(cJSON *object, bool in_place, double time, double bytes, double bus_factor);
