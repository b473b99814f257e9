/* A round is filled in order of priority, each stage taking some of the units that are still free:
 * retests of what failed, retests of what looks slow, pairs that the coverage still lacks, and then
 * anyone with anyone. */
#include "daemon/strategy/pairing.h"

#include <limits.h>
#include <stdlib.h>

#include "daemon/analysis/failure_fit.h"

enum {
    MAX_TESTS = 10, /* a doubt that outlasts these is too slight to settle */
    NORMAL_TIMINGS_WANTED = 4,
    NEIGHBOUR_ROUNDS = 4,
    FEW_UNITS = 8,             /* so few that testing every pair takes hardly longer */
    MAX_SEARCH_ROUNDS = 64,    /* for a failure that no pair has shown yet */
    MAX_RETEST_ROUNDS = 32,    /* beyond those that the coverage takes */
    MAX_ALL_FAILED_ROUNDS = 8, /* each has to wait for its deadline */
    UNFIT = INT_MAX,
};

void pairing_free(struct pairing *pairing)
{
    free(pairing->taken);
    free(pairing->pairs);
    pairing->taken = NULL;
    pairing->pairs = NULL;
    pairing->count = 0;
}

static void begin_round(struct pairing *pairing)
{
    const struct pair_log *record = pairing->record;
    pairing_free(pairing);
    pairing->taken = xcalloc((size_t)record->unit_count, sizeof *pairing->taken);
    for (int i = 0; i < record->unit_count; i++)
        pairing->taken[i] = !unit_active(&record->units[i]);
}

static bool is_free(const struct pairing *pairing, int unit)
{
    return unit >= 0 && unit < pairing->record->unit_count && !pairing->taken[unit];
}

static bool join(struct pairing *pairing, int a, int b, bool sought)
{
    if (a == b || !is_free(pairing, a) || !is_free(pairing, b))
        return false;
    pairing->taken[a] = pairing->taken[b] = true;
    *ARRAY_PUSH(pairing->pairs, pairing->count) = (struct pair){a, b, sought};
    return true;
}

static void join_unmet(struct pairing *pairing, int a, int b)
{
    if (is_free(pairing, a) && is_free(pairing, b) && !pair_log_path(pairing->record, a, b))
        join(pairing, a, b, true);
}

/* How poor a partner `candidate` is for `unit`: 0 is ideal. `path` is NULL if they have not met. */
typedef int partner_cost(const struct pair_log *record, int unit, int candidate,
                         const struct path *path);

/* Joins the unit with the nearest of the best free partners. */
static bool join_best(struct pairing *pairing, int unit, partner_cost *cost_of)
{
    const struct pair_log *record = pairing->record;
    int best = -1, lowest = UNFIT;
    if (!is_free(pairing, unit))
        return false;
    for (int step = 1; lowest > 0 && step < 2 * record->unit_count; step++) {
        int candidate = step % 2 ? unit + (step + 1) / 2 : unit - step / 2;
        if (!is_free(pairing, candidate))
            continue;
        int cost = cost_of(record, unit, candidate, pair_log_path(record, unit, candidate));
        if (cost < lowest) {
            best = candidate;
            lowest = cost;
        }
    }
    return join(pairing, unit, best, best == unit - 1 || best == unit + 1);
}

static int cost_as_known_good(const struct pair_log *record, int unit, int candidate,
                              const struct path *path)
{
    if (record->units[candidate].last_pass == 0 ||
        (path &&
         (path->last_failure > record->units[unit].last_pass || path->health == HEALTH_BROKEN)))
        return UNFIT;
    if (failure_fit_streak(record, candidate) > 0)
        return UNFIT;
    return record->units[candidate].health != HEALTH_CLEAR;
}

/* Its earliest failure must stay as it is, to show for how long they have gone on. */
static int cost_as_control(const struct pair_log *record, int unit, int candidate,
                           const struct path *path)
{
    if (!path || !failure_fit_unexplained(record, path) || failure_fit_streak(record, candidate))
        return UNFIT;
    return record->round - path->last_failure;
}

/* With no healthy partner free, the best hope of a pass is a partner that it has passed with
 * before, and failing that, one that it has not tried. */
static int cost_as_last_resort(const struct pair_log *record, int unit, int candidate,
                               const struct path *path)
{
    if (path)
        return path->last_pass > path->last_failure ? 0 : UNFIT;
    return record->units[candidate].last_pass > 0 ? UNFIT : 1;
}

