/* Whether a part is losing speed from day to day. */
#pragma once

#include "proto/model/fleet_status.h"

/* Speeds are kept as thousandths of their logarithm, so 10 is about 1%. These are stored as they
 * lie in memory. */
struct day_speed {
    uint16_t day; /* since the epoch */
    int16_t speed;
    int16_t relative; /* to its like, or NO_RELATIVE */
};

enum {
    NO_RELATIVE = INT16_MIN
};

/* Oldest first, and within TREND_DAYS of each other. Zeroed is empty. */
struct speed_history {
    struct day_speed at[TREND_DAYS];
    size_t count;
};

struct drift {
    double weekly; /* its own change in a week, as a fraction; NaN if it is too early to say */
    double loss;   /* over `days`, as a fraction */
    int days;
    bool drifting;
};

/* A day's latest measurement stands for it. `like_speed` is 0 if unknown. */
void speed_history_add(struct speed_history *history, int day, double speed, double like_speed);
double day_speed_value(int16_t kept);
/* From one day to the next, as a fraction; NaN if it is too early to say. */
double speed_history_noise(const struct speed_history *history);

struct drift_context {
    double like_noise; /* the median noise of its peers, or NaN */
    bool network;      /* whose speed, by itself, may be its partners' doing */
    bool was_drifting;
};

struct drift drift_judge(const struct speed_history *history, const struct drift_context *context);
