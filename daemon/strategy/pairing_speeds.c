/* Retests of what looks slow, in such a way that other pairs cannot be the reason. Where leaves are
 * known, that means inside a leaf, or one pair to a leaf's uplinks. Where they are not, it means
 * few pairs at a time: as large a share of the units as the fabric was seen to carry. */
#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/failure_fit.h"
#include "daemon/strategy/pairing_patterns.h"

/* Random pairs load the leaves unevenly, so the share is this much below what fits on average. */
static const double LOAD_MARGIN = 0.75, LEAST_SHARE = 1.0 / 12;

enum {
    TIMINGS_BEFORE_RESTART = 2, /* a process can be slow by itself, but a new one costs seconds */
    PAIRS_PER_CONTROL = 8,
    NORMAL_TIMINGS_WANTED = 4,
    LEVEL_TIMINGS_WANTED = 6, /* under a light load, to know the noise there */
    MOST_LEVEL_ROUNDS = 40,
    MOST_FIRST_ROUNDS_ALONE = 12,
    MOST_PARTNERS_TRIED = 6, /* for a first timing */
};

struct speed_retests {
    struct pairing *pairing;
    const struct speed_fit *fit;
    bool *crossed; /* by leaf; the last stands for units without one */
    size_t leaves;
    size_t most; /* pairs */
};

static size_t most_pairs(const struct pair_log *record, const struct speed_fit *fit)
{
    int light = speed_fit_light_load(fit, record);
    double share = fmax(LOAD_MARGIN * exp(-fit->loaded_deficit), LEAST_SHARE);
    if (record->wired)
        return record->alone_after ? 1 : SIZE_MAX;
    return (size_t)(fit->uneven ? MAX_OF(MIN_OF((int)(share * record->unit_count / 2), light), 1)
                                : light);
}

static struct speed_retests begin_retests(struct pairing *pairing, const struct speed_fit *fit,
                                          const struct switch_tree *tree)
{
    size_t leaves = pairing->record->wired ? tree->cluster->part_count : 0;
    return (struct speed_retests){pairing, fit, xcalloc(leaves + 1, sizeof(bool)), leaves,
                                  most_pairs(pairing->record, fit)};
}

static bool *crossed_by(const struct speed_retests *retests, const struct unit *unit)
{
    return &retests->crossed[unit->leaf == NO_PART ? retests->leaves : (size_t)unit->leaf];
}

static bool crosses(const struct pair_log *record, const struct unit *a, const struct unit *b)
{
    return record->wired && (a->leaf != b->leaf || a->leaf == NO_PART);
}

static bool has_room(const struct speed_retests *retests, const struct unit *a,
                     const struct unit *b)
{
    return !crosses(retests->pairing->record, a, b) ||
           (!*crossed_by(retests, a) && !*crossed_by(retests, b));
}

static bool join_lightly(struct speed_retests *retests, int a, int b)
{
    struct pairing *pairing = retests->pairing;
    const struct unit *units = pairing->record->units;
    if (b < 0 || pairing->count >= retests->most || !has_room(retests, &units[a], &units[b]) ||
        !pairing_join(pairing, a, b))
        return false;
    if (crosses(pairing->record, &units[a], &units[b]))
        *crossed_by(retests, &units[a]) = *crossed_by(retests, &units[b]) = true;
    return true;
}

/* How poor a partner `other` is for `unit`. `path` is NULL if they have not met. */
typedef int retest_cost(const struct pair_log *record, const struct unit *unit,
                        const struct unit *other, const struct path *path);

/* With the nearest of the best like units. */
static bool join_best(struct speed_retests *retests, int index, retest_cost *cost_of)
{
    const struct pairing *pairing = retests->pairing;
    const struct pair_log *record = pairing->record;
    const struct unit *unit = &record->units[index];
    int best = -1, lowest = UNFIT;
    if (!pairing_is_free(pairing, index) || pairing->count >= retests->most)
        return false;
    for (int step = 1; lowest > 0 && step < 2 * record->unit_count; step++) {
        int other = step % 2 ? index + (step + 1) / 2 : index - step / 2;
        if (!pairing_is_free(pairing, other) || record->units[other].likeness != unit->likeness ||
            !has_room(retests, unit, &record->units[other]) ||
            !pairing_is_usable(pairing, index, other) || failure_fit_streak(record, other) > 0)
            continue;
        int cost =
            cost_of(record, unit, &record->units[other], pair_log_path(record, index, other));
        if (cost < lowest) {
            best = other;
            lowest = cost;
        }
    }
    return join_lightly(retests, index, best);
}

