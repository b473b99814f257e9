/* A pair runs at the speed of the slowest of its two units and its path, times noise. Speeds are
 * taken as logarithms, so that noise adds, and is the same for fast and slow. After each round:
 *
 *  1. Start from a high quantile of the paths' speeds as the normal one.
 *  2. Suspect the fewest units that explain the slow pairs: greedily, the worst first.
 *  3. Estimate the normal speed and the noise from what is left, with Huber's clipping, and go back
 *     to 2 until they settle.
 *  4. Suspect the paths that are slow although their ends are not.
 *  5. Confirm a suspect whose deficit is large enough to matter, is beyond chance by Student's t
 *     given how many candidates there are, and has outlived its processes.
 *
 * The constants are of three sorts. What matters (5% for a retest, 7% for a fault) is set just
 * above the percent or two by which healthy hosts differ. The clipping and the t test are the
 * textbook ones. The rest were tuned with tests/bench/localisation, to name a host that is 10% slow
 * at 2% noise within four rounds while accusing about one healthy cluster in a thousand at 10%
 * noise; the NOISY ones also on busy machines, whose noise lasts from round to round. Run that
 * benchmark after changing any of them. */
#include "daemon/analysis/speed_fit.h"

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
/* Cut where that is best, normal noise gives two classes 2.7 of their own deviations apart, and
 * uniform noise 3.5. Among few paths chance gives more, hence the second term, over
 * their number. */
static const double CLASS_DEVIATIONS = 4.5, CLASS_DEVIATIONS_IF_FEW = 40;
/* A suspect's mean lies below the threshold by this many of its errors in one run of ten. */
static const double DETECTION_ERRORS = 1.28;

