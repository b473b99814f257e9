#include "daemon/strategy/host_alone.h"

#include <math.h>

#include "proto/util/stats.h"

enum {
    CONTROLS = 3 /* for each host in question */
};

static void add_controls(const struct pair_log *record, int likeness, struct ranks *units)
{
    for (int i = 0, found = 0; i < record->unit_count && found < CONTROLS; i++) {
        const struct unit *unit = &record->units[i];
        if (unit->likeness == likeness && unit_active(unit) && unit->speed.proofs > 0) {
            ranks_add(units, i);
            found++;
        }
    }
}

void host_alone_plan(const struct pair_evidence *evidence, struct ranks *units, struct round *round)
{
    const struct pair_table *whole = &evidence->whole;
    const struct pair_log *record = &whole->record;
    for (int i = 0; !record->wired && !record->noisy && i < record->unit_count; i++) {
        if (whole->units[i].count > 1 && unit_is_reported_slow(&record->units[i])) {
            ranks_add(units, i);
            add_controls(record, record->units[i].likeness, units);
        }
    }
    for (size_t i = 0; i < units->count; i++)
        round_add(round, &whole->units[units->at[i]], NULL);
    round_explain(round, "testing slow hosts by themselves");
}

/* NaN, which clears nobody, if the task did not finish. */
static double speed_of(const struct task_result *result)
{
    return result->end == TASK_FINISHED && result->busbw > 0 ? log(result->busbw) : NAN;
}

static double speed_of_controls(const struct pair_log *record, int likeness,
                                const struct ranks *units, const struct round *round)
{
    struct samples speeds = {0};
    for (size_t i = 0; i < units->count; i++) {
        const struct unit *unit = &record->units[units->at[i]];
        if (unit->likeness == likeness && unit->speed.proofs > 0)
            samples_add(&speeds, speed_of(&round->results[i]));
    }
    double speed = samples_median(&speeds);
    samples_free(&speeds);
    return speed;
}

void host_alone_review(struct pair_evidence *evidence, const struct ranks *units,
                       const struct round *round)
{
    struct pair_log *record = &evidence->whole.record;
    for (size_t i = 0; i < units->count; i++) {
        struct unit *unit = &record->units[units->at[i]];
        double deficit =
            speed_of_controls(record, unit->likeness, units, round) - speed_of(&round->results[i]);
        if (unit_is_reported_slow(unit) && deficit < unit->speed.deficit / 2) {
            unit->excused = true;
            unit->health = HEALTH_CLEAR;
        }
    }
}
