#include "proto/util/speed.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

double speed_round(double value)
{
    char text[32];
    snprintf(text, sizeof text, "%.6g", value);
    return strtod(text, NULL);
}

void speed_add_rounded(cJSON *object, const char *key, double value)
{
    if (isfinite(value))
        json_add_number(object, key, speed_round(value));
}

void speed_add_positive(cJSON *object, const char *key, double value)
{
    if (value > 0)
        speed_add_rounded(object, key, value);
}

void speed_add(cJSON *object, bool in_place, double time, double bytes, double bus_factor)
{
    double algbw = speed_of(bytes, time);
    speed_add_rounded(object, in_place ? "in_place_time" : "time", time);
    speed_add_rounded(object, in_place ? "in_place_algbw" : "algbw", algbw);
    speed_add_rounded(object, in_place ? "in_place_busbw" : "busbw", algbw * bus_factor);
}
