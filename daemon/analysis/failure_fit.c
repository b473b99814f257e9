/* After each round, the units are divided into sides (sides.h). Broken units are looked for first,
 * and the sides are found again without them until no more turn up. Then come the paths that failed
 * twice within a side. Sides other than the largest are withdrawn last, once all have met each
 * other or have had enough rounds to. */
#include "daemon/analysis/failure_fit.h"

#include <stdlib.h>

#include "daemon/analysis/sides.h"

/* Rounds after which the sides are taken as they are, though not all have met. */
enum {
    ROUNDS_FOR_MANY_SIDES = 5,
    ROUNDS_FOR_FEW_SIDES = 20,
};

bool failure_fit_unexplained(const struct pair_log *record, const struct path *path)
{
    return path->failures > 0 && path->health != HEALTH_BROKEN && path_active(record, path);
}

static bool is_open(const struct pair_log *record, const struct path *path)
{
    return failure_fit_unexplained(record, path) && path->last_failure > path->last_pass;
}

bool failure_fit_any_open(const struct pair_log *record)
{
    for (size_t i = 0; i < record->failed_count; i++)
        if (is_open(record, &record->paths[record->failed[i]]))
            return true;
    return false;
}

static bool counts_against(const struct pair_log *record, const struct path *path,
                           const struct unit *unit)
{
    return path->last_failure > unit->last_pass && failure_fit_unexplained(record, path);
}

int failure_fit_streak(const struct pair_log *record, int unit)
{
    const struct unit *own = &record->units[unit];
    int streak = 0;
    for (size_t i = 0; own->last_failure > own->last_pass && i < own->met_count; i++)
        streak += counts_against(record, &record->paths[own->met[i].path], own);
    return streak;
}

static bool ends_worked_since(const struct pair_log *record, const struct path *path)
{
    return record->units[path->a].last_pass > path->first_failure &&
           record->units[path->b].last_pass > path->first_failure;
}

bool failure_fit_awaits_retest(const struct pair_log *record, const struct path *path)
{
    return is_open(record, path) && ends_worked_since(record, path);
}

static bool has_worked(const struct unit *unit)
{
    return unit_active(unit) && unit->last_pass > 0;
}

/* A partner that worked before and now fails with others too proves nothing: the whole network
 * may have gone down. */
static bool is_known_good(const struct pair_log *record, int partner, const struct path *path)
{
    const struct unit *unit = &record->units[partner];
    return unit->last_pass > path->last_failure ||
           (unit->last_pass > 0 && failure_fit_streak(record, partner) == 1);
}

/* A unit's failures with partners that work. */
struct own_failures {
    int partners, tests;
    int first, last; /* rounds */
};

static struct own_failures count_own_failures(const struct pair_log *record, int index)
{
    const struct unit *unit = &record->units[index];
    struct own_failures own = {.first = record->round};
    for (const struct partner *partner = unit->met; partner < unit->met + unit->met_count;
         partner++) {
        const struct path *path = &record->paths[partner->path];
        if (counts_against(record, path, unit) && is_known_good(record, partner->unit, path)) {
            own.partners++;
            own.tests += path->failures;
            own.first = MIN_OF(own.first, path->last_failure);
            own.last = MAX_OF(own.last, path->last_failure);
        }
    }
    return own;
}

int failure_fit_partners(const struct pair_log *record, int unit)
{
    return count_own_failures(record, unit).partners;
}

/* An outage would explain them, unless others passed while they went on. */
static bool outage_ruled_out(const struct pair_log *record, const struct own_failures *own)
{
    return !record->outages || pair_log_any_passed(record, own->first, own->last);
}

bool failure_fit_awaits_control(const struct pair_log *record, int unit)
{
    const struct own_failures own = count_own_failures(record, unit);
    return own.partners >= PARTNERS_NEEDED && !outage_ruled_out(record, &own) &&
           pair_log_any_passed(record, own.last, record->round);
}

/* A pair that may well be cut off together is expected to pass. */
static bool is_last_chance(const struct pair_log *record, int unit, int partner)
{
    return record->units[unit].last_pass < record->trouble_since &&
           failure_fit_streak(record, unit) >= PARTNERS_WANTED - 1 &&
           failure_fit_partners(record, unit) > 0 && !record->units[partner].apart &&
           failure_fit_streak(record, partner) == 0;
}

bool failure_fit_at_stake(const struct pair_log *record, const struct pair *pair)
{
    if (is_last_chance(record, pair->a, pair->b))
        return !record->units[pair->a].eased;
    if (is_last_chance(record, pair->b, pair->a))
        return !record->units[pair->b].eased;
    const struct path *path = pair_log_path(record, pair->a, pair->b);
    return path && failure_fit_awaits_retest(record, path) && !path->eased;
}

/* The round since which an open path has been failing, or a later one. */
static int failing_since(const struct path *path)
{
    return path->last_pass > path->first_failure ? path->last_failure : path->first_failure;
}

/* A new failure within a side puts the passes before it in doubt. */
static struct sides find_current_sides(struct pair_log *record)
{
    if (record->side_count == 0)
        record->trouble_since = record->round;
    struct sides sides = sides_find(record);
    int since = record->trouble_since;
    for (size_t i = 0; i < record->failed_count; i++) {
        const struct path *path = &record->paths[record->failed[i]];
        if (is_open(record, path) && sides.side_of[path->a] == sides.side_of[path->b])
            since = MAX_OF(since, failing_since(path));
    }
    if (since == record->trouble_since)
        return sides;
    record->trouble_since = since;
    sides_free(&sides);
    return sides_find(record);
}

