/* A pair runs at the normal speed of its class, times noise, unless something holds it back: one of
 * its units, its path, or other pairs on the same links. Nothing makes it faster. So one timing at
 * full speed is proof that both units are sound, whatever their other timings show. After each
 * round:
 *
 *  1. Start each class from a high quantile of its timings.
 *  2. Suspect the units without a proof, if they are slow with partners that have one, or have had
 *     no such partner yet.
 *  3. Estimate the normal speeds and the noise from the other timings, leaving out those far below,
 *     and go back to 2 until they settle.
 *  4. If some timing is far above, most pairs were held back: start again from that one.
 *
 * Timings that other pairs may have slowed give proofs, and count against nobody. Run
 * tests/bench/localisation and tests/bench/fabric after changing a constant. */
#include "daemon/analysis/speed_fit.h"

#include <math.h>
#include <stdlib.h>

#include "proto/util/stats.h"

/* Bad units spoil up to twice their share of pairs, so the fit starts well above the median. */
static const double START_QUANTILE = 0.85;
static const double WINDOW_DEVIATIONS = 3, LEAST_WINDOW = 0.05;
/* It takes this much to say that the few fast pairs are the normal ones. */
static const double LEAST_GAP_TO_TOP = 0.35, LEAST_UNEVEN_GAP = 0.15;
/* A throttled link is steadier than a free one, and may flatter the variance only this much. */
static const double LEAST_POOLED_SHARE = 0.6;
/* More noise than this is more likely the work of other pairs than of the clock. */
static const double MOST_PLAIN_NOISE = 0.15;
/* A light load is a relief if it leaves at most this share of the mean deficit. */
static const double RELIEVED_SHARE = 0.6, NEARLY_ALL = 0.85;
/* The share of units under test up to which a load is light, and quiet. */
static const double LIGHT_SHARE = 0.4, QUIET_SHARE = 0.05;

enum {
    MAX_REFITS = 12,
    FAR_SLOWER = 6, /* times the deficit */
    /* A suspect's and a control, unless they are known to get in each other's way. */
    LEAST_LIGHT_PAIRS = 2,
    TIMINGS_AT_CEILING = 5,
    LIGHT_TIMINGS_TO_TELL = 10,
};

void speed_fit_free(struct speed_fit *fit)
{
    free(fit->classes);
    *fit = (struct speed_fit){0};
}

static struct speed_class *class_of(const struct speed_fit *fit, const struct unit *unit,
                                    enum link_kind link)
{
    return &fit->classes[(size_t)unit->likeness * LINK_KIND_COUNT + link];
}

struct speed_class *speed_fit_class(const struct speed_fit *fit, const struct pair_log *record,
                                    const struct timing *timing)
{
    const struct path *path = &record->paths[timing->path];
    const struct unit *a = &record->units[path->a], *b = &record->units[path->b];
    if (a->likeness != b->likeness || a->excused || b->excused || !path_is_timed(record, path) ||
        (timing->link == LINK_UPLINKS && record->inside_only))
        return NULL;
    return class_of(fit, a, timing->link);
}

const struct speed_class *speed_fit_inside(const struct speed_fit *fit, const struct unit *unit)
{
    return class_of(fit, unit, LINK_INSIDE);
}

struct speed_level speed_fit_level_of(const struct speed_fit *fit, const struct unit *unit)
{
    struct speed_level level = fit->level;
    level.count = 0;
    for (enum link_kind link = 0; link < LINK_KIND_COUNT; link++) {
        const struct speed_class *class = class_of(fit, unit, link);
        if (class->count > level.count) {
            level.normal = class->normal;
            level.count = class->count;
        }
    }
    return level;
}

int speed_fit_light_load(const struct speed_fit *fit, const struct pair_log *record)
{
    return MAX_OF((int)(LIGHT_SHARE * record->unit_count / 2), fit->uneven ? 1 : LEAST_LIGHT_PAIRS);
}