enum {
    MAX_REFITS = 12,
    TIMINGS_TO_TRUST = 256, /* a fit that rests on so many is where the next one starts */
    LEAST_TESTS = 3,
    FREEDOM_IF_MILD = 12,
    NOISY_TESTS = 5,
    NOISY_TESTS_IF_MILD = 9,
    PARTNERS_WANTED = 3,
    PARTNERS_NEEDED = 2,
    SUSPECT_TESTS = 10,   /* that a suspect gets before it is let off */
    LEAST_CLASS_SIZE = 2, /* one path alone is a suspect, and no class */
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

double speed_fit_doubt(const struct speed_fit *fit)
{
    return clamp(DOUBT_DEVIATIONS * fit->noise, LEAST_DOUBT, MOST_DOUBT);
}

/* Much noise comes from a busy machine or fabric, and is neither normal nor independent from round
 * to round. So this outgrows the noise: a quarter slower at 10%, and half the speed at 25%. */
static double least_fault(const struct speed_fit *fit)
{
    return clamp(2 * fit->noise * (1 + 2 * fit->noise), LEAST_FAULT, MOST_FAULT);
}

/* A handful of timings can agree by luck, which matters most where the deficit is mild. */
static bool has_enough_timings(const struct speed_fit *fit, bool mild, int tests)
{
    if (fit->noisy && tests < (mild ? NOISY_TESTS_IF_MILD : NOISY_TESTS))
        return false;
    return fit->count >= LEAST_TESTS && fit->freedom >= (mild ? FREEDOM_IF_MILD : LEAST_TESTS);
}

bool speed_fit_confirms(const struct speed_fit *fit, double deficit, int tests, int candidates)
{
    if (deficit < least_fault(fit) || !has_enough_timings(fit, deficit < MOST_FAULT, tests))
        return false;
    double error = fit->noise * sqrt(1.0 / tests + 1.0 / fit->count);
    return deficit >= student_bound(RISK / pow(candidates, RISK_POWER), fit->freedom) * error;
}

/* The noise is an estimate, and is taken to be one of its own errors higher. Had a unit been slow,
 * its retests would have added to the timings, as they do here. */
double speed_fit_detectable(const struct speed_fit *fit, int candidates)
{
    const struct speed_fit likely = {.noise =
                                         fit->noise * (1 + 1 / sqrt(2 * MAX_OF(fit->freedom, 1)))};
    double error =
        likely.noise * sqrt(1.0 / SUSPECT_TESTS + 1.0 / MAX_OF(fit->count, SUSPECT_TESTS / 2));
    double chance =
        student_bound(RISK / pow(candidates, RISK_POWER), MAX_OF(fit->freedom, FREEDOM_IF_MILD));
    return MAX_OF(least_fault(&likely), chance * error) + DETECTION_ERRORS * error;
}

/* A path to a doubted partner would be slow whatever this unit is like. */
static bool is_informative(const struct pair_log *record, const struct partner *partner)
{
    return record->units[partner->unit].health == HEALTH_CLEAR &&
           path_is_timed(record, &record->paths[partner->path]);
}

/* Updates the unit's evidence, and says whether that is a deficit beyond `doubt` with nearly every
 * partner: a slow unit cannot be fast with anyone. */
static bool lags(const struct pair_log *record, struct unit *unit, double normal, double doubt)
{
    double sum = 0;
    unit->tests = unit->partners = 0;
    for (size_t i = 0; i < unit->met_count; i++) {
        if (!is_informative(record, &unit->met[i]))
            continue;
        sum += record->paths[unit->met[i].path].timing_sum;
        unit->tests += record->paths[unit->met[i].path].timings;
        unit->partners++;
    }
    unit->deficit = unit->tests ? normal - sum / unit->tests : 0;
    if (unit->deficit <= doubt)
        return false;
    int exceptions = 0;
    for (size_t i = 0; i < unit->met_count; i++)
        exceptions += is_informative(record, &unit->met[i]) &&
                      normal - path_speed(&record->paths[unit->met[i].path]) < unit->deficit / 4;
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
static void doubt_units(struct pair_log *record, const struct speed_fit *fit)
{
    struct unit *end = record->units + record->unit_count, **lagging = NULL;
    size_t count = 0;
    double doubt = speed_fit_doubt(fit);
    for (struct unit *unit = record->units; unit < end; unit++)
        if (unit->health != HEALTH_BROKEN)
            unit->health = HEALTH_CLEAR;
    for (struct unit *unit = record->units; unit < end; unit++)
        if (unit_active(unit) && lags(record, unit, fit->normal, doubt))
            *ARRAY_PUSH(lagging, count) = unit;
    if (count == 0)
        return;
    qsort(lagging, count, sizeof *lagging, by_weight_of_evidence);
    for (size_t i = 0; i < 2 * count; i++) {
        struct unit *unit = lagging[i % count];
        unit->health = lags(record, unit, fit->normal, doubt) ? HEALTH_SUSPECT : HEALTH_CLEAR;
    }
    free(lagging);
}

static int count_doubted(const struct pair_log *record)
{
    int count = 0;
    for (int i = 0; i < record->unit_count; i++)
        count += record->units[i].health == HEALTH_SUSPECT;
    return count;
}

static int count_doubted_paths(const struct pair_log *record)
{
    int count = 0;
    for (const struct path *path = record->paths; path < record->paths + record->path_count; path++)
        count += path->health != HEALTH_CLEAR && path_is_timed(record, path) &&
                 record->units[path->a].health == HEALTH_CLEAR &&
                 record->units[path->b].health == HEALTH_CLEAR;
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
static struct speed_fit refine(const struct pair_log *record, const struct speed_fit *fit)
{
    double limit = MAX_OF(CLIP_DEVIATIONS * fit->noise, LEAST_DOUBT);
    struct residuals normal = {0}, slow = {0};
    for (size_t i = 0; i < record->timing_count; i++) {
        const struct path *path = &record->paths[record->timings[i].path];
        const struct unit *a = &record->units[path->a], *b = &record->units[path->b];
        double excess = record->timings[i].speed - fit->normal;
        if (!path_is_timed(record, path) ||
            (a->health != HEALTH_CLEAR && b->health != HEALTH_CLEAR))
            continue;
        if (a->health != HEALTH_CLEAR || b->health != HEALTH_CLEAR)
            add_residual(&slow, excess + (a->health != HEALTH_CLEAR ? a : b)->deficit, limit);
        else if (path->health != HEALTH_CLEAR)
            add_residual(&slow, record->timings[i].speed - path_speed(path), limit);
        else
            add_residual(&normal, excess, limit);
    }
    if (normal.count == 0)
        return (struct speed_fit){fit->normal, fit->noise};

    double shift = normal.sum / normal.count;
    double squares = MAX_OF(normal.squares - shift * normal.sum, 0);
    int freedom =
        normal.count - 1 + slow.count - count_doubted(record) - count_doubted_paths(record);
    double variance = freedom > 0 ? (squares + slow.squares) / freedom : 0;
    if (normal.count > LEAST_TESTS)
        variance = MAX_OF(variance, LEAST_POOLED_SHARE * squares / (normal.count - 1));
    return (struct speed_fit){fit->normal + shift, sqrt(variance), normal.count, freedom};
}

static bool has_settled(const struct speed_fit *before, const struct speed_fit *after)
{
    double tolerance = 0.05 * after->noise;
    return fabs(after->normal - before->normal) <= tolerance &&
           fabs(after->noise - before->noise) <= tolerance;
}

static struct speed_fit fit_from(struct pair_log *record, struct speed_fit fit)
{
    for (int i = 0; i < MAX_REFITS; i++) {
        struct speed_fit before = fit;
        doubt_units(record, &fit);
        fit = refine(record, &fit);
        if (has_settled(&before, &fit))
            break;
    }
    doubt_units(record, &fit);
    return fit;
}

static struct samples path_speeds(const struct pair_log *record)
{
    struct samples speeds = {0};
    for (size_t i = 0; i < record->path_count; i++)
        if (path_is_timed(record, &record->paths[i]))
            samples_add(&speeds, path_speed(&record->paths[i]));
    return speeds;
}

struct speed_fit speed_fit_measure(const struct pair_log *record)
{
    struct samples speeds = {0};
    for (size_t i = 0; i < record->timing_count; i++)
        samples_add(&speeds, record->timings[i].speed);
    struct speed_fit fit = {0};
    if (speeds.count > 0)
        fit = (struct speed_fit){samples_median(&speeds), samples_deviation(&speeds),
                                 (int)speeds.count, (int)speeds.count - 1};
    samples_free(&speeds);
    return fit;
}

/* If most units are slow, the usual start takes them for normal, and only the very best pair shows
 * what the cluster can do. */
static struct speed_fit refit(struct pair_log *record, const struct speed_fit *last)
{
    struct samples speeds = path_speeds(record);
    double count = (double)speeds.count, best = -INFINITY;
    for (size_t i = 0; i < speeds.count; i++)
        best = MAX_OF(best, speeds.at[i]);
    /* A fresh fit starts from no noise at all: too high a guess would hide the slow units in it. */
    struct speed_fit start = *last;
    if (last->count < TIMINGS_TO_TRUST)
        start = (struct speed_fit){samples_quantile(&speeds, START_QUANTILE)};
    samples_free(&speeds);
    if (count == 0)
        return (struct speed_fit){0};

    struct speed_fit usual = fit_from(record, start);
    if (best - usual.normal < MAJORITY_FAULT)
        return usual;
    struct speed_fit top = fit_from(record, (struct speed_fit){best});
    double luck = (1 + sqrt(2 * log(count))) * top.noise;
    if (top.count > 0 && top.normal - usual.normal > MAX_OF(MAJORITY_FAULT, luck))
        return top;
    doubt_units(record, &usual);
    return usual;
}

/* Were the units themselves slow, they would be slow with each other too. */
static bool is_fast_with_a_suspect(const struct pair_log *record, const struct unit *unit,
                                   double normal)
{
    for (const struct partner *partner = unit->met; partner < unit->met + unit->met_count;
         partner++) {
        const struct path *path = &record->paths[partner->path];
        if (record->units[partner->unit].health != HEALTH_CLEAR && path_is_timed(record, path) &&
            normal - path_speed(path) < unit->deficit / 4)
            return true;
    }
    return false;
}

static bool is_slow_in_fresh_processes(const struct unit *unit, double normal)
{
    return unit->fresh_tests > 0 &&
           normal - unit->fresh_sum / unit->fresh_tests >= unit->deficit / 4;
}

static void confirm_units(struct pair_log *record, const struct speed_fit *fit)
{
    int doubted = count_doubted(record), clear = 0;
    for (int i = 0; i < record->unit_count; i++)
        clear += record->units[i].health == HEALTH_CLEAR && record->units[i].tests > 0 &&
                 !record->units[i].withdrawn;
    int partners = MAX_OF(MIN_OF(clear, PARTNERS_WANTED), PARTNERS_NEEDED);
    for (struct unit *unit = record->units; unit < record->units + record->unit_count; unit++) {
        bool slow = unit->health == HEALTH_SUSPECT && unit->tests >= LEAST_TESTS &&
                    unit->partners >= partners &&
                    (doubted <= clear || unit->deficit >= MAJORITY_FAULT) &&
                    speed_fit_confirms(fit, unit->deficit, unit->tests, record->unit_count);
        unit->in_slow_group = slow && is_fast_with_a_suspect(record, unit, fit->normal);
        if (slow && !unit->in_slow_group && is_slow_in_fresh_processes(unit, fit->normal))
            unit->health = HEALTH_SLOW;
    }
}

/* Whether most of the unit's other paths have less than half the deficit of this one. */
static bool is_odd_for(const struct pair_log *record, int index, const struct path *path,
                       double normal)
{
    const struct unit *unit = &record->units[index];
    int margin = 0;
    for (size_t i = 0; i < unit->met_count; i++) {
        const struct path *other = &record->paths[unit->met[i].path];
        if (other != path && is_informative(record, &unit->met[i]))
            margin += normal - path_speed(other) < path->deficit / 2 ? 1 : -1;
    }
    return margin > 0;
}

/* Where each unit has one fast link and many ordinary ones, as bridged GPUs do, the ordinary ones
 * are no fault. So a path must also be odd for its ends; if it is very slow, for one of them, since
 * the other may have several bad paths. */
static bool stands_out(const struct pair_log *record, const struct path *path, double normal)
{
    int ends =
        is_odd_for(record, path->a, path, normal) + is_odd_for(record, path->b, path, normal);
    return ends >= (path->deficit > MOST_DOUBT ? 1 : 2);
}

/* Among few timings, one bad path makes most of the noise and would hide behind it. */
static double noise_without(const struct speed_fit *fit, double deficit)
{
    if (fit->freedom < 2 || fit->count < 2)
        return 0;
    double share = MIN_OF(deficit, CLIP_DEVIATIONS * fit->noise);
    double squares =
        fit->noise * fit->noise * fit->freedom - share * share * fit->count / (fit->count - 1);
    return sqrt(MAX_OF(squares, 0) / (fit->freedom - 1));
}

static void screen_path(const struct pair_log *record, struct path *path,
                        const struct speed_fit *fit, double deviations)
{
    path->deficit = fit->normal - path_speed(path);
    if (path->deficit <= LEAST_PATH_DOUBT)
        return;
    double doubt = path->sought ? deviations * noise_without(fit, path->deficit) : MOST_FAULT;
    if (path->deficit > MIN_OF(doubt, MOST_FAULT) && stands_out(record, path, fit->normal)) {
        path->health = HEALTH_SUSPECT;
        path->retried = true;
    }
}

/* The timing that drew attention was picked for being low, so only the later ones count. */
static void weigh_retests(const struct pair_log *record, struct path *path,
                          const struct speed_fit *fit)
{
    int retests = path->timings - 1;
    if (retests > 0)
        path->deficit = fit->normal - (path->timing_sum - path->first_timing) / retests;
    if (path->deficit <= speed_fit_doubt(fit) || !stands_out(record, path, fit->normal))
        path->health = HEALTH_CLEAR;
    else if (path->timings >= LEAST_TESTS &&
             speed_fit_confirms(fit, path->deficit, retests, (int)record->path_count))
        path->health = HEALTH_SLOW;
    else
        path->health = HEALTH_SUSPECT;
}

static void review_paths(struct pair_log *record, const struct speed_fit *fit, bool thorough)
{
    double deviations = thorough ? THOROUGH_DEVIATIONS
                                 : normal_bound(IDLE_RETEST_RISK / (double)record->path_count);
    for (struct path *path = record->paths; path < record->paths + record->path_count; path++) {
        if (path->health == HEALTH_BROKEN)
            continue;
        if (!path_is_timed(record, path) || record->units[path->a].health != HEALTH_CLEAR ||
            record->units[path->b].health != HEALTH_CLEAR)
            path->health = HEALTH_CLEAR;
        else if (path->retried)
            weigh_retests(record, path, fit);
        else
            screen_path(record, path, fit, deviations);
    }
}

void speed_fit_review(struct speed_fit *fit, struct pair_log *record, bool thorough)
{
    *fit = refit(record, fit);
    fit->noisy = record->noisy;
    if (fit->count > 0) {
        review_paths(record, fit, thorough);
        confirm_units(record, fit);
    }
}

static int by_speed(const void *left, const void *right)
{
    double a = path_speed(*(const struct path *const *)left),
           b = path_speed(*(const struct path *const *)right);
    return (a > b) - (a < b);
}

/* Of all the places at which to cut the sorted paths in two, takes the one that leaves the least
 * spread within the classes, and returns that spread. */
static double cut_in_two(const struct path *const *paths, size_t count, struct speed_split *split)
{
    double sum = 0, squares = 0, below = 0, least = INFINITY;
    for (size_t i = 0; i < count; i++) {
        sum += path_speed(paths[i]);
        squares += path_speed(paths[i]) * path_speed(paths[i]);
    }
    for (size_t slow = 1; slow + LEAST_CLASS_SIZE <= count; slow++) {
        below += path_speed(paths[slow - 1]);
        size_t fast = count - slow;
        double low = below / (double)slow, high = (sum - below) / (double)fast;
        double within = squares - low * below - high * (sum - below);
        if (slow < LEAST_CLASS_SIZE || within >= least)
            continue;
        least = within;
        *split = (struct speed_split){{slow, low, paths[slow / 2]},
                                      {fast, high, paths[slow + fast / 2]}};
    }
    return sqrt(MAX_OF(least, 0) / (double)(count - 2));
}

bool speed_fit_find_split(const struct pair_log *record, struct speed_split *split)
{
    const struct path **paths = NULL;
    size_t count = 0;
    for (const struct path *path = record->paths; path < record->paths + record->path_count; path++)
        if (path_is_timed(record, path) && path->health != HEALTH_SLOW &&
            record->units[path->a].health != HEALTH_SLOW &&
            record->units[path->b].health != HEALTH_SLOW)
            *ARRAY_PUSH(paths, count) = path;
    bool found = false;
    *split = (struct speed_split){0};
    if (count >= (size_t)2 * LEAST_CLASS_SIZE) {
        qsort((void *)paths, count, sizeof *paths, by_speed);
        double spread = cut_in_two(paths, count, split),
               gap = split->fast.speed - split->slow.speed;
        found = gap >= LEAST_FAULT &&
                gap >= spread * (CLASS_DEVIATIONS + CLASS_DEVIATIONS_IF_FEW / (double)(count - 3));
    }
    free((void *)paths);
    return found;
}