static int cost_as_reference(const struct pair_log *record, const struct unit *unit,
                             const struct unit *other, const struct path *path)
{
    int repeats = path ? path->passes : 0;
    if (unit->speed.by_leaf)
        return crosses(record, unit, other) ? UNFIT : repeats;
    if (other->speed.proofs == 0 || (record->inside_only && crosses(record, unit, other)))
        return UNFIT;
    /* A second partner is worth leaving the leaf for, and further timings are not. */
    if (record->wired && unit->speed.inside_tests > 0 && unit->speed.partners < 2 && path)
        return 2 * MOST_TESTS + repeats;
    return repeats + (crosses(record, unit, other) ? MOST_TESTS : 0) +
           speed_fit_may_be_past_cut(other);
}

static int cost_as_other_suspect(const struct pair_log *record, const struct unit *unit,
                                 const struct unit *other, const struct path *path)
{
    if (path || crosses(record, unit, other))
        return UNFIT;
    if (other->health != HEALTH_CLEAR)
        return 0;
    bool suspected_too =
        record->wired ? speed_fit_may_share_cause(unit, other) : speed_fit_may_be_past_cut(other);
    return suspected_too ? 1 : UNFIT;
}

static bool wants_timing(const struct unit *unit)
{
    /* It may be just as slow as full uplinks make others, which takes more to tell apart. */
    int quiet_tests = unit->speed.best > GROSS_SLOWDOWN ? MOST_TESTS : LEAST_TESTS;
    return !unit->withdrawn && unit->health == HEALTH_SUSPECT && !unit->excused &&
           !unit->speed.awaits_alone && unit->speed.timings < 3 * MOST_TESTS &&
           unit->speed.idle_retests < LEAST_TESTS &&
           (unit->speed.quiet_tests < quiet_tests || unit->speed.tests < MOST_TESTS ||
            unit->speed.lacks_partners || unit->speed.unmet || !unit->restarted);
}

static struct unit_list list_free(const struct pairing *pairing,
                                  bool (*matches)(const struct unit *))
{
    struct unit_list list = pairing_shuffle_free(pairing);
    size_t kept = 0;
    for (size_t i = 0; i < list.count; i++)
        if (matches(&pairing->record->units[list.at[i]]))
            list.at[kept++] = list.at[i];
    list.count = kept;
    return list;
}

static bool is_sound(const struct unit *unit)
{
    return unit->speed.proofs > 0;
}

static bool is_untried(const struct unit *unit)
{
    return wants_timing(unit) && unit->speed.timings == 0;
}

static bool is_untried_past_cut(const struct unit *unit)
{
    return is_untried(unit) && unit->speed.past_cut;
}

/* Beyond the first few, they are taken only in turn: a noisy machine may never yield enough. */
static bool lacks_normal_timings(const struct pair_log *record, const struct speed_fit *fit)
{
    bool turn = fit->last_control < record->round;
    return fit->level.count < MAX_OF(NORMAL_TIMINGS_WANTED, turn ? record->round / 2 : 0);
}

/* Sound units with each other show what is normal, and how often it goes wrong by chance. Where
 * there is room for one pair only, or the suspects need them all as partners, they take turns. */
static void add_controls(const struct speed_retests *retests, size_t suspects)
{
    struct pairing *pairing = retests->pairing;
    const struct speed_fit *fit = retests->fit;
    struct unit_list sound = list_free(pairing, is_sound);
    bool turn = fit->last_control < pairing->record->round;
    bool due = sound.count >= 4
                   ? retests->most > 1 || turn || suspects == 0
                   : lacks_normal_timings(pairing->record, fit) || (turn && fit->uneven);
    if (due)
        pairing_join_in_order(
            pairing, &sound,
            suspects == 0
                ? retests->most
                : pairing->count + MAX_OF(MIN_OF(retests->most, suspects) / PAIRS_PER_CONTROL, 1));
    free(sound.at);
}

/* Units of a rare kind have no partners inside their leaves, and so few timings that count. */
static void add_like_control(struct speed_retests *retests, const struct unit *suspect, int tests)
{
    const struct pair_log *record = retests->pairing->record;
    if (speed_fit_level_of(retests->fit, suspect).count >= MIN_OF(tests, LEVEL_TIMINGS_WANTED))
        return;
    for (int i = 0; i < record->unit_count; i++)
        if (record->units[i].likeness == suspect->likeness && is_sound(&record->units[i]) &&
            join_best(retests, i, cost_as_reference))
            return;
}

