#include "daemon/judge/locator/pace.h"

#include <math.h>
#include <stdlib.h>

#include "proto/util/stats.h"

/* Deficits. Healthy hosts differ by a percent or two for good, and on a noisy cluster by more, so
 * the two thresholds grow with the noise, between these bounds. */
static const double LEAST_DOUBT = 0.05, MOST_DOUBT = 0.5, DOUBT_DEVIATIONS = 2.3;
static const double LEAST_FAULT = 0.07, MOST_FAULT = M_LN2;
/* A path gets one timing in which to draw attention, where a unit gets several. */
static const double LEAST_PATH_DOUBT = 0.04;
/* It takes this much to say that the few fast units are the normal ones. */
static const double MAJORITY_FAULT = 0.35;

/* The chance, in one review, of confirming anything that is only noise. It is shared among the
 * candidates, and more than shared: the further out a tail, the less normal it is. */
static const double RISK = 8e-4, RISK_POWER = 1.5;
/* The chance of retesting some path for nothing, unless the review is thorough. */
static const double IDLE_RETEST_RISK = 0.001, THOROUGH_DEVIATIONS = 2;
/* A stray timing weighs no more than one this far out. */
static const double CLIP_DEVIATIONS = 3;
/* A throttled link is steadier than a free one, and may flatter the variance only this much. */
static const double LEAST_POOLED_SHARE = 0.6;
/* Bad units spoil up to twice their share of pairs, so the fit starts well above the median. */
static const double START_QUANTILE = 0.85;

enum {
    MAX_REFITS = 12,
    TIMINGS_TO_TRUST = 256, /* a fit that rests on so many is where the next one starts */
    LEAST_TESTS = 3,
    FREEDOM_IF_MILD = 12,
    RESTLESS_TESTS = 5,
    RESTLESS_TESTS_IF_MILD = 9,
    PARTNERS_WANTED = 3,
    PARTNERS_NEEDED = 2,
};

static double clamp(double value, double low, double high)
{
    return value < low ? low : MIN_OF(value, high);
}

/* How many deviations a normal variable exceeds with a small chance. */
static double normal_bound(double chance)
{
    double square = -2 * log(chance);
    return sqrt(square - log(2 * M_PI * square));
}

/* The same when the deviation is itself an estimate: Student's t, by Peiser's approximation. */
static double student_bound(double chance, int freedom)
{
    double z = normal_bound(chance), n = freedom;
    return sqrt(n * expm1(z * z * (n - 1.5) / ((n - 1) * (n - 1))));
}

double pace_doubt(const struct pace *pace)
{
    return clamp(DOUBT_DEVIATIONS * pace->noise, LEAST_DOUBT, MOST_DOUBT);
}

/* Much noise comes from a busy machine or fabric, and is neither normal nor independent from round
 * to round. So this outgrows the noise: a quarter slower at 10%, and half the speed at 25%. */
static double least_fault(const struct pace *pace)
{
    return clamp(2 * pace->noise * (1 + 2 * pace->noise), LEAST_FAULT, MOST_FAULT);
}

/* A handful of timings can agree by luck, which matters most where the deficit is mild. */
static bool has_enough_timings(const struct pace *pace, bool mild, int tests)
{
    if (pace->restless && tests < (mild ? RESTLESS_TESTS_IF_MILD : RESTLESS_TESTS))
        return false;
    return pace->count >= LEAST_TESTS && pace->freedom >= (mild ? FREEDOM_IF_MILD : LEAST_TESTS);
}

bool pace_confirms(const struct pace *pace, double deficit, int tests, int candidates)
{
    if (deficit < least_fault(pace) || !has_enough_timings(pace, deficit < MOST_FAULT, tests))
        return false;
    double error = pace->noise * sqrt(1.0 / tests + 1.0 / pace->count);
    return deficit >= student_bound(RISK / pow(candidates, RISK_POWER), pace->freedom) * error;
}

static bool is_timed(const struct ledger *ledger, const struct path *path)
{
    return path->timings > 0 && path->health != HEALTH_BROKEN && path_active(ledger, path);
}

/* A path to a doubted partner would be slow whatever this unit is like. */
static bool is_telling(const struct ledger *ledger, const struct tie *tie)
{
    return ledger->units[tie->partner].health == HEALTH_CLEAR &&
           is_timed(ledger, &ledger->paths[tie->path]);
}