/* Units with unexplained failures get partners that work, and failed paths get a second try. */
static void retest_failures(struct pairing *pairing)
{
    const struct pair_log *record = pairing->record;
    int *suspects = NULL;
    size_t count = 0;
    for (int i = 0; i < record->unit_count; i++)
        if (failure_fit_streak(record, i) > 0)
            *ARRAY_PUSH(suspects, count) = i;
    for (size_t i = 0; i < count; i++)
        join_best(pairing, suspects[i], cost_as_known_good);
    for (size_t i = 0; i < count; i++)
        if (failure_fit_awaits_control(record, suspects[i]))
            join_best(pairing, suspects[i], cost_as_control);
    for (size_t i = 0; i < count; i++)
        join_best(pairing, suspects[i], cost_as_last_resort);
    free(suspects);

    for (size_t i = 0; i < record->failed_count; i++) {
        const struct path *path = &record->paths[record->failed[i]];
        if (failure_fit_awaits_retest(record, path))
            join(pairing, path->a, path->b, false);
    }
}

static bool is_usable(const struct path *path)
{
    return !path || (path->failures == 0 && path->health == HEALTH_CLEAR);
}

/* A partner that is merely not doubted may yet turn out slow, and waste the test. */
static int cost_as_reference(const struct pair_log *record, int unit, int candidate,
                             const struct path *path)
{
    const struct unit *partner = &record->units[candidate];
    if (partner->health != HEALTH_CLEAR || !is_usable(path) ||
        failure_fit_streak(record, candidate))
        return UNFIT;
    return (path ? 2 * path->passes : 0) + (partner->tests == 0);
}

static bool wants_timing(const struct unit *unit)
{
    return !unit->withdrawn && unit->health == HEALTH_SUSPECT &&
           (unit->tests < MAX_TESTS || !unit->restarted);
}

static bool wants_retiming(const struct path *path)
{
    return path->health == HEALTH_SUSPECT && path->passes < MAX_TESTS && !path->failures;
}

/* It has only been timed with suspects, so it may be the one that slowed them. */
static bool is_only_timed_with_suspects(const struct unit *unit)
{
    return unit->health == HEALTH_CLEAR && unit->last_pass > 0 && unit->tests == 0;
}

/* Where suspects would use up every clear unit, there would be nothing to compare them with. */
static void reserve_normal_pair(struct pairing *pairing)
{
    const struct pair_log *record = pairing->record;
    int suspects = 0, clear = 0, best = -1;
    for (int i = 0; i < record->unit_count; i++) {
        suspects += wants_timing(&record->units[i]);
        if (!is_free(pairing, i) || record->units[i].health != HEALTH_CLEAR)
            continue;
        clear++;
        if (best < 0 || record->units[i].tests > record->units[best].tests)
            best = i;
    }
    for (size_t i = 0; i < record->path_count; i++)
        suspects += 2 * wants_retiming(&record->paths[i]);
    if (suspects > 0 && clear < suspects + 2)
        join_best(pairing, best, cost_as_reference);
}

/* Suspect units get partners that are clear, and suspect paths another timing. `normal_timings`
 * is how many timings of clear pairs there are to compare with. */
static void retest_doubts(struct pairing *pairing, int normal_timings)
{
    const struct pair_log *record = pairing->record;
    if (record->round > 1 && normal_timings < MAX_OF(NORMAL_TIMINGS_WANTED, record->round / 2))
        reserve_normal_pair(pairing);
    for (int tests = 0; tests < MAX_TESTS; tests++)
        for (int i = 0; i < record->unit_count; i++)
            if (wants_timing(&record->units[i]) &&
                MIN_OF(record->units[i].tests, MAX_TESTS - 1) == tests)
                join_best(pairing, i, cost_as_reference);
    for (int i = 0; i < record->unit_count; i++)
        if (is_only_timed_with_suspects(&record->units[i]))
            join_best(pairing, i, cost_as_reference);

    for (const struct path *path = record->paths; path < record->paths + record->path_count; path++)
        if (wants_retiming(path))
            join(pairing, path->a, path->b, false);
}

/* Over NEIGHBOUR_ROUNDS rounds: every link of the ring, and every pair within each block of four.
 * The blocks put two good units together as long as more than a quarter are good. */
static void cover_neighbours(struct pairing *pairing)
{
    int count = pairing->record->unit_count;
    for (int i = 0; i < count; i += 2)
        join_unmet(pairing, i, i + 1);
    for (int i = 1; i < count; i += 2)
        join_unmet(pairing, i, i + 1);
    join_unmet(pairing, count - 1, 0);
    for (int flip = 2; flip <= 3; flip++)
        for (int i = 0; i < count; i++)
            join_unmet(pairing, i, i ^ flip);
}

static int round_robin_length(int unit_count)
{
    return unit_count % 2 ? unit_count : unit_count - 1;
}

/* The circle method: units whose numbers add up to the round's meet, and the one that would meet
 * itself takes the last unit, or sits out. */
static void cover_round_robin(struct pairing *pairing, int number)
{
    int circle = round_robin_length(pairing->record->unit_count);
    for (int i = 0; i < circle; i++) {
        int partner = (number + circle - i) % circle;
        join_unmet(pairing, i, partner == i ? circle : partner);
    }
}

