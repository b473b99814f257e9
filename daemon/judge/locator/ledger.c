#include "daemon/judge/locator/ledger.h"

#include <math.h>
#include <stdlib.h>

void ledger_init(struct ledger *ledger, int unit_count)
{
    *ledger = (struct ledger){
        .units = xcalloc((size_t)unit_count, sizeof *ledger->units),
        .unit_count = unit_count,
    };
}

void ledger_free(struct ledger *ledger)
{
    for (int i = 0; i < ledger->unit_count; i++)
        free(ledger->units[i].ties);
    free(ledger->units);
    free(ledger->paths);
    free(ledger->failed);
    free(ledger->timings);
}

/* Where the tie to `partner` is, or belongs. */
static size_t tie_position(const struct unit *unit, int partner)
{
    size_t low = 0, high = unit->tie_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (unit->ties[middle].partner < partner)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct path *ledger_path(const struct ledger *ledger, int a, int b)
{
    const struct unit *unit = &ledger->units[a];
    size_t position = tie_position(unit, b);
    if (position == unit->tie_count || unit->ties[position].partner != b)
        return NULL;
    return &ledger->paths[unit->ties[position].path];
}

static void add_tie(struct unit *unit, struct tie tie)
{
    size_t position = tie_position(unit, tie.partner);
    unit->ties = array_grow(unit->ties, unit->tie_count, sizeof tie);
    memmove(unit->ties + position + 1, unit->ties + position,
            (unit->tie_count++ - position) * sizeof tie);
    unit->ties[position] = tie;
}

static struct path *add_path(struct ledger *ledger, int a, int b)
{
    add_tie(&ledger->units[a], (struct tie){b, (int)ledger->path_count});
    add_tie(&ledger->units[b], (struct tie){a, (int)ledger->path_count});
    struct path *path = ARRAY_PUSH(ledger->paths, ledger->path_count);
    path->a = MIN_OF(a, b);
    path->b = MAX_OF(a, b);
    return path;
}

void ledger_bar(struct ledger *ledger, int a, int b)
{
    if (ledger_path(ledger, a, b))
        return;
    struct path *path = add_path(ledger, a, b);
    path->barred = true;
    path->health = HEALTH_BROKEN;
}

static void add_timing(struct ledger *ledger, struct path *path, double speed)
{
    *ARRAY_PUSH(ledger->timings, ledger->timing_count) =
        (struct timing){(int)(path - ledger->paths), speed};
    if (path->timings++ == 0)
        path->first_timing = speed;
    path->timing_sum += speed;
}

void ledger_record(struct ledger *ledger, const struct pair *pair, bool passed, double speed)
{
    struct unit *a = &ledger->units[pair->a], *b = &ledger->units[pair->b];
    struct path *path = ledger_path(ledger, pair->a, pair->b);
    if (!path)
        path = add_path(ledger, pair->a, pair->b);
    path->sought |= pair->sought;
    if (!passed) {
        if (path->failures++ == 0) {
            path->first_failure = ledger->round;
            *ARRAY_PUSH(ledger->failed, ledger->failed_count) = (int)(path - ledger->paths);
        }
        path->last_failure = a->last_failure = b->last_failure = ledger->round;
        return;
    }
    path->passes++;
    path->last_pass = a->last_pass = b->last_pass = ledger->round;
    if (speed > 0 && isfinite(speed))
        add_timing(ledger, path, log(speed));
}
