/* A line is fitted to a part's daily speeds, and another to those speeds over its peers'. It drifts
 * only if both fall: what all parts lose together is no part's fault, and neither is what the
 * others gain.
 *
 * A large fleet has tens of thousands of such series, and each is judged every night. So a fall
 * must be both large and far beyond the noise, and a few days' noise, which may be low by luck,
 * counts as no less than that of its peers. The line is fitted by least squares after outliers have
 * been pulled in towards a line through medians, so a bad night is no trend. */
#include "daemon/fleet/drift.h"

#include <math.h>

#include "proto/util/stats.h"

static const double KEPT_PER_UNIT = 1000;
static const double LEAST_LOSS = 0.04;
/* Standard errors of the slope. A host has dozens of series for its GPUs, and one for its network.
 */
static const double LEAST_ERRORS = 6.5, LEAST_ERRORS_OF_NETWORK = 5.5;
/* Of both, to stay drifting: otherwise a part at the limit would alert every other night. */
static const double SHARE_TO_STAY = 0.6;
static const double LEAST_NOISE = 0.003;
static const double OUTLIER_NOISES = 2.5;
static const double REPAIR_NOISES = 4;
/* For normal noise, the standard deviation is this many median, or mean, steps between days. */
static const double NOISE_PER_MEDIAN_STEP = 1.048, NOISE_PER_MEAN_STEP = 0.886;

enum {
    DAYS_FOR_NOISE = 4,
    DAYS_FOR_SLOPE = 8,
    DAYS_FOR_DRIFT = 14,
    RECENT_DAYS = 3,
    BAD_DAYS_IN_A_ROW = 5,
};

struct day_series {
    double day[TREND_DAYS], value[TREND_DAYS];
    size_t count;
};

struct line_fit {
    double slope, middle_day, middle_value;
    double spread; /* of the days: the slope's standard error is the noise over this */
};

static int16_t keep(double value)
{
    return (int16_t)fmax(-INT16_MAX, fmin(INT16_MAX, round(KEPT_PER_UNIT * log(value))));
}

double day_speed_value(int16_t kept)
{
    return exp(kept / KEPT_PER_UNIT);
}

void speed_history_add(struct speed_history *history, int day, double speed, double like_speed)
{
    size_t count = 0;
    for (size_t i = 0; i < history->count; i++)
        if (history->at[i].day < day && history->at[i].day > day - TREND_DAYS &&
            count < TREND_DAYS - 1)
            history->at[count++] = history->at[i];
    history->at[count] = (struct day_speed){(uint16_t)day, keep(speed), NO_RELATIVE};
    if (like_speed > 0)
        history->at[count].relative = keep(speed / like_speed);
    history->count = count + 1;
}

static struct day_series series_of(const struct speed_history *history, bool relative)
{
    struct day_series series;
    series.count = 0;
    for (const struct day_speed *at = history->at; at < history->at + history->count; at++) {
        if (relative && at->relative == NO_RELATIVE)
            continue;
        series.day[series.count] = at->day;
        series.value[series.count++] = (relative ? at->relative : at->speed) / KEPT_PER_UNIT;
    }
    return series;
}

double speed_history_noise(const struct speed_history *history)
{
    struct day_series series = series_of(history, true);
    if (series.count == 0)
        series = series_of(history, false);
    double steps = 0;
    for (size_t i = 1; i < series.count; i++)
        steps += fabs(series.value[i] - series.value[i - 1]);
    return series.count < DAYS_FOR_NOISE ? NAN
                                         : NOISE_PER_MEAN_STEP * steps / (double)(series.count - 1);
}

static double median_of(const double *values, size_t count)
{
    double copy[TREND_DAYS];
    memcpy(copy, values, count * sizeof *values);
    return samples_median(&(struct samples){copy, count});
}

static struct line_fit fit_least_squares(const struct day_series *series)
{
    struct line_fit line = {0};
    for (size_t i = 0; i < series->count; i++) {
        line.middle_day += series->day[i] / (double)series->count;
        line.middle_value += series->value[i] / (double)series->count;
    }
    double squares = 0, products = 0;
    for (size_t i = 0; i < series->count; i++) {
        double from_middle = series->day[i] - line.middle_day;
        squares += from_middle * from_middle;
        products += from_middle * series->value[i];
    }
    line.slope = squares > 0 ? products / squares : 0;
    line.spread = sqrt(squares);
    return line;
}