/* Updates the unit's evidence, and says whether that is a deficit beyond `doubt` with nearly every
 * partner: a slow unit cannot be fast with anyone. */
static bool lags(const struct ledger *ledger, struct unit *unit, double normal, double doubt)
{
    double sum = 0;
    unit->tests = unit->partners = 0;
    for (size_t i = 0; i < unit->tie_count; i++) {
        if (!is_telling(ledger, &unit->ties[i]))
            continue;
        sum += ledger->paths[unit->ties[i].path].timing_sum;
        unit->tests += ledger->paths[unit->ties[i].path].timings;
        unit->partners++;
    }
    unit->deficit = unit->tests ? normal - sum / unit->tests : 0;
    if (unit->deficit <= doubt)
        return false;
    int exceptions = 0;
    for (size_t i = 0; i < unit->tie_count; i++)
        exceptions += is_telling(ledger, &unit->ties[i]) &&
                      normal - path_speed(&ledger->paths[unit->ties[i].path]) < unit->deficit / 4;
    return exceptions <= unit->partners / 10;
}

static int by_weight_of_evidence(const void *left, const void *right)
{
    const struct unit *a = *(struct unit *const *)left, *b = *(struct unit *const *)right;
    double x = a->deficit * sqrt(a->tests), y = b->deficit * sqrt(b->tests);
    return x != y ? (x < y) - (x > y) : (a > b) - (a < b);
}

/* Doubts as few units as will explain the slow pairs: the worst first, then each further one only
 * for what those leave unexplained. The second pass lets off one that was only in bad company. */
static void doubt_units(struct ledger *ledger, const struct pace *pace)
{
    struct unit *end = ledger->units + ledger->unit_count, **lagging = NULL;
    size_t count = 0;
    double doubt = pace_doubt(pace);
    for (struct unit *unit = ledger->units; unit < end; unit++)
        if (unit->health != HEALTH_BROKEN)
            unit->health = HEALTH_CLEAR;
    for (struct unit *unit = ledger->units; unit < end; unit++)
        if (unit_active(unit) && lags(ledger, unit, pace->normal, doubt))
            *ARRAY_PUSH(lagging, count) = unit;
    if (count == 0)
        return;
    qsort(lagging, count, sizeof *lagging, by_weight_of_evidence);
    for (size_t i = 0; i < 2 * count; i++) {
        struct unit *unit = lagging[i % count];
        unit->health = lags(ledger, unit, pace->normal, doubt) ? HEALTH_DOUBTED : HEALTH_CLEAR;
    }
    free(lagging);
}

static int count_doubted(const struct ledger *ledger)
{
    int count = 0;
    for (int i = 0; i < ledger->unit_count; i++)
        count += ledger->units[i].health == HEALTH_DOUBTED;
    return count;
}

static int count_doubted_paths(const struct ledger *ledger)
{
    int count = 0;
    for (const struct path *path = ledger->paths; path < ledger->paths + ledger->path_count; path++)
        count += path->health != HEALTH_CLEAR && is_timed(ledger, path) &&
                 ledger->units[path->a].health == HEALTH_CLEAR &&
                 ledger->units[path->b].health == HEALTH_CLEAR;
    return count;
}

struct residuals {
    double sum, squares;
    int count;
};

static void add_residual(struct residuals *residuals, double value, double limit)
{
    value = clamp(value, -limit, limit);
    residuals->sum += value;
    residuals->squares += value * value;
    residuals->count++;
}

/* One step of Huber's estimate of level and spread, under the present doubts. */
static struct pace refine(const struct ledger *ledger, const struct pace *pace)
{
    double limit = MAX_OF(CLIP_DEVIATIONS * pace->noise, LEAST_DOUBT);
    struct residuals normal = {0}, slow = {0};
    for (size_t i = 0; i < ledger->timing_count; i++) {
        const struct path *path = &ledger->paths[ledger->timings[i].path];
        const struct unit *a = &ledger->units[path->a], *b = &ledger->units[path->b];
        double excess = ledger->timings[i].speed - pace->normal;
        if (!is_timed(ledger, path) || (a->health != HEALTH_CLEAR && b->health != HEALTH_CLEAR))
            continue;
        if (a->health != HEALTH_CLEAR || b->health != HEALTH_CLEAR)
            add_residual(&slow, excess + (a->health != HEALTH_CLEAR ? a : b)->deficit, limit);
        else if (path->health != HEALTH_CLEAR)
            add_residual(&slow, ledger->timings[i].speed - path_speed(path), limit);
        else
            add_residual(&normal, excess, limit);
    }
    if (normal.count == 0)
        return (struct pace){pace->normal, pace->noise};