int speed_fit_quiet_load(const struct pair_log *record)
{
    return MAX_OF((int)(QUIET_SHARE * record->unit_count / 2), LEAST_LIGHT_PAIRS);
}

bool speed_fit_is_light(const struct speed_fit *fit, const struct pair_log *record,
                        const struct timing *timing)
{
    if (record->alone_after)
        return pair_log_ran_alone(record, timing);
    return timing->sharers <= (record->wired ? 1 : speed_fit_light_load(fit, record));
}

bool speed_fit_counts(const struct speed_fit *fit, const struct pair_log *record,
                      const struct timing *timing)
{
    return !timing->explained &&
           (speed_fit_is_light(fit, record, timing) || (!record->wired && !fit->uneven));
}

/* Few timings may agree by luck, and would then shut the rest out permanently. */
double speed_fit_window(const struct speed_fit *fit)
{
    double widening = 1 + 3.0 / MAX_OF(fit->level.freedom, 1);
    return MAX_OF(MIN_OF(WINDOW_DEVIATIONS * widening * fit->level.noise, HALF_SPEED),
                  LEAST_WINDOW);
}

/* Uplinks that are slow for everyone would hide a slow unit, so a timing across them proves only as
 * much as it would inside a leaf. */
static double proving_deficit(const struct speed_fit *fit, const struct unit *unit,
                              const struct timing *timing)
{
    const struct speed_class *inside = speed_fit_inside(fit, unit);
    return timing->link == LINK_UPLINKS && inside->timings > 0 ? inside->normal - timing->speed
                                                               : timing->deficit;
}

/* What a unit's timings on each side of its uplinks say. */
struct unit_bests {
    double inside; /* the least deficit */
    double across; /* the same, of timings that are normal for uplinks */
    double worst;  /* of those that count */
};

static void find_proofs(const struct speed_fit *fit, struct pair_log *record)
{
    double doubt = speed_doubt(&fit->level);
    struct unit_bests *bests = xcalloc((size_t)record->unit_count, sizeof *bests);
    for (int i = 0; i < record->unit_count; i++) {
        struct unit_speed *speed = &record->units[i].speed;
        *speed = (struct unit_speed){.best = INFINITY, .past_cut = speed->past_cut};
        bests[i] = (struct unit_bests){INFINITY, INFINITY};
    }
    for (size_t i = 0; i < record->timing_count; i++) {
        struct timing *timing = &record->timings[i];
        const struct speed_class *class = speed_fit_class(fit, record, timing);
        const int ends[] = {record->paths[timing->path].a, record->paths[timing->path].b};
        timing->deficit = class ? class->normal - timing->speed : 0;
        for (size_t end = 0; class && end < COUNT_OF(ends); end++) {
            struct unit *unit = &record->units[ends[end]];
            struct unit_bests *own = &bests[ends[end]];
            double deficit = proving_deficit(fit, unit, timing);
            unit->speed.best = MIN_OF(unit->speed.best, deficit);
            unit->speed.proofs += deficit < doubt / 2;
            if (speed_fit_counts(fit, record, timing))
                own->worst = MAX_OF(own->worst, deficit);
            if (timing->link != LINK_UPLINKS)
                own->inside = MIN_OF(own->inside, deficit);
            else if (!fit->fast_uplinks && timing->deficit < doubt &&
                     speed_fit_counts(fit, record, timing))
                own->across = MIN_OF(own->across, deficit);
        }
    }
    /* It does as well as uplinks allow, and better than inside its leaf, if it has partners there.
     */
    for (int i = 0; i < record->unit_count; i++) {
        struct unit_speed *speed = &record->units[i].speed;
        speed->proofs += bests[i].across + fmax(doubt, LEAST_GAP_TO_TOP) < bests[i].inside;
        /* Beside a timing that is far slower, one that is nearly normal shows as much. */
        speed->proofs += speed->proofs == 0 && speed->best < 2 * doubt &&
                         speed->best < bests[i].worst / FAR_SLOWER;
    }
    free(bests);
}

