#include "daemon/analysis/pair_log.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

void pair_log_init(struct pair_log *record, int unit_count)
{
    *record = (struct pair_log){
        .units = xcalloc((size_t)unit_count, sizeof *record->units),
        .unit_count = unit_count,
    };
}

void pair_log_free(struct pair_log *record)
{
    for (int i = 0; i < record->unit_count; i++)
        free(record->units[i].met);
    free(record->units);
    free(record->paths);
    free(record->failed);
    free(record->timings);
    free(record->passing_rounds);
}

/* Where `partner` is among those that the unit has met, or belongs. */
static size_t partner_position(const struct unit *unit, int partner)
{
    size_t low = 0, high = unit->met_count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (unit->met[middle].unit < partner)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct path *pair_log_path(const struct pair_log *record, int a, int b)
{
    const struct unit *unit = &record->units[a];
    size_t position = partner_position(unit, b);
    if (position == unit->met_count || unit->met[position].unit != b)
        return NULL;
    return &record->paths[unit->met[position].path];
}

static void add_partner(struct unit *unit, struct partner partner)
{
    size_t position = partner_position(unit, partner.unit);
    unit->met = array_grow(unit->met, unit->met_count, sizeof partner);
    memmove(unit->met + position + 1, unit->met + position,
            (unit->met_count++ - position) * sizeof partner);
    unit->met[position] = partner;
}

static struct path *add_path(struct pair_log *record, int a, int b)
{
    add_partner(&record->units[a], (struct partner){b, (int)record->path_count});
    add_partner(&record->units[b], (struct partner){a, (int)record->path_count});
    struct path *path = ARRAY_PUSH(record->paths, record->path_count);
    path->a = MIN_OF(a, b);
    path->b = MAX_OF(a, b);
    return path;
}

void pair_log_skip(struct pair_log *record, int a, int b)
{
    if (pair_log_path(record, a, b))
        return;
    struct path *path = add_path(record, a, b);
    path->skipped = true;
    path->health = HEALTH_BROKEN;
}

void pair_log_note_eased(struct pair_log *record, const struct pair *pair)
{
    struct path *path = pair_log_path(record, pair->a, pair->b);
    record->units[pair->a].eased = record->units[pair->b].eased = true;
    if (path)
        path->eased = true;
}

static void add_timing(struct pair_log *record, struct path *path, const struct pair *pair,
                       double speed)
{
    *ARRAY_PUSH(record->timings, record->timing_count) = (struct timing){
        (int)(path - record->paths),
        record->round,
        speed,
        pair->pattern,
        pair->link,
        pair->sharers,
        pair->doubted,
        .fresh = {record->units[path->a].restarted, record->units[path->b].restarted}};
    path->timings++;
    path->timing_sum += speed;
}

void pair_log_record(struct pair_log *record, const struct pair *pair, bool passed, double speed)
{
    assert(pair->a != pair->b && record->round > 0);
    struct unit *a = &record->units[pair->a], *b = &record->units[pair->b];
    struct path *path = pair_log_path(record, pair->a, pair->b);
    if (!path)
        path = add_path(record, pair->a, pair->b);
    a->restarted |= pair->fresh && a->last_pass > 0;
    b->restarted |= pair->fresh && b->last_pass > 0;
    if (!passed) {
        if (path->failures++ == 0) {
            path->first_failure = record->round;
            *ARRAY_PUSH(record->failed, record->failed_count) = (int)(path - record->paths);
        }
        path->last_failure = a->last_failure = b->last_failure = record->round;
        return;
    }
    if (!pair_log_any_passed(record, record->round - 1, record->round))
        *ARRAY_PUSH(record->passing_rounds, record->passing_round_count) = record->round;
    path->passes++;
    path->last_pass = a->last_pass = b->last_pass = record->round;
    if (speed > 0 && isfinite(speed))
        add_timing(record, path, pair, log(speed));
}

bool pair_log_any_passed(const struct pair_log *record, int after, int through)
{
    for (size_t i = record->passing_round_count; i-- > 0 && record->passing_rounds[i] > after;)
        if (record->passing_rounds[i] <= through)
            return true;
    return false;
}

bool pair_log_all_failed(const struct pair_log *record)
{
    return record->failed_count > 0 && record->passing_round_count == 0;
}