static bool lacks_light_timings(const struct speed_retests *retests)
{
    const struct pair_log *record = retests->pairing->record;
    const struct speed_level *level = &retests->fit->level;
    return retests->fit->uneven && record->round < MOST_LEVEL_ROUNDS &&
           (level->count < LEVEL_TIMINGS_WANTED * (int)MIN_OF(retests->most, 3) ||
            speed_lacks_timings(level, record->unit_count));
}

static bool wants_retiming(const struct path *path, bool sampled)
{
    return path->health == HEALTH_SUSPECT && path->sampled == sampled && !path->awaits_alone &&
           path->passes < MOST_TESTS && !path->failures;
}

void pairing_retest_paths(struct pairing *pairing, const struct speed_fit *fit,
                          const struct switch_tree *tree, bool sampled)
{
    const struct pair_log *record = pairing->record;
    struct speed_retests retests = begin_retests(pairing, fit, tree);
    bool first = true;
    for (const struct path *path = record->paths; path < record->paths + record->path_count;
         path++) {
        if (!wants_retiming(path, sampled))
            continue;
        if (first && path->retests > 0 && !record->wired && lacks_normal_timings(record, fit))
            add_controls(&retests, 1);
        if (first && record->wired)
            add_like_control(&retests, &record->units[path->a], path->retests);
        first = false;
        if (join_lightly(&retests, path->a, path->b))
            pairing->pairs[pairing->count - 1].doubted = true;
    }
    free(retests.crossed);
}

/* Few pairs inside slow groups load anything, so meetings come on top of a light load, unless that
 * is known to matter. */
static void arrange_meetings(struct speed_retests *retests, const struct unit_list *suspects)
{
    const struct unit *units = retests->pairing->record->units;
    const struct speed_fit *fit = retests->fit;
    size_t most = retests->most;
    if (!retests->pairing->record->alone_after && (!fit->uneven || fit->strays_persist))
        retests->most = SIZE_MAX;
    for (size_t i = 0; i < suspects->count; i++)
        if (units[suspects->at[i]].speed.unmet &&
            (!fit->uneven || units[suspects->at[i]].speed.tests >= LEAST_TESTS))
            join_best(retests, suspects->at[i], cost_as_other_suspect);
    retests->most = most;
}

static int cost_as_untimed(const struct pair_log *record, const struct unit *unit,
                           const struct unit *other, const struct path *path)
{
    return crosses(record, unit, other) ? UNFIT : 2 * other->speed.timings + is_sound(other);
}

/* The first pairs alone show the normal speed there, and which units reach it. */
static void add_first_pair_alone(struct speed_retests *retests)
{
    const struct pair_log *record = retests->pairing->record;
    bool lacks_level = retests->fit->level.count < LEVEL_TIMINGS_WANTED;
    if (record->round >= record->alone_after + MOST_FIRST_ROUNDS_ALONE)
        return;
    for (int timings = 0; timings < LEAST_TESTS; timings++)
        for (int i = 0; i < record->unit_count; i++) {
            const struct unit *unit = &record->units[i];
            if (unit->speed.timings == timings && (is_sound(unit) ? lacks_level : timings == 0))
                join_best(retests, i, cost_as_untimed);
        }
}

void pairing_retest_units(struct pairing *pairing, const struct speed_fit *fit,
                          const struct switch_tree *tree)
{
    const struct pair_log *record = pairing->record;
    struct speed_retests retests = begin_retests(pairing, fit, tree);
    struct unit_list suspects = list_free(pairing, wants_timing);
    size_t tried = 0, often = 0;
    for (size_t i = 0; i < suspects.count; i++) {
        tried += record->units[suspects.at[i]].speed.timings > 0;
        often += record->units[suspects.at[i]].speed.timings >= TIMINGS_BEFORE_RESTART;
    }
    if (fit->uneven && often == suspects.count)
        retests.most = MIN_OF(retests.most, (size_t)speed_fit_quiet_load(record));
    if (record->alone_after)
        add_first_pair_alone(&retests);
    arrange_meetings(&retests, &suspects);
    if (!record->wired && (tried > 0 || (suspects.count == 0 && lacks_light_timings(&retests))))
        add_controls(&retests, suspects.count == 0 ? 0 : MAX_OF(tried, 1));
    for (size_t i = 0; record->wired && i < suspects.count; i++)
        add_like_control(&retests, &record->units[suspects.at[i]],
                         record->units[suspects.at[i]].speed.tests);
    /* With each other, these keep off the link that is known to be slow. */
    struct unit_list past_cut = list_free(pairing, is_untried_past_cut);
    pairing_join_in_order(pairing, &past_cut, retests.most);
    free(past_cut.at);
    for (int tests = 0; tests <= MOST_TESTS; tests++)
        for (size_t i = 0; i < suspects.count; i++) {
            const struct unit_speed *speed = &record->units[suspects.at[i]].speed;
            if (MIN_OF(speed->tests, MOST_TESTS) == tests && (record->wired || speed->timings > 0))
                join_best(&retests, suspects.at[i], cost_as_reference);
        }

    /* Most of these are sound, and two are cleared at once. */
    struct unit_list untried = list_free(pairing, is_untried);
    if (!record->wired)
        pairing_join_in_order(pairing, &untried, retests.most);
    for (size_t i = 0; i < untried.count; i++)
        join_best(&retests, untried.at[i], cost_as_reference);
    free(untried.at);
    free(suspects.at);
    free(retests.crossed);
}

