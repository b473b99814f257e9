/* A path is slow if it had a stray, and stays slow with new communicators under a light load, at
 * least once where the other pairs of its round cannot have been the reason. Where strays are
 * common they have one cause, so only outliers and a sample of the rest are retested. */
#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/speed_fit.h"
#include "proto/util/stats.h"

/* A path is an outlier if no more than this share of timings are near it. */
static const double RARE_STRAYS = 0.003;
/* A path gets one timing in which to draw attention, where a unit gets several. */
static const double LEAST_PATH_DOUBT = 0.04;
/* Paths that were tested in passing are many, and are held to less. */
static const double LEAST_QUICK_PATH_DOUBT = 0.12;
/* The chance of retesting some path for nothing, unless the review is thorough. */
static const double IDLE_RETEST_RISK = 0.001, THOROUGH_DEVIATIONS = 2;
/* Timings that differ by this much are held back by collisions, and not by a bad path. */
static const double COLLISION_SPREAD = 0.2;

enum {
    SAMPLED_PATHS = 3
};

/* The timing that drew attention was picked for being low, so only the later ones count. */
struct path_speed {
    double first, least, sum;
    double worst_retest;
    int timings;
    bool crosses;
};

static void add_path_timing(struct pair_log *record, const struct timing *timing,
                            struct path_speed *speed)
{
    if (speed->timings++ == 0) {
        *speed = (struct path_speed){timing->deficit, timing->deficit, .timings = 1};
    } else if (timing->doubted) {
        record->paths[timing->path].retests++;
        speed->sum += timing->deficit;
        speed->worst_retest = MAX_OF(speed->worst_retest, timing->deficit);
    }
    speed->least = MIN_OF(speed->least, timing->deficit);
    speed->crosses = timing->link == LINK_UPLINKS;
}

static bool crosses_known_uplinks(const struct pair_log *record, const struct timing *timing)
{
    const struct path *path = &record->paths[timing->path];
    return timing->link == LINK_UPLINKS && record->units[path->a].leaf != NO_PART &&
           record->units[path->b].leaf != NO_PART;
}

/* Where many pairs are slow under load, a path stands out only if it is far behind all but a few.
 * Each counts once, or one that was timed often would hide among its own timings. */
static double outlier_deficit(const struct pair_log *record)
{
    struct samples deficits = {0};
    bool *counted = xcalloc(record->path_count, sizeof *counted);
    PAIR_LOG_FOREACH_TIMING(timing, record) {
        if (counted[timing->path] || timing->doubted || timing->explained ||
            (record->wired && !crosses_known_uplinks(record, timing)))
            continue;
        counted[timing->path] = true;
        samples_add(&deficits, timing->deficit);
    }
    free(counted);
    double few = fmax(RARE_STRAYS, FEW_STRAYS / fmax((double)deficits.count - 1, FEW_STRAYS));
    double deficit = fmax(samples_quantile(&deficits, 1 - few), 0) + GROSS_SLOWDOWN;
    samples_free(&deficits);
    return deficit;
}

static bool is_slow_by_itself(const struct pair_log *record, const struct path *path)
{
    PAIR_LOG_FOREACH_TIMING(timing, record)
        if (&record->paths[timing->path] == path && timing->doubted && !timing->explained &&
            speed_sharing_ruled_out(record, timing, path->deficit))
            return true;
    return false;
}

static void judge_path(const struct speed_fit *fit, const struct pair_log *record,
                       struct path *path, const struct path_speed *speed, double screen)
{
    path->deficit = path->retests ? speed->sum / path->retests : speed->least;
    const struct speed_level level = speed_fit_level_of(fit, &record->units[path->a]);
    if (speed->first <= screen || speed->least < path->deficit / 4 ||
        (path->retests > 0 && path->deficit <= speed_doubt(&level)))
        return;
    bool colliding = pair_log_has_several_nics(record) && (!record->wired || speed->crosses) &&
                     speed->least < MOST_BY_COLLISION;
    if (colliding && speed->worst_retest - speed->least > COLLISION_SPREAD)
        return;
    bool proved = path->retests + 1 >= (colliding ? TESTS_IF_COLLIDING : LEAST_TESTS) &&
                  speed_confirms(&level, path->deficit, path->retests, (int)record->path_count);
    path->health = proved ? HEALTH_SLOW : HEALTH_SUSPECT;
}