static void join_unmet_at_distance(struct pairing *pairing, int distance)
{
    int count = pairing->record->unit_count;
    for (int i = 0; i < count; i++)
        join_unmet(pairing, i, (i + distance) % count);
}

/* Pairs that have not met, those that a ring or a tree would use first. */
static void cover_unmet(struct pairing *pairing)
{
    size_t count = (size_t)pairing->record->unit_count;
    if (pairing->record->path_count == count * (count - 1) / 2)
        return;
    for (size_t distance = 1; distance <= count / 2; distance *= 2)
        join_unmet_at_distance(pairing, (int)distance);
    for (size_t distance = 3; distance <= count / 2 && pairing->count < count / 2; distance++)
        join_unmet_at_distance(pairing, (int)distance);
}

static int cost_as_filler(const struct pair_log *record, int unit, int candidate,
                          const struct path *path)
{
    if (!is_usable(path) || failure_fit_streak(record, candidate) > 0)
        return UNFIT;
    bool alike = (record->units[unit].health == HEALTH_CLEAR) ==
                 (record->units[candidate].health == HEALTH_CLEAR);
    return (path ? path->passes : 0) + !alike;
}

/* Whoever is left, so that every round loads the network alike and adds to the evidence. */
static void fill(struct pairing *pairing)
{
    const struct pair_log *record = pairing->record;
    for (int i = 0; i < record->unit_count; i++) {
        int unit = (i + record->round) % record->unit_count; /* they take turns to sit out */
        if (failure_fit_streak(record, unit) == 0)
            join_best(pairing, unit, cost_as_filler);
    }
}

static bool all_is_well(const struct pair_log *record)
{
    for (int i = 0; i < record->unit_count; i++)
        if (record->units[i].health != HEALTH_CLEAR)
            return false;
    return record->failed_count == 0;
}

int pairing_coverage_rounds(const struct pairing *pairing)
{
    switch (pairing->coverage) {
    case COVER_UNITS:
        return 1 + pairing->record->unit_count % 2;
    case COVER_NEIGHBOURS:
        return NEIGHBOUR_ROUNDS;
    case COVER_UNTIL_FAILURE:
        return MAX_SEARCH_ROUNDS;
    case COVER_ALL:
        break;
    }
    return round_robin_length(pairing->record->unit_count);
}

static void cover(struct pairing *pairing)
{
    int round = pairing->record->round;
    bool due = round < pairing_coverage_rounds(pairing);
    switch (pairing->coverage) {
    case COVER_UNITS:
        if (due)
            cover_neighbours(pairing);
        break;
    case COVER_NEIGHBOURS:
        if (due)
            cover_neighbours(pairing);
        else if (pairing->record->unit_count <= FEW_UNITS && all_is_well(pairing->record))
            cover_unmet(pairing);
        break;
    case COVER_UNTIL_FAILURE:
        /* The ring's links take two rounds, or three, and several of them may be broken. */
        if (due &&
            (round < 2 + pairing->record->unit_count % 2 || pairing->record->failed_count == 0))
            cover_unmet(pairing);
        break;
    case COVER_ALL:
        if (due)
            cover_round_robin(pairing, round);
        else
            cover_unmet(pairing);
        break;
    }
}

/* While a round robin lasts, everyone gets new partners anyway. */
bool pairing_judges_speed(const struct pairing *pairing)
{
    return pairing->timed && (pairing->coverage != COVER_ALL ||
                              pairing->record->round >= pairing_coverage_rounds(pairing));
}

/* A process can be slow by itself. Starting one costs seconds, so not on the first doubt. */
static bool wants_restart(const struct unit *unit)
{
    return unit->health == HEALTH_SUSPECT && unit->tests >= 2 && !unit->restarted;
}

bool pairing_plan(struct pairing *pairing, const struct speed_fit *fit, bool insist)
{
    struct pair_log *record = pairing->record;
    begin_round(pairing);
    if (record->round >= pairing_coverage_rounds(pairing) + MAX_RETEST_ROUNDS ||
        (record->round >= MAX_ALL_FAILED_ROUNDS && pair_log_all_failed(record)))
        return false;

    retest_failures(pairing);
    if (pairing_judges_speed(pairing) && fit->count > 0)
        retest_doubts(pairing, fit->count);
    cover(pairing);
    if (insist || (pairing->count > 0 && pairing_judges_speed(pairing)))
        fill(pairing);
    for (struct pair *pair = pairing->pairs; pair < pairing->pairs + pairing->count; pair++)
        pair->fresh =
            wants_restart(&record->units[pair->a]) || wants_restart(&record->units[pair->b]);
    record->round += pairing->count > 0;
    return pairing->count > 0;
}