static double value_on(const struct line_fit *line, double day)
{
    return line->middle_value + line->slope * (day - line->middle_day);
}

/* Through the medians of the first and of the last third. */
static struct line_fit fit_medians(const struct day_series *series)
{
    size_t third = (series->count + 2) / 3, late = series->count - third;
    double days[] = {median_of(series->day, third), median_of(series->day + late, third)};
    double values[] = {median_of(series->value, third), median_of(series->value + late, third)};
    return (struct line_fit){(values[1] - values[0]) / fmax(days[1] - days[0], 1),
                             (days[0] + days[1]) / 2, (values[0] + values[1]) / 2};
}

static double noise_of(const struct day_series *series, double like_noise)
{
    double steps[TREND_DAYS];
    for (size_t i = 1; i < series->count; i++)
        steps[i - 1] = fabs(series->value[i] - series->value[i - 1]);
    return fmax(fmax(LEAST_NOISE, like_noise),
                NOISE_PER_MEDIAN_STEP * median_of(steps, series->count - 1));
}

static struct line_fit fit_line(const struct day_series *series, double noise)
{
    struct line_fit rough = fit_medians(series);
    struct day_series clipped = *series;
    for (size_t i = 0; i < series->count; i++) {
        double expected = value_on(&rough, series->day[i]), most = OUTLIER_NOISES * noise;
        clipped.value[i] = fmax(expected - most, fmin(expected + most, series->value[i]));
    }
    return fit_least_squares(&clipped);
}

/* A jump up is a repair, and is believed at once. */
static double present_value(const struct day_series *series, double noise)
{
    double latest = series->value[series->count - 1];
    double recent = median_of(series->value + series->count - RECENT_DAYS, RECENT_DAYS);
    return latest - recent > REPAIR_NOISES * noise ? latest : recent;
}

/* Among so many series, some have three bad days in five by chance. */
static double best_recent_value(const struct day_series *series)
{
    double best = -INFINITY;
    for (size_t i = series->count - BAD_DAYS_IN_A_ROW; i < series->count; i++)
        best = fmax(best, series->value[i]);
    return best;
}

static struct drift judge_series(const struct day_series *series,
                                 const struct drift_context *context)
{
    if (series->count < DAYS_FOR_SLOPE)
        return (struct drift){NAN};
    double share = context->was_drifting ? SHARE_TO_STAY : 1;
    double errors = context->network ? LEAST_ERRORS_OF_NETWORK : LEAST_ERRORS;
    double days = series->day[series->count - 1] - series->day[0];
    double noise = noise_of(series, context->like_noise);
    struct line_fit line = fit_line(series, noise);
    double loss = -expm1(line.slope * days);
    double start = value_on(&line, series->day[0]);
    double present_loss = -expm1(present_value(series, noise) - start);
    double sure_loss =
        context->was_drifting ? present_loss : -expm1(best_recent_value(series) - start);
    return (struct drift){
        .weekly = expm1(7 * line.slope),
        .loss = fmin(loss, present_loss),
        .days = (int)days,
        .drifting = series->count >= DAYS_FOR_DRIFT && loss >= share * LEAST_LOSS &&
                    sure_loss >= SHARE_TO_STAY * share * LEAST_LOSS &&
                    -line.slope * line.spread >= share * errors * noise,
    };
}

struct drift drift_judge(const struct speed_history *history, const struct drift_context *context)
{
    struct day_series own = series_of(history, false);
    if (own.count < DAYS_FOR_SLOPE)
        return (struct drift){NAN};
    /* Nearly every series is flat, and can be spared the sorting. */
    double slope = fit_least_squares(&own).slope, days = own.day[own.count - 1] - own.day[0];
    if (!context->was_drifting && fabs(slope * days) < LEAST_LOSS / 2)
        return (struct drift){expm1(7 * slope), .days = (int)days};

    struct drift drift = judge_series(&own, context);
    struct day_series relative = series_of(history, true);
    if (drift.drifting && (relative.count > 0 || context->network))
        drift.drifting = judge_series(&relative, context).drifting;
    return drift;
}