/* Where no two sound units have crossed, what is normal for uplinks is the suspects' doing. */
static double deficit_against(const struct speed_fit *fit, const struct pair_log *record,
                              const struct unit *unit, const struct timing *timing)
{
    return speed_fit_class(fit, record, timing)->count > 0 ? timing->deficit
                                                           : proving_deficit(fit, unit, timing);
}

static void add_evidence(const struct speed_fit *fit, const struct pair_log *record,
                         const struct timing *timing, struct unit *unit, int end)
{
    const struct path *path = &record->paths[timing->path];
    struct unit_speed *speed = &unit->speed;
    bool fresh = timing->fresh[end];
    double deficit = deficit_against(fit, record, unit, timing);
    speed->sum += deficit;
    speed->timings++;
    speed->fresh_timings += fresh;
    if (record->units[end ? path->a : path->b].speed.proofs == 0)
        return;
    bool inside = timing->link != LINK_UPLINKS;
    /* Its leaf's uplinks may be slow too, so what it does inside the leaf has the last word. */
    if (inside && speed->inside_tests == 0)
        speed->deficit = 0;
    speed->tests++;
    speed->inside_tests += inside;
    if (inside || speed->inside_tests == 0)
        speed->deficit +=
            (deficit - speed->deficit) / (inside ? speed->inside_tests : speed->tests);
    speed->light_tests += speed_fit_is_light(fit, record, timing);
    speed->quiet_tests += timing->sharers <= speed_fit_quiet_load(record);
    speed->fresh_tests += fresh;
}

static bool looks_slow(const struct unit_speed *speed, double doubt)
{
    if (speed->proofs > 0 || isinf(speed->best))
        return false;
    if (speed->tests == 0)
        return speed->best > doubt;
    return speed->deficit > doubt && speed->best > MIN_OF(doubt, speed->deficit / 3);
}

static void find_suspects(const struct speed_fit *fit, struct pair_log *record)
{
    find_proofs(fit, record);
    for (size_t i = 0; i < record->path_count; i++)
        record->paths[i].counts = false;
    for (size_t i = 0; i < record->timing_count; i++) {
        const struct timing *timing = &record->timings[i];
        struct path *path = &record->paths[timing->path];
        bool idle = record->wired && timing->explained && timing->pattern == PATTERN_RETEST;
        record->units[path->a].speed.idle_retests += idle;
        record->units[path->b].speed.idle_retests += idle;
        if (!speed_fit_class(fit, record, timing) || !speed_fit_counts(fit, record, timing))
            continue;
        path->counts = true;
        add_evidence(fit, record, timing, &record->units[path->a], 0);
        add_evidence(fit, record, timing, &record->units[path->b], 1);
    }
    double doubt = speed_doubt(&fit->level);
    for (struct unit *unit = record->units; unit < record->units + record->unit_count; unit++)
        if (unit->health != HEALTH_BROKEN)
            unit->health = looks_slow(&unit->speed, doubt) ? HEALTH_SUSPECT : HEALTH_CLEAR;
}

struct residuals {
    double sum, squares;
    int count;
};

static void add_residual(struct residuals *residuals, double value, double limit)
{
    value = MAX_OF(MIN_OF(value, limit), -limit);
    residuals->sum += value;
    residuals->squares += value * value;
    residuals->count++;
}

/* Whether slow timings of sound units may be at every speed below the line rate. A large fabric is
 * never tested one pair at a time, so there they are to be expected. */
static bool has_strays_throughout(const struct speed_fit *fit, const struct pair_log *record)
{
    return fit->uneven && (record->unit_count > SMALL_LOG || fit->many_strays);
}

/* Timings a little outside the window still widen it, unless that would never end. */
static bool is_noise(const struct speed_fit *fit, const struct pair_log *record,
                     const struct speed_class *class, const struct timing *timing)
{
    bool counts = speed_fit_counts(fit, record, timing);
    if (!has_strays_throughout(fit, record))
        return counts && fabs(timing->deficit) <= MIN_OF(2 * speed_fit_window(fit), HALF_SPEED);
    return timing->deficit <= speed_fit_window(fit) &&
           (class->sharp ? class->best - timing->speed < LEAST_UNEVEN_GAP : counts);
}

