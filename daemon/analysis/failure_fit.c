#include "daemon/analysis/failure_fit.h"

enum {
    PARTNERS_WANTED = 3,
    PARTNERS_NEEDED = 2, /* where no more units work */
};

bool failure_fit_unexplained(const struct pair_log *record, const struct path *path)
{
    return path->failures > 0 && path->health != HEALTH_BROKEN && path_active(record, path);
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
    return failure_fit_unexplained(record, path) && path->last_failure > path->last_pass &&
           ends_worked_since(record, path);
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

/* When a switch is cut off, its hosts fail with everyone but each other. So a unit must also have
 * failed with those that it is most likely to work with: its neighbours. */
static bool neighbours_tried(const struct pair_log *record, int unit)
{
    for (int neighbour = unit - 1; neighbour <= unit + 1; neighbour += 2) {
        if (neighbour < 0 || neighbour == record->unit_count ||
            !has_worked(&record->units[neighbour]) ||
            record->units[neighbour].health != HEALTH_CLEAR)
            continue;
        const struct path *path = pair_log_path(record, unit, neighbour);
        if (!path || (!path->skipped && path->last_failure <= record->units[unit].last_pass))
            return false;
    }
    return true;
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

bool failure_fit_at_stake(const struct pair_log *record, const struct pair *pair)
{
    const int ends[] = {pair->a, pair->b};
    /* A partner whose own state is still open may turn out good, and then count after all. */
    for (size_t i = 0; i < COUNT_OF(ends); i++)
        if (failure_fit_streak(record, ends[i]) >= PARTNERS_WANTED - 1 &&
            count_own_failures(record, ends[i]).partners > 0)
            return !record->units[ends[i]].eased;
    const struct path *path = pair_log_path(record, pair->a, pair->b);
    return path && failure_fit_awaits_retest(record, path) && !path->eased;
}

static void review_unit(struct pair_log *record, int index, int working)
{
    struct unit *unit = &record->units[index];
    const struct own_failures own = count_own_failures(record, index);
    int available = working - has_worked(unit);
    if (own.partners < MAX_OF(MIN_OF(available, PARTNERS_WANTED), PARTNERS_NEEDED) ||
        !outage_ruled_out(record, &own) || !neighbours_tried(record, index))
        return;
    unit->health = HEALTH_BROKEN;
    unit->partners = own.partners;
    unit->tests = own.tests;
}

void failure_fit_review(struct pair_log *record)
{
    int working = 0;
    for (int i = 0; i < record->unit_count; i++)
        working += has_worked(&record->units[i]);
    for (int i = 0; i < record->unit_count; i++)
        if (failure_fit_streak(record, i) >= PARTNERS_NEEDED)
            review_unit(record, i, working);

    for (size_t i = 0; i < record->failed_count; i++) {
        struct path *path = &record->paths[record->failed[i]];
        if (path->failures > 1 && path_active(record, path) && ends_worked_since(record, path))
            path->health = HEALTH_BROKEN;
    }
}