static int cost_inside(const struct pair_log *record, const struct unit *unit,
                       const struct unit *other, const struct path *path)
{
    return crosses(record, unit, other) ? UNFIT : cost_as_reference(record, unit, other, path);
}

void pairing_retest_inside(struct pairing *pairing, const struct speed_fit *fit,
                           const struct switch_tree *tree)
{
    struct speed_retests retests = begin_retests(pairing, fit, tree);
    struct unit_list suspects = list_free(pairing, wants_timing);
    for (size_t i = 0; i < suspects.count; i++)
        join_best(&retests, suspects.at[i], cost_inside);
    free(suspects.at);
    free(retests.crossed);
}

/* One is nearly always enough, but a slow switch may explain them all. For a unit, `b` is `a`. */
static bool has_turns_alone_left(const struct pair_log *record, int a, int b)
{
    int turns = 0;
    PAIR_LOG_FOREACH_TIMING(timing, record) {
        const struct path *path = &record->paths[timing->path];
        turns += timing->pattern == PATTERN_SUSPECT_ALONE && (path->a == a || path->b == a) &&
                 (path->a == b || path->b == b);
    }
    return turns < LEAST_TESTS;
}

void pairing_retest_alone(struct pairing *pairing, const struct speed_fit *fit,
                          const struct switch_tree *tree)
{
    const struct pair_log *record = pairing->record;
    struct speed_retests retests = begin_retests(pairing, fit, tree);
    retests.most = 1;
    for (int i = 0; i < record->unit_count; i++)
        if (record->units[i].health == HEALTH_SUSPECT && record->units[i].speed.awaits_alone &&
            has_turns_alone_left(record, i, i))
            join_best(&retests, i, cost_as_reference);
    for (const struct path *path = record->paths; path < record->paths + record->path_count; path++)
        if (path->awaits_alone && !path->failures &&
            has_turns_alone_left(record, path->a, path->b) &&
            join_lightly(&retests, path->a, path->b))
            pairing->pairs[0].doubted = true;
    free(retests.crossed);
}

static int cost_as_anyone(const struct pair_log *record, int unit, int candidate,
                          const struct path *path)
{
    if (path || failure_fit_streak(record, candidate) > 0)
        return UNFIT;
    const struct unit *a = &record->units[unit], *b = &record->units[candidate];
    return 2 * (a->likeness != b->likeness) + (a->leaf != b->leaf);
}

void pairing_time_the_rest(struct pairing *pairing)
{
    const struct pair_log *record = pairing->record;
    for (int i = 0; i < record->unit_count; i++) {
        const struct unit *unit = &record->units[i];
        bool timed = false;
        for (size_t j = 0; j < unit->met_count && !timed; j++)
            timed = path_is_timed(record, &record->paths[unit->met[j].path]);
        if (!timed && unit->met_count < MOST_PARTNERS_TRIED && failure_fit_streak(record, i) == 0)
            pairing_join_best(pairing, i, cost_as_anyone);
    }
}

static bool wants_restart(const struct unit *unit)
{
    return unit->health == HEALTH_SUSPECT && unit->speed.timings >= TIMINGS_BEFORE_RESTART &&
           !unit->restarted;
}

void pairing_restart_suspects(struct pairing *pairing, bool retest)
{
    const struct pair_log *record = pairing->record;
    int due = 0;
    for (int i = 0; i < record->unit_count; i++)
        due += wants_restart(&record->units[i]);
    /* So many are more likely held back by the fabric. */
    if (!retest && record->unit_count > SMALL_LOG && 4 * due > record->unit_count)
        return;
    for (struct pair *pair = pairing->pairs; pair < pairing->pairs + pairing->count; pair++)
        pair->fresh =
            wants_restart(&record->units[pair->a]) || wants_restart(&record->units[pair->b]);
}
