#include "daemon/judge/locator/pairing.h"

#include <limits.h>
#include <stdlib.h>

#include "daemon/judge/locator/breakage.h"

enum {
    MAX_TESTS = 10, /* a doubt that outlasts these is too slight to settle */
    NORMAL_TIMINGS_WANTED = 4,
    UNFIT = INT_MAX,
};

void pairing_begin(struct pairing *pairing, const struct ledger *ledger)
{
    pairing_free(pairing);
    pairing->ledger = ledger;
    pairing->taken = xcalloc((size_t)ledger->unit_count, sizeof *pairing->taken);
    for (int i = 0; i < ledger->unit_count; i++)
        pairing->taken[i] = !unit_active(&ledger->units[i]);
}

void pairing_free(struct pairing *pairing)
{
    free(pairing->taken);
    free(pairing->pairs);
    *pairing = (struct pairing){0};
}

static bool is_free(const struct pairing *pairing, int unit)
{
    return unit >= 0 && unit < pairing->ledger->unit_count && !pairing->taken[unit];
}

static bool join(struct pairing *pairing, int a, int b, bool sought)
{
    if (a == b || !is_free(pairing, a) || !is_free(pairing, b))
        return false;
    pairing->taken[a] = pairing->taken[b] = true;
    *ARRAY_PUSH(pairing->pairs, pairing->count) = (struct pair){a, b, sought};
    return true;
}

static void introduce(struct pairing *pairing, int a, int b)
{
    if (is_free(pairing, a) && is_free(pairing, b) && !ledger_path(pairing->ledger, a, b))
        join(pairing, a, b, true);
}

/* How poor a partner `candidate` is for `unit`: 0 is ideal. `path` is NULL if they have not met. */
typedef int partner_cost(const struct ledger *ledger, int unit, int candidate,
                         const struct path *path);

/* Joins the unit with the nearest of the best free partners. */
static bool join_best(struct pairing *pairing, int unit, partner_cost *cost_of)
{
    const struct ledger *ledger = pairing->ledger;
    int best = -1, lowest = UNFIT;
    if (!is_free(pairing, unit))
        return false;
    for (int step = 1; lowest > 0 && step < 2 * ledger->unit_count; step++) {
        int candidate = step % 2 ? unit + (step + 1) / 2 : unit - step / 2;
        if (!is_free(pairing, candidate))
            continue;
        int cost = cost_of(ledger, unit, candidate, ledger_path(ledger, unit, candidate));
        if (cost < lowest) {
            best = candidate;
            lowest = cost;
        }
    }
    return join(pairing, unit, best, best == unit - 1 || best == unit + 1);
}

static int cost_as_witness(const struct ledger *ledger, int unit, int candidate,
                           const struct path *path)
{
    if (ledger->units[candidate].last_pass == 0 ||
        (path &&
         (path->last_failure > ledger->units[unit].last_pass || path->health == HEALTH_BROKEN)))
        return UNFIT;
    if (breakage_streak(ledger, candidate) > 0)
        return UNFIT;
    return ledger->units[candidate].health != HEALTH_CLEAR;
}

/* With no witness free, the best hope of a pass is a partner that it has passed with before, and
 * failing that, one that it has not tried. */
static int cost_as_last_resort(const struct ledger *ledger, int unit, int candidate,
                               const struct path *path)
{
    if (path)
        return path->last_pass > path->last_failure ? 0 : UNFIT;
    return ledger->units[candidate].last_pass > 0 ? UNFIT : 1;
}

void pairing_pursue_failures(struct pairing *pairing)
{
    const struct ledger *ledger = pairing->ledger;
    int *suspects = NULL;
    size_t count = 0;
    for (int i = 0; i < ledger->unit_count; i++)
        if (breakage_streak(ledger, i) > 0)
            *ARRAY_PUSH(suspects, count) = i;
    for (size_t i = 0; i < count; i++)
        join_best(pairing, suspects[i], cost_as_witness);
    for (size_t i = 0; i < count; i++)
        join_best(pairing, suspects[i], cost_as_last_resort);
    free(suspects);

    for (size_t i = 0; i < ledger->failed_count; i++) {
        const struct path *path = &ledger->paths[ledger->failed[i]];
        if (breakage_awaits_retest(ledger, path))
            join(pairing, path->a, path->b, false);
    }
}

static bool is_usable(const struct path *path)
{
    return !path || (path->failures == 0 && path->health == HEALTH_CLEAR);
}

/* A partner that is merely not doubted may yet turn out slow, and waste the test. */
static int cost_as_yardstick(const struct ledger *ledger, int unit, int candidate,
                             const struct path *path)
{
    const struct unit *partner = &ledger->units[candidate];
    if (partner->health != HEALTH_CLEAR || !is_usable(path) || breakage_streak(ledger, candidate))
        return UNFIT;
    return (path ? 2 * path->passes : 0) + (partner->tests == 0);
}