/* Where a light load helps the others, the slowest of a few paths is worth a retest of its own. */
static const struct path *find_slowest(const struct speed_fit *fit, const struct pair_log *record,
                                       const struct path_speed *speeds)
{
    if (fit->relief != RELIEF_SEEN || record->wired || record->unit_count > SMALL_LOG)
        return NULL;
    size_t slowest = 0;
    for (size_t i = 1; i < record->path_count; i++)
        slowest = speeds[i].first > speeds[slowest].first ? i : slowest;
    return speeds[slowest].least > HALF_SPEED ? &record->paths[slowest] : NULL;
}

static bool is_doubted(const struct path *path)
{
    return path->health == HEALTH_SUSPECT || path->health == HEALTH_SLOW;
}

/* Common strays have one cause, and a few of the slowest tell whether that is the load. */
static void sample_paths(struct speed_fit *fit, struct pair_log *record)
{
    struct path *end = record->paths + record->path_count;
    struct samples strays = {0};
    int retested = 0, still_slow = 0;
    for (const struct path *path = record->paths; path < end; path++) {
        retested += path->sampled && path->retests > 0;
        still_slow += path->sampled && path->retests > 0 && is_doubted(path);
        if (path->sampled && is_doubted(path))
            samples_add(&strays, path->deficit);
    }
    fit->strays_persist = 2 * still_slow > retested && fit->relief != RELIEF_SEEN;
    double typical = samples_median(&strays);
    samples_free(&strays);
    for (struct path *path = record->paths; path < end; path++) {
        if (!path->sampled || !is_doubted(path))
            continue;
        /* One that stays slow where the others recover does not stand for them. */
        if (path->retests > 0 && path->deficit > HALF_SPEED && !fit->strays_persist &&
            record->unit_count <= SMALL_LOG) {
            path->sampled = false;
            continue;
        }
        bool wanted = path->retests > 0 ? fit->strays_persist && path->deficit > HALF_SPEED
                                        : path->deficit >= typical && ++retested <= SAMPLED_PATHS;
        path->health = wanted ? path->health : HEALTH_CLEAR;
    }
}

static void await_tests_alone(struct pair_log *record)
{
    for (struct path *path = record->paths; path < record->paths + record->path_count; path++) {
        path->awaits_alone =
            is_doubted(path) && !path->sampled &&
            (path->health == HEALTH_SLOW || path->timings >= LEAST_TESTS_TO_WARN) &&
            !is_slow_by_itself(record, path);
        path->health = path->awaits_alone ? HEALTH_SUSPECT : path->health;
    }
}

void speed_paths_review(struct speed_fit *fit, struct pair_log *record, bool thorough)
{
    struct path_speed *speeds = xcalloc(record->path_count, sizeof *speeds);
    for (struct path *path = record->paths; path < record->paths + record->path_count; path++) {
        path->retests = 0;
        path->sampled = false;
        path->health = path->health == HEALTH_BROKEN ? HEALTH_BROKEN : HEALTH_CLEAR;
    }
    for (const struct timing *timing = record->timings;
         timing < record->timings + record->timing_count; timing++)
        if (!timing->explained && speed_fit_class(fit, record, timing))
            add_path_timing(record, timing, &speeds[timing->path]);

    double deviations = thorough
                            ? THOROUGH_DEVIATIONS
                            : speed_normal_bound(IDLE_RETEST_RISK / (double)record->path_count);
    double screen = MIN_OF(
        MAX_OF(deviations * fit->level.noise, thorough ? LEAST_PATH_DOUBT : LEAST_QUICK_PATH_DOUBT),
        HALF_SPEED);
    double outlier = outlier_deficit(record);
    const struct path *slowest = find_slowest(fit, record, speeds);
    bool crowded =
        fit->many_strays || (fit->uneven && record->unit_count > SMALL_LOG) ||
        (record->wired && (fit->loaded_deficit > LEAST_PATH_DOUBT || fit->strays > FEW_STRAYS));
    for (size_t i = 0; i < record->path_count; i++) {
        struct path *path = &record->paths[i];
        if (speeds[i].timings == 0 || record->units[path->a].health != HEALTH_CLEAR ||
            record->units[path->b].health != HEALTH_CLEAR)
            continue;
        double bar = path == slowest ? HALF_SPEED : outlier;
        path->sampled = crowded && !record->wired && speeds[i].first < bar;
        /* An outlier must stay one: a pair's own flows may collide, and cost it less. */
        bool in_crowd = crowded && (record->wired ? speeds[i].crosses : !path->sampled);
        if (!in_crowd || speeds[i].least > speeds[i].first / 2)
            judge_path(fit, record, path, &speeds[i], in_crowd ? bar : screen);
    }
    free(speeds);
    sample_paths(fit, record);
    await_tests_alone(record);
}