/* As of the last review. */
static bool is_slow_again(const struct path *path)
{
    return path->retests > 0 && (path->health == HEALTH_SUSPECT || path->health == HEALTH_SLOW);
}

/* How suspects scatter around their own speeds says as much about the noise as the rest do, unless
 * the fabric is why. */
static struct residuals collect_residuals(const struct speed_fit *fit,
                                          const struct pair_log *record, struct residuals *classes)
{
    struct residuals slow = {0};
    bool pooling = !has_strays_throughout(fit, record);
    double window = speed_fit_window(fit);
    for (size_t i = 0; i < record->timing_count; i++) {
        const struct timing *timing = &record->timings[i];
        const struct speed_class *class = speed_fit_class(fit, record, timing);
        const struct path *path = &record->paths[timing->path];
        if (!class || (timing->doubted && !is_slow_again(path)))
            continue;
        const struct unit *a = &record->units[path->a], *b = &record->units[path->b];
        const struct unit *suspect = a->health != HEALTH_CLEAR ? a : b;
        if (suspect->health == HEALTH_CLEAR && !is_slow_again(path)) {
            if (is_noise(fit, record, class, timing))
                add_residual(&classes[class - fit->classes], timing->deficit, window);
        } else if (pooling && speed_fit_counts(fit, record, timing) &&
                   a->speed.proofs + b->speed.proofs > 0) {
            add_residual(&slow,
                         suspect->health == HEALTH_CLEAR
                             ? path_speed(path) - timing->speed
                             : deficit_against(fit, record, suspect, timing) -
                                   suspect->speed.deficit,
                         window);
        }
    }
    if (!pooling)
        return slow;
    for (int i = 0; i < record->unit_count; i++)
        slow.count -= record->units[i].health == HEALTH_SUSPECT && record->units[i].speed.tests > 0;
    for (const struct path *path = record->paths; path < record->paths + record->path_count; path++)
        slow.count -= slow.count > 0 && is_slow_again(path);
    return slow;
}

/* One step of the estimate, under the present doubts. Returns the most that anything moved. */
static double refine(struct speed_fit *fit, const struct pair_log *record)
{
    struct residuals *classes = xcalloc(fit->class_count, sizeof *classes);
    struct residuals slow = collect_residuals(fit, record, classes), normal = {0};
    struct speed_level level = {.noisy = record->noisy};
    double moved = 0;
    for (size_t i = 0; i < fit->class_count; i++) {
        fit->classes[i].count = classes[i].count;
        double shift = classes[i].sum / MAX_OF(classes[i].count, 1);
        double before = fit->classes[i].normal;
        fit->classes[i].normal -= shift;
        /* A few lucky timings must not make uplinks faster than the leaves below them. */
        const struct speed_class *inside = &fit->classes[i - i % LINK_KIND_COUNT + LINK_INSIDE];
        if (i % LINK_KIND_COUNT == LINK_UPLINKS && inside->count > 0)
            fit->classes[i].normal = MIN_OF(fit->classes[i].normal, inside->normal);
        moved = MAX_OF(moved, fabs(fit->classes[i].normal - before));
        normal.squares += MAX_OF(classes[i].squares - shift * classes[i].sum, 0);
        normal.count += MAX_OF(classes[i].count - 1, 0);
        if (classes[i].count > level.count) {
            level.normal = fit->classes[i].normal;
            level.count = classes[i].count;
        }
    }
    free(classes);
    level.freedom = normal.count + slow.count;
    double variance = level.freedom > 0 ? (normal.squares + slow.squares) / level.freedom : 0;
    if (normal.count >= LEAST_TESTS)
        variance = MAX_OF(variance, LEAST_POOLED_SHARE * normal.squares / normal.count);
    level.noise = sqrt(variance);
    moved = MAX_OF(moved, fabs(level.noise - fit->level.noise));
    fit->level = level;
    return moved;
}