    double shift = normal.sum / normal.count;
    double squares = MAX_OF(normal.squares - shift * normal.sum, 0);
    int freedom =
        normal.count - 1 + slow.count - count_doubted(ledger) - count_doubted_paths(ledger);
    double variance = freedom > 0 ? (squares + slow.squares) / freedom : 0;
    if (normal.count > LEAST_TESTS)
        variance = MAX_OF(variance, LEAST_POOLED_SHARE * squares / (normal.count - 1));
    return (struct pace){pace->normal + shift, sqrt(variance), normal.count, freedom};
}

static bool has_settled(const struct pace *before, const struct pace *after)
{
    double tolerance = 0.05 * after->noise;
    return fabs(after->normal - before->normal) <= tolerance &&
           fabs(after->noise - before->noise) <= tolerance;
}

static struct pace fit_from(struct ledger *ledger, struct pace pace)
{
    for (int refit = 0; refit < MAX_REFITS; refit++) {
        struct pace before = pace;
        doubt_units(ledger, &pace);
        pace = refine(ledger, &pace);
        if (has_settled(&before, &pace))
            break;
    }
    doubt_units(ledger, &pace);
    return pace;
}

static struct samples path_speeds(const struct ledger *ledger)
{
    struct samples speeds = {0};
    for (size_t i = 0; i < ledger->path_count; i++)
        if (is_timed(ledger, &ledger->paths[i]))
            samples_add(&speeds, path_speed(&ledger->paths[i]));
    return speeds;
}

struct pace pace_measure(const struct ledger *ledger)
{
    struct samples speeds = {0};
    for (size_t i = 0; i < ledger->timing_count; i++)
        samples_add(&speeds, ledger->timings[i].speed);
    struct pace pace = {0};
    if (speeds.count > 0)
        pace = (struct pace){samples_median(&speeds), samples_deviation(&speeds), (int)speeds.count,
                             (int)speeds.count - 1};
    samples_free(&speeds);
    return pace;
}

/* If most units are slow, the usual start takes them for normal, and only the very best pair shows
 * what the cluster can do. */
static struct pace fit(struct ledger *ledger, const struct pace *last)
{
    struct samples speeds = path_speeds(ledger);
    double count = (double)speeds.count, best = -INFINITY;
    for (size_t i = 0; i < speeds.count; i++)
        best = MAX_OF(best, speeds.at[i]);
    /* A fresh fit starts from no noise at all: too high a guess would hide the slow units in it. */
    struct pace start = *last;
    if (last->count < TIMINGS_TO_TRUST)
        start = (struct pace){samples_quantile(&speeds, START_QUANTILE)};
    samples_free(&speeds);
    if (count == 0)
        return (struct pace){0};

    struct pace usual = fit_from(ledger, start);
    if (best - usual.normal < MAJORITY_FAULT)
        return usual;
    struct pace top = fit_from(ledger, (struct pace){best});
    double luck = (1 + sqrt(2 * log(count))) * top.noise;
    if (top.count > 0 && top.normal - usual.normal > MAX_OF(MAJORITY_FAULT, luck))
        return top;
    doubt_units(ledger, &usual);
    return usual;
}

static void convict_units(struct ledger *ledger, const struct pace *pace)
{
    int doubted = count_doubted(ledger), clear = 0;
    for (int i = 0; i < ledger->unit_count; i++)
        clear += ledger->units[i].health == HEALTH_CLEAR && ledger->units[i].tests > 0 &&
                 !ledger->units[i].withdrawn;
    int partners = MAX_OF(MIN_OF(clear, PARTNERS_WANTED), PARTNERS_NEEDED);
    for (struct unit *unit = ledger->units; unit < ledger->units + ledger->unit_count; unit++)
        if (unit->health == HEALTH_DOUBTED && unit->tests >= LEAST_TESTS &&
            unit->partners >= partners && (doubted <= clear || unit->deficit >= MAJORITY_FAULT) &&
            pace_confirms(pace, unit->deficit, unit->tests, ledger->unit_count))
            unit->health = HEALTH_SLOW;
}