/* When a switch is cut off, its hosts fail with everyone but each other. */
static bool fails_with_its_whole_leaf(const struct pair_log *record, const struct sides *sides,
                                      int unit)
{
    struct ranks failed = {0};
    sides_failed_on_leaf(sides, record, unit, &failed);
    bool all = sides->at[sides->side_of[unit]].size == 1 &&
               (int)failed.count == sides->leaves[sides->leaf_of[unit]].side_count - 1;
    ranks_free(&failed);
    return all;
}

/* Without a topology, these are the likeliest to share its leaf. That matters for an uplink that
 * fails only at times, which makes no sides. */
static bool neighbours_tried(const struct pair_log *record, int unit)
{
    for (int next = unit - 1; !record->wired && next <= unit + 1; next += 2) {
        if (next < 0 || next == record->unit_count || !has_worked(&record->units[next]) ||
            record->units[next].health != HEALTH_CLEAR)
            continue;
        const struct path *path = pair_log_path(record, unit, next);
        if (!path ||
            (path->health != HEALTH_BROKEN && path->last_failure <= record->units[unit].last_pass))
            return false;
    }
    return true;
}

/* Returns whether any is broken. */
static bool review_units(struct pair_log *record, const struct sides *sides)
{
    struct ranks broken = {0};
    int working = 0;
    for (int i = 0; i < record->unit_count; i++)
        working += has_worked(&record->units[i]);
    for (int i = 0; i < record->unit_count; i++) {
        struct unit *unit = &record->units[i];
        if (failure_fit_streak(record, i) < PARTNERS_NEEDED)
            continue;
        const struct own_failures own = count_own_failures(record, i);
        int available = working - has_worked(unit);
        if (own.partners < MAX_OF(MIN_OF(available, PARTNERS_WANTED), PARTNERS_NEEDED) ||
            !outage_ruled_out(record, &own) || !fails_with_its_whole_leaf(record, sides, i) ||
            sides_may_be_misplaced(sides, record, i) || !neighbours_tried(record, i))
            continue;
        ranks_add(&broken, i);
        unit->partners = own.partners;
        unit->tests = own.tests;
    }
    for (size_t i = 0; i < broken.count; i++)
        record->units[broken.at[i]].health = HEALTH_BROKEN;
    bool any = broken.count > 0;
    ranks_free(&broken);
    return any;
}

static void review_paths(struct pair_log *record, const struct sides *sides)
{
    for (size_t i = 0; i < record->failed_count; i++) {
        struct path *path = &record->paths[record->failed[i]];
        if (path->failures > 1 && path_active(record, path) && ends_worked_since(record, path) &&
            sides->side_of[path->a] == sides->side_of[path->b])
            path->health = HEALTH_BROKEN;
    }
}

static bool all_sides_have_met(const struct pair_log *record, const struct sides *sides)
{
    for (int i = 0; i < sides->count; i++)
        if (i != sides->largest && (!sides_is_cut_off(record, &sides->at[i]) ||
                                    (int)sides->at[i].failed_with.count < sides->count - 1))
            return false;
    return true;
}

/* For all sides to meet takes as many rounds as there are sides, and each waits for a deadline. */
static bool sides_have_had_their_time(const struct pair_log *record, const struct sides *sides)
{
    bool still_joining = sides->count < record->side_count - record->side_count / 8;
    int rounds = sides->count > FEW_SIDES ? ROUNDS_FOR_MANY_SIDES : ROUNDS_FOR_FEW_SIDES;
    if (still_joining || !pair_log_any_passed(record, record->round - 1, record->round) ||
        !pair_log_any_passed(record, record->trouble_since - 1, record->round - rounds))
        return false;
    for (int i = 0; i < sides->count; i++)
        if (i != sides->largest && sides->at[i].failed_paths < PARTNERS_WANTED)
            return false;
    return true;
}

static void review_sides(struct pair_log *record, const struct sides *sides)
{
    bool final = all_sides_have_met(record, sides) || sides_have_had_their_time(record, sides);
    int *numbers = xcalloc((size_t)sides->count, sizeof *numbers);
    for (int i = 0; i < record->unit_count; i++) {
        struct unit *unit = &record->units[i];
        int side = sides->side_of[i];
        bool outside = side != NO_SIDE && side != sides->largest;
        unit->apart = outside && sides->at[side].apart;
        if (!outside || !final)
            continue;
        if (numbers[side] == 0)
            numbers[side] = i + 1;
        unit->cut_off = numbers[side];
        unit->withdrawn = true;
    }
    free(numbers);
}

void failure_fit_review(struct pair_log *record)
{
    if (!failure_fit_any_open(record)) {
        record->side_count = 0;
        return;
    }
    struct sides sides = find_current_sides(record);
    while (review_units(record, &sides)) {
        sides_free(&sides);
        sides = sides_find(record);
    }
    review_paths(record, &sides);
    review_sides(record, &sides);
    record->side_count = failure_fit_any_open(record) ? sides.count : 0;
    sides_free(&sides);
}