/* From no noise at all: too high a guess would hide the slow units in it. */
static void settle(struct speed_fit *fit, struct pair_log *record)
{
    fit->level = (struct speed_level){0};
    for (int i = 0; i < MAX_REFITS; i++) {
        find_suspects(fit, record);
        if (refine(fit, record) <= 0.05 * fit->level.noise)
            break;
    }
    find_suspects(fit, record);
}

/* Timings at a line rate lie close together. Where the best few do not, they were lucky. */
static struct speed_class start_class(struct samples *all, struct samples *counted)
{
    double best = samples_quantile(all, 1);
    size_t few = MIN_OF(all->count, MAX_OF(TIMINGS_AT_CEILING, all->count / 1000));
    double spread = best - all->at[all->count - few];
    return (struct speed_class){
        .normal =
            fmax(samples_quantile(all, START_QUANTILE), samples_quantile(counted, START_QUANTILE)),
        .best = best,
        .ceiling = best - 2 * spread,
        .sharp = few >= TIMINGS_AT_CEILING && spread < LEAST_WINDOW,
        .timings = (int)all->count,
    };
}

static void start_classes(struct speed_fit *fit, const struct pair_log *record)
{
    int likenesses = 0;
    for (int i = 0; i < record->unit_count; i++)
        likenesses = MAX_OF(likenesses, record->units[i].likeness + 1);
    free(fit->classes);
    fit->class_count = (size_t)likenesses * LINK_KIND_COUNT;
    fit->classes = xcalloc(fit->class_count, sizeof *fit->classes);

    struct samples *all = xcalloc(2 * fit->class_count, sizeof *all),
                   *counted = all + fit->class_count;
    for (size_t i = 0; i < record->timing_count; i++) {
        const struct timing *timing = &record->timings[i];
        const struct speed_class *class = speed_fit_class(fit, record, timing);
        /* With a topology, the normal speeds are those of rounds in which everyone sends. */
        if (!class || (record->wired && timing->pattern == PATTERN_SUSPECT_ALONE))
            continue;
        samples_add(&all[class - fit->classes], timing->speed);
        if ((fit->uneven || record->wired) && speed_fit_counts(fit, record, timing))
            samples_add(&counted[class - fit->classes], timing->speed);
    }
    for (size_t i = 0; i < fit->class_count; i++) {
        if (all[i].count > 0)
            fit->classes[i] = start_class(&all[i], &counted[i]);
        if (fit->classes[i].sharp && has_strays_throughout(fit, record))
            fit->classes[i].normal = fit->classes[i].ceiling;
        samples_free(&all[i]);
        samples_free(&counted[i]);
    }
    free(all);
}

/* Every pair inside a leaf may have a slow end. Pairs that do better even on shared uplinks then
 * show what the leaves should give. */
static void share_best_with_leaves(struct speed_fit *fit, const struct pair_log *record)
{
    PAIR_LOG_FOREACH_TIMING(timing, record) {
        if (timing->link != LINK_UPLINKS || timing->sharers < 2 ||
            !speed_fit_class(fit, record, timing))
            continue;
        struct speed_class *inside =
            class_of(fit, &record->units[record->paths[timing->path].a], LINK_INSIDE);
        if (inside->timings > 0 && timing->speed > inside->best + LEAST_GAP_TO_TOP)
            inside->best = timing->speed;
    }
}

/* Moves each class whose best timing is more than luck to that one. Returns whether any was. */
static bool start_from_the_top(struct speed_fit *fit, double least_gap)
{
    bool any = false;
    for (struct speed_class *class = fit->classes; class < fit->classes + fit->class_count;
         class ++) {
        double luck = (1 + sqrt(2 * log(MAX_OF(class->timings, 1)))) * fit->level.noise;
        if (class->best - class->normal >
            MAX_OF(class->sharp ? LEAST_UNEVEN_GAP : least_gap, luck)) {
            class->normal = class->best;
            any = true;
        }
    }
    return any;
}

