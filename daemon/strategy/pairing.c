#include "daemon/strategy/pairing.h"

#include <stdlib.h>

#include "daemon/analysis/failure_fit.h"

enum {
    NEIGHBOUR_ROUNDS = 4,
    MAX_SEARCH_ROUNDS = 64,    /* for a failure that no pair has shown yet */
    MAX_RETEST_ROUNDS = 48,    /* beyond those that the coverage takes */
    MAX_ALL_FAILED_ROUNDS = 8, /* each has to wait for its deadline */
};

void pairing_free(struct pairing *pairing)
{
    free(pairing->taken);
    free(pairing->pairs);
    pairing->taken = NULL;
    pairing->pairs = NULL;
    pairing->count = 0;
}

bool pairing_is_free(const struct pairing *pairing, int unit)
{
    return unit >= 0 && unit < pairing->record->unit_count && !pairing->taken[unit];
}

bool pairing_join(struct pairing *pairing, int a, int b)
{
    if (a == b || !pairing_is_free(pairing, a) || !pairing_is_free(pairing, b))
        return false;
    pairing->taken[a] = pairing->taken[b] = true;
    *ARRAY_PUSH(pairing->pairs, pairing->count) = (struct pair){a, b};
    return true;
}

static void join_unmet(struct pairing *pairing, int a, int b)
{
    if (pairing_is_free(pairing, a) && pairing_is_free(pairing, b) &&
        !pair_log_path(pairing->record, a, b))
        pairing_join(pairing, a, b);
}

bool pairing_join_best(struct pairing *pairing, int unit, pairing_cost *cost_of)
{
    const struct pair_log *record = pairing->record;
    int best = -1, lowest = UNFIT;
    if (!pairing_is_free(pairing, unit))
        return false;
    for (int step = 1; lowest > 0 && step < 2 * record->unit_count; step++) {
        int candidate = step % 2 ? unit + (step + 1) / 2 : unit - step / 2;
        if (!pairing_is_free(pairing, candidate))
            continue;
        int cost = cost_of(record, unit, candidate, pair_log_path(record, unit, candidate));
        if (cost < lowest) {
            best = candidate;
            lowest = cost;
        }
    }
    return pairing_join(pairing, unit, best);
}

static bool is_usable(const struct path *path)
{
    return !path || (path->failures == 0 && path->health == HEALTH_CLEAR);
}

bool pairing_is_usable(const struct pairing *pairing, int a, int b)
{
    return is_usable(pair_log_path(pairing->record, a, b));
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

void pairing_cover_unmet(struct pairing *pairing)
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

void pairing_fill(struct pairing *pairing)
{
    const struct pair_log *record = pairing->record;
    for (int i = 0; i < record->unit_count; i++) {
        int unit = (i + record->round) % record->unit_count; /* they take turns to sit out */
        if (failure_fit_streak(record, unit) == 0)
            pairing_join_best(pairing, unit, cost_as_filler);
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

void pairing_cover(struct pairing *pairing)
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
            pairing_cover_unmet(pairing);
        break;
    case COVER_UNTIL_FAILURE:
        /* The ring's links take two rounds, or three, and several of them may be broken. */
        if (due &&
            (round < 2 + pairing->record->unit_count % 2 || pairing->record->failed_count == 0))
            pairing_cover_unmet(pairing);
        break;
    case COVER_ALL:
        if (due)
            cover_round_robin(pairing, round);
        else
            pairing_cover_unmet(pairing);
        break;
    }
}

int pairing_rounds_left(const struct pairing *pairing)
{
    int retests_from = MAX_OF(pairing_coverage_rounds(pairing), pairing->record->alone_after);
    return retests_from + MAX_RETEST_ROUNDS - pairing->record->round;
}

void pairing_begin(struct pairing *pairing)
{
    const struct pair_log *record = pairing->record;
    bool over = pairing_rounds_left(pairing) <= 0 ||
                (record->round >= MAX_ALL_FAILED_ROUNDS && pair_log_all_failed(record));
    pairing_free(pairing);
    pairing->taken = xcalloc((size_t)record->unit_count, sizeof *pairing->taken);
    for (int i = 0; i < record->unit_count; i++)
        pairing->taken[i] = over || !unit_active(&record->units[i]);
}

bool pairing_end(struct pairing *pairing)
{
    pairing->record->round += pairing->count > 0;
    return pairing->count > 0;
}
