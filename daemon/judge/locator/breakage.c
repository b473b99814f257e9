#include "daemon/judge/locator/breakage.h"

enum {
    WITNESSES_WANTED = 3,
    WITNESSES_NEEDED = 2, /* where no more units work */
};

bool breakage_unexplained(const struct ledger *ledger, const struct path *path)
{
    return path->failures > 0 && path->health != HEALTH_BROKEN && path_active(ledger, path);
}

static bool counts_against(const struct ledger *ledger, const struct path *path,
                           const struct unit *unit)
{
    return path->last_failure > unit->last_pass && breakage_unexplained(ledger, path);
}

int breakage_streak(const struct ledger *ledger, int unit)
{
    const struct unit *own = &ledger->units[unit];
    int streak = 0;
    for (size_t i = 0; own->last_failure > own->last_pass && i < own->tie_count; i++)
        streak += counts_against(ledger, &ledger->paths[own->ties[i].path], own);
    return streak;
}

static bool ends_worked_since(const struct ledger *ledger, const struct path *path)
{
    return ledger->units[path->a].last_pass > path->first_failure &&
           ledger->units[path->b].last_pass > path->first_failure;
}

bool breakage_awaits_retest(const struct ledger *ledger, const struct path *path)
{
    return breakage_unexplained(ledger, path) && path->last_failure > path->last_pass &&
           ends_worked_since(ledger, path);
}

static bool has_worked(const struct unit *unit)
{
    return unit_active(unit) && unit->last_pass > 0;
}

/* A partner that worked before and now fails with others too proves nothing: the whole network
 * may have gone down. */
static bool is_witness(const struct ledger *ledger, int partner, const struct path *path)
{
    const struct unit *unit = &ledger->units[partner];
    return unit->last_pass > path->last_failure ||
           (unit->last_pass > 0 && breakage_streak(ledger, partner) == 1);
}

/* When a switch is cut off, its hosts fail with everyone but each other. So a unit must also have
 * failed with those that it is most likely to work with: its neighbours. */
static bool neighbours_tried(const struct ledger *ledger, int unit)
{
    for (int neighbour = unit - 1; neighbour <= unit + 1; neighbour += 2) {
        if (neighbour < 0 || neighbour == ledger->unit_count ||
            !has_worked(&ledger->units[neighbour]) ||
            ledger->units[neighbour].health != HEALTH_CLEAR)
            continue;
        const struct path *path = ledger_path(ledger, unit, neighbour);
        if (!path || (!path->barred && path->last_failure <= ledger->units[unit].last_pass))
            return false;
    }
    return true;
}

static void review_unit(struct ledger *ledger, int index, int working)
{
    struct unit *unit = &ledger->units[index];
    int witnesses = 0, failures = 0;
    for (const struct tie *tie = unit->ties; tie < unit->ties + unit->tie_count; tie++) {
        const struct path *path = &ledger->paths[tie->path];
        if (counts_against(ledger, path, unit) && is_witness(ledger, tie->partner, path)) {
            witnesses++;
            failures += path->failures;
        }
    }
    int available = working - has_worked(unit);
    if (witnesses < MAX_OF(MIN_OF(available, WITNESSES_WANTED), WITNESSES_NEEDED) ||
        !neighbours_tried(ledger, index))
        return;
    unit->health = HEALTH_BROKEN;
    unit->partners = witnesses;
    unit->tests = failures;
}

void breakage_review(struct ledger *ledger)
{
    int working = 0;
    for (int i = 0; i < ledger->unit_count; i++)
        working += has_worked(&ledger->units[i]);
    for (int i = 0; i < ledger->unit_count; i++)
        if (breakage_streak(ledger, i) >= WITNESSES_NEEDED)
            review_unit(ledger, i, working);

    for (size_t i = 0; i < ledger->failed_count; i++) {
        struct path *path = &ledger->paths[ledger->failed[i]];
        if (path->failures > 1 && path_active(ledger, path) && ends_worked_since(ledger, path))
            path->health = HEALTH_BROKEN;
    }
}