static bool is_often_slow(const struct unit *unit)
{
    return unit->health == HEALTH_SUSPECT && unit->speed.timings >= LEAST_TESTS;
}

static void measure_load(struct speed_fit *fit, const struct pair_log *record)
{
    struct samples loaded = {0}, light = {0};
    PAIR_LOG_FOREACH_TIMING(timing, record) {
        const struct path *path = &record->paths[timing->path];
        if (timing->explained || timing->doubted || !speed_fit_class(fit, record, timing))
            continue;
        if (timing->pattern == PATTERN_ACROSS || timing->pattern == PATTERN_COVER)
            samples_add(&loaded, timing->deficit);
        else if (timing->pattern == PATTERN_RETEST && !is_often_slow(&record->units[path->a]) &&
                 !is_often_slow(&record->units[path->b]))
            samples_add(&light, timing->deficit);
    }
    fit->loaded_deficit = loaded.count ? samples_median(&loaded) : 0;
    fit->relief = light.count < LIGHT_TIMINGS_TO_TELL                             ? RELIEF_UNKNOWN
                  : samples_mean(&light) < RELIEVED_SHARE * samples_mean(&loaded) ? RELIEF_SEEN
                                                                                  : RELIEF_NONE;
    fit->fast_when_light =
        light.count >= LIGHT_TIMINGS_TO_TELL && samples_quantile(&light, NEARLY_ALL) < HALF_SPEED;
    samples_free(&loaded);
    samples_free(&light);
}

void speed_fit_review(struct speed_fit *fit, struct pair_log *record)
{
    start_classes(fit, record);
    share_best_with_leaves(fit, record);
    settle(fit, record);
    if (start_from_the_top(fit, has_strays_throughout(fit, record) ? LEAST_UNEVEN_GAP
                                                                   : LEAST_GAP_TO_TOP))
        settle(fit, record);
    measure_load(fit, record);
}

bool speed_fit_finds_uneven(const struct speed_fit *fit, const struct pair_log *record)
{
    if (record->wired)
        return false;
    int suspects = 0;
    for (int i = 0; i < record->unit_count; i++)
        suspects += record->units[i].health == HEALTH_SUSPECT;
    return fit->many_strays ||
           (fit->level.noise > MOST_PLAIN_NOISE && record->unit_count / 2 > LEAST_LIGHT_PAIRS) ||
           (record->unit_count > SMALL_LOG && 2 * suspects > record->unit_count);
}

bool speed_fit_calls_for_pairs_alone(const struct speed_fit *fit, const struct pair_log *record)
{
    for (int i = 0; i < record->unit_count; i++)
        if (record->units[i].health == HEALTH_SLOW)
            return false;
    return record->wired && record->unit_count <= SMALL_LOG &&
           speed_detectable(&fit->level, pair_log_candidates(record)) > HALF_SPEED;
}

bool speed_fit_may_be_past_cut(const struct unit *unit)
{
    const struct unit_speed *speed = &unit->speed;
    return speed->proofs > 0 && (speed->past_cut || (speed->tests > 2 * speed->proofs &&
                                                     speed->deficit > LEAST_UNEVEN_GAP));
}

bool speed_fit_may_share_cause(const struct unit *suspect, const struct unit *other)
{
    return other->health != HEALTH_CLEAR ||
           other->speed.deficit > fmax(LEAST_UNEVEN_GAP, suspect->speed.best / 3);
}

struct speed_level speed_fit_measure(const struct pair_log *record)
{
    struct samples speeds = {0};
    for (size_t i = 0; i < record->timing_count; i++)
        samples_add(&speeds, record->timings[i].speed);
    struct speed_level level = {0};
    if (speeds.count > 0)
        level = (struct speed_level){samples_median(&speeds), samples_deviation(&speeds),
                                     (int)speeds.count, (int)speeds.count - 1};
    samples_free(&speeds);
    return level;
}