/* Whether most of the unit's other paths have less than half the deficit of this one. */
static bool is_odd_for(const struct ledger *ledger, int index, const struct path *path,
                       double normal)
{
    const struct unit *unit = &ledger->units[index];
    int margin = 0;
    for (size_t i = 0; i < unit->tie_count; i++) {
        const struct path *other = &ledger->paths[unit->ties[i].path];
        if (other != path && is_telling(ledger, &unit->ties[i]))
            margin += normal - path_speed(other) < path->deficit / 2 ? 1 : -1;
    }
    return margin > 0;
}

/* Where each unit has one fast link and many ordinary ones, as bridged GPUs do, the ordinary ones
 * are no fault. So a path must also be odd for its ends; if it is very slow, for one of them, since
 * the other may have several bad paths. */
static bool stands_out(const struct ledger *ledger, const struct path *path, double normal)
{
    int ends =
        is_odd_for(ledger, path->a, path, normal) + is_odd_for(ledger, path->b, path, normal);
    return ends >= (path->deficit > MOST_DOUBT ? 1 : 2);
}

/* Among few timings, one bad path makes most of the noise and would hide behind it. */
static double noise_without(const struct pace *pace, double deficit)
{
    if (pace->freedom < 2 || pace->count < 2)
        return 0;
    double share = MIN_OF(deficit, CLIP_DEVIATIONS * pace->noise);
    double squares =
        pace->noise * pace->noise * pace->freedom - share * share * pace->count / (pace->count - 1);
    return sqrt(MAX_OF(squares, 0) / (pace->freedom - 1));
}

static void screen_path(const struct ledger *ledger, struct path *path, const struct pace *pace,
                        double deviations)
{
    path->deficit = pace->normal - path_speed(path);
    if (path->deficit <= LEAST_PATH_DOUBT)
        return;
    double doubt = path->sought ? deviations * noise_without(pace, path->deficit) : MOST_FAULT;
    if (path->deficit > MIN_OF(doubt, MOST_FAULT) && stands_out(ledger, path, pace->normal)) {
        path->health = HEALTH_DOUBTED;
        path->retried = true;
    }
}

/* The timing that drew attention was picked for being low, so only the later ones count. */
static void weigh_retests(const struct ledger *ledger, struct path *path, const struct pace *pace)
{
    int retests = path->timings - 1;
    if (retests > 0)
        path->deficit = pace->normal - (path->timing_sum - path->first_timing) / retests;
    if (path->deficit <= pace_doubt(pace) || !stands_out(ledger, path, pace->normal))
        path->health = HEALTH_CLEAR;
    else if (path->timings >= LEAST_TESTS &&
             pace_confirms(pace, path->deficit, retests, (int)ledger->path_count))
        path->health = HEALTH_SLOW;
    else
        path->health = HEALTH_DOUBTED;
}

static void review_paths(struct ledger *ledger, const struct pace *pace, bool thorough)
{
    double deviations = thorough ? THOROUGH_DEVIATIONS
                                 : normal_bound(IDLE_RETEST_RISK / (double)ledger->path_count);
    for (struct path *path = ledger->paths; path < ledger->paths + ledger->path_count; path++) {
        if (path->health == HEALTH_BROKEN)
            continue;
        if (!is_timed(ledger, path) || ledger->units[path->a].health != HEALTH_CLEAR ||
            ledger->units[path->b].health != HEALTH_CLEAR)
            path->health = HEALTH_CLEAR;
        else if (path->retried)
            weigh_retests(ledger, path, pace);
        else
            screen_path(ledger, path, pace, deviations);
    }
}

void pace_review(struct pace *pace, struct ledger *ledger, bool thorough)
{
    *pace = fit(ledger, pace);
    pace->restless = ledger->restless;
    if (pace->count > 0) {
        review_paths(ledger, pace, thorough);
        convict_units(ledger, pace);
    }
}