static bool wants_timing(const struct unit *unit)
{
    return !unit->withdrawn && unit->health == HEALTH_DOUBTED && unit->tests < MAX_TESTS;
}

static bool wants_retiming(const struct path *path)
{
    return path->health == HEALTH_DOUBTED && path->passes < MAX_TESTS && !path->failures;
}

/* It has only been timed with suspects, so it may be the one that slowed them. */
static bool is_in_bad_company(const struct unit *unit)
{
    return unit->health == HEALTH_CLEAR && unit->last_pass > 0 && unit->tests == 0;
}

/* Where suspects would use up every clear unit, there would be nothing to compare them with. */
static void reserve_normal_pair(struct pairing *pairing)
{
    const struct ledger *ledger = pairing->ledger;
    int suspects = 0, clear = 0, best = -1;
    for (int i = 0; i < ledger->unit_count; i++) {
        suspects += wants_timing(&ledger->units[i]);
        if (!is_free(pairing, i) || ledger->units[i].health != HEALTH_CLEAR)
            continue;
        clear++;
        if (best < 0 || ledger->units[i].tests > ledger->units[best].tests)
            best = i;
    }
    for (size_t i = 0; i < ledger->path_count; i++)
        suspects += 2 * wants_retiming(&ledger->paths[i]);
    if (suspects > 0 && clear < suspects + 2)
        join_best(pairing, best, cost_as_yardstick);
}

void pairing_pursue_doubts(struct pairing *pairing, int normal_timings)
{
    const struct ledger *ledger = pairing->ledger;
    if (ledger->round > 1 && normal_timings < MAX_OF(NORMAL_TIMINGS_WANTED, ledger->round / 2))
        reserve_normal_pair(pairing);
    for (int tests = 0; tests < MAX_TESTS; tests++)
        for (int i = 0; i < ledger->unit_count; i++)
            if (wants_timing(&ledger->units[i]) && ledger->units[i].tests == tests)
                join_best(pairing, i, cost_as_yardstick);
    for (int i = 0; i < ledger->unit_count; i++)
        if (is_in_bad_company(&ledger->units[i]))
            join_best(pairing, i, cost_as_yardstick);

    for (const struct path *path = ledger->paths; path < ledger->paths + ledger->path_count; path++)
        if (wants_retiming(path))
            join(pairing, path->a, path->b, false);
}

void pairing_cover_neighbours(struct pairing *pairing)
{
    int count = pairing->ledger->unit_count;
    for (int i = 0; i < count; i += 2)
        introduce(pairing, i, i + 1);
    for (int i = 1; i < count; i += 2)
        introduce(pairing, i, i + 1);
    introduce(pairing, count - 1, 0);
    for (int flip = 2; flip <= 3; flip++)
        for (int i = 0; i < count; i++)
            introduce(pairing, i, i ^ flip);
}

int pairing_tournament_rounds(int unit_count)
{
    return unit_count % 2 ? unit_count : unit_count - 1;
}

/* The circle method: units whose numbers add up to the round's meet, and the one that would meet
 * itself takes the last unit, or sits out. */
void pairing_cover_tournament(struct pairing *pairing, int number)
{
    int circle = pairing_tournament_rounds(pairing->ledger->unit_count);
    for (int i = 0; i < circle; i++) {
        int partner = (number + circle - i) % circle;
        introduce(pairing, i, partner == i ? circle : partner);
    }
}

static void introduce_at_distance(struct pairing *pairing, int distance)
{
    int count = pairing->ledger->unit_count;
    for (int i = 0; i < count; i++)
        introduce(pairing, i, (i + distance) % count);
}

void pairing_cover_strangers(struct pairing *pairing)
{
    size_t count = (size_t)pairing->ledger->unit_count;
    if (pairing->ledger->path_count == count * (count - 1) / 2)
        return;
    for (size_t distance = 1; distance <= count / 2; distance *= 2)
        introduce_at_distance(pairing, (int)distance);
    for (size_t distance = 3; distance <= count / 2 && pairing->count < count / 2; distance++)
        introduce_at_distance(pairing, (int)distance);
}

static int cost_as_filler(const struct ledger *ledger, int unit, int candidate,
                          const struct path *path)
{
    if (!is_usable(path) || breakage_streak(ledger, candidate) > 0)
        return UNFIT;
    bool alike = (ledger->units[unit].health == HEALTH_CLEAR) ==
                 (ledger->units[candidate].health == HEALTH_CLEAR);
    return (path ? path->passes : 0) + !alike;
}

void pairing_fill(struct pairing *pairing)
{
    const struct ledger *ledger = pairing->ledger;
    for (int i = 0; i < ledger->unit_count; i++) {
        int unit =
            (i + ledger->round) % ledger->unit_count; /* so that they take turns to sit out */
        if (breakage_streak(ledger, unit) == 0)
            join_best(pairing, unit, cost_as_filler);
    }
}
