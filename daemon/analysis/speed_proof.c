/* What it takes to call a suspect slow. A stray is a slow timing of two units that are fast with
 * others: the work of a hash collision, a full uplink or a bad path.
 *
 * A unit    is slow with several sound partners, beyond the noise, in fresh processes and under a
 *           light load; and so often that strays, at the rate that others have them, would not do
 *           it. It is also slow inside its leaf, and with the other suspects there, or anywhere if
 *           leaves are not known: hosts behind one slow uplink are fast with each other. And at
 *           least once, the other pairs of its round cannot have been the reason.
 * A leaf    has only such units, or so many that its own pairs are enough.
 * A path    is judged in speed_paths.c.
 *
 * A host's several NICs are retested at once, and their flows may meet on a hashed uplink. So what
 * such collisions could explain takes more tests, each of which hashes them anew. */
#include <math.h>
#include <stdlib.h>

#include "daemon/analysis/speed_fit.h"
#include "proto/util/stats.h"

/* Shares of timings that are strays. From the last on, they hide a unit that is no slower than
 * they. */
static const double SOME_STRAYS = 0.02, COMMON_STRAYS = 0.1, TOO_MANY_STRAYS = 0.25;
/* Some units have more than their share of strays: this many times, let us say. */
static const double STRAY_CLUSTERING = 2;
/* A stray with this share of a unit's deficit is as slow as the unit. */
static const double AS_SLOW = 0.85;

enum {
    PARTNERS_WANTED = 3,
    PARTNERS_NEEDED = 2,
    MOST_MEETINGS = 7, /* among more suspects, these would have shown a group */
    MEETINGS_PAST_CUT = 2,
    QUIET_TESTS_NEEDED = 2,
};

/* The deficits of timings whose units are known to be sound from other timings. */
struct controls {
    struct samples all, counted, quiet, crossing;
};

static bool is_control(const struct speed_fit *fit, const struct pair_log *record,
                       const struct timing *timing)
{
    const struct path *path = &record->paths[timing->path];
    int own = timing->deficit < speed_doubt(&fit->level) / 2;
    return !timing->explained && !timing->doubted && speed_fit_class(fit, record, timing) &&
           record->units[path->a].speed.proofs > own && record->units[path->b].speed.proofs > own;
}

/* On an uneven fabric most units are retested, and nearly all of those are sound. */
static bool is_first_try(const struct speed_fit *fit, const struct pair_log *record,
                         const struct timing *timing, bool *tried)
{
    const struct path *path = &record->paths[timing->path];
    bool first = !tried[path->a] && !tried[path->b];
    tried[path->a] = tried[path->b] = true;
    return first && fit->uneven && !timing->doubted && speed_fit_class(fit, record, timing);
}

static struct controls collect_controls(struct speed_fit *fit, const struct pair_log *record)
{
    struct controls controls = {0};
    bool *tried = xcalloc((size_t)record->unit_count, sizeof *tried);
    PAIR_LOG_FOREACH_TIMING(timing, record) {
        bool control = is_control(fit, record, timing);
        if (control)
            samples_add(&controls.all, timing->deficit);
        if (!speed_fit_counts(fit, record, timing))
            continue;
        if ((is_first_try(fit, record, timing, tried) && record->unit_count > SMALL_LOG) || control)
            samples_add(&controls.counted, timing->deficit);
        if (control && timing->sharers <= speed_fit_quiet_load(record))
            samples_add(&controls.quiet, timing->deficit);
        if (control && timing->link == LINK_UPLINKS)
            samples_add(&controls.crossing, timing->deficit);
        if (control && speed_fit_is_light(fit, record, timing))
            fit->last_control = timing->round;
    }
    free(tried);
    samples_sort(&controls.all);
    samples_sort(&controls.counted);
    samples_sort(&controls.quiet);
    samples_sort(&controls.crossing);
    return controls;
}

static double count_above(const struct samples *sorted, double deficit)
{
    size_t low = 0, high = sorted->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (sorted->at[middle] <= deficit)
            low = middle + 1;
        else
            high = middle;
    }
    return (double)(sorted->count - low);
}

static double share_above(const struct samples *sorted, double deficit)
{
    return sorted->count ? count_above(sorted, deficit) / (double)sorted->count : 0;
}

static double as_slow_as(const struct speed_fit *fit, const struct unit *unit)
{
    return MAX_OF(AS_SLOW * unit->speed.best, speed_fit_window(fit));
}

/* The chance that a sound unit does as badly as this one, with all of its partners. */
static double stray_chance(const struct speed_fit *fit, const struct controls *controls,
                           const struct unit *unit)
{
    double deficit = as_slow_as(fit, unit);
    bool outside =
        unit->leaf != NO_PART && unit->speed.inside_tests == 0 && controls->crossing.count > 0;
    double overall = share_above(outside ? &controls->crossing : &controls->counted, deficit);
    double quiet =
        (count_above(&controls->quiet, deficit) + overall) / ((double)controls->quiet.count + 1);
    int quiet_tests = fit->uneven && !fit->strays_persist
                          ? MIN_OF(unit->speed.quiet_tests, unit->speed.partners)
                          : 0;
    return pow(STRAY_CLUSTERING * quiet, quiet_tests) *
           pow(fmin(STRAY_CLUSTERING * overall, 1), unit->speed.partners - quiet_tests);
}

/* What is known of all like units together. Only those are each other's partners. */
struct health_counts {
    int suspects, sound, past_cut;
};

/* One for each likeness. */
static struct health_counts *count_health(const struct speed_fit *fit,
                                          const struct pair_log *record)
{
    struct health_counts *all = xcalloc(fit->class_count / LINK_KIND_COUNT, sizeof *all);
    for (const struct unit *unit = record->units; unit < record->units + record->unit_count;
         unit++) {
        bool sound = unit_active(unit) && unit->speed.proofs > 0;
        struct health_counts *counts = &all[unit->likeness];
        counts->suspects += unit->health == HEALTH_SUSPECT;
        counts->sound += sound;
        counts->past_cut += sound && speed_fit_may_be_past_cut(unit);
    }
    return all;
}

/* A leaf of the topology may really be several switches, one of which has a slow uplink. */
static bool has_yet_to_meet_leaf(const struct pair_log *record, const struct unit *unit)
{
    int suspects = 0, met = 0, index = (int)(unit - record->units);
    for (int i = 0; unit->leaf != NO_PART && i < record->unit_count; i++) {
        const struct unit *other = &record->units[i];
        if (i == index || other->leaf != unit->leaf || other->likeness != unit->likeness ||
            !unit_active(other) || !speed_fit_may_share_cause(unit, other))
            continue;
        suspects++;
        met += pair_log_path(record, index, i) != NULL;
    }
    return met < MIN_OF(suspects, MOST_MEETINGS);
}

static void count_partners(const struct pair_log *record, const struct health_counts *counts,
                           struct unit *unit)
{
    int past_cut = 0;
    for (const struct partner *met = unit->met; met < unit->met + unit->met_count; met++) {
        const struct unit *partner = &record->units[met->unit];
        if (partner->likeness != unit->likeness ||
            !path_is_timed(record, &record->paths[met->path]))
            continue;
        unit->speed.partners += partner->speed.proofs > 0 && record->paths[met->path].counts;
        unit->speed.meetings += partner->health != HEALTH_CLEAR;
        past_cut += speed_fit_may_be_past_cut(partner);
    }
    unit->speed.unmet = record->wired
                            ? has_yet_to_meet_leaf(record, unit)
                            : (unit->speed.meetings < MIN_OF(counts->suspects - 1, MOST_MEETINGS) ||
                               past_cut < MIN_OF(counts->past_cut, MEETINGS_PAST_CUT));
}

/* Where slow paths are about, a sound unit may have more than its share. */
static int partners_needed(const struct speed_fit *fit, const struct pair_log *record,
                           const struct controls *controls, const struct health_counts *counts,
                           const struct unit *unit)
{
    if (record->wired)
        return PARTNERS_NEEDED;
    bool paths = fit->relief != RELIEF_SEEN &&
                 share_above(&controls->all, as_slow_as(fit, unit)) > SOME_STRAYS;
    return MAX_OF(MIN_OF(counts->sound, paths ? MOST_TESTS : PARTNERS_WANTED), PARTNERS_NEEDED);
}

/* The other units like it that take part: on its leaf, or else on others. */
static int count_like(const struct pair_log *record, const struct unit *unit, bool on_leaf)
{
    int count = 0;
    for (const struct unit *other = record->units; other < record->units + record->unit_count;
         other++)
        count += other != unit && unit_active(other) && other->likeness == unit->likeness &&
                 (other->leaf == unit->leaf) == on_leaf;
    return count;
}

/* It cannot be tested inside its leaf, but a slow leaf would have shown with others there, which
 * are as fast as pairs of their like elsewhere. */
static bool is_odd_on_its_leaf(const struct pair_log *record, const struct unit *unit)
{
    if (unit->leaf == NO_PART || count_like(record, unit, true) > 0)
        return unit->leaf == NO_PART;
    for (const struct unit *mate = record->units; mate < record->units + record->unit_count; mate++)
        if (mate->leaf == unit->leaf && unit_active(mate) && mate->health == HEALTH_CLEAR &&
            count_like(record, mate, false) > 1)
            return true;
    return false;
}

/* Without a topology this would hold up every slow host, so a gross loss is taken for its own. */
static bool may_only_collide(const struct pair_log *record, const struct unit *unit)
{
    const struct unit_speed *speed = &unit->speed;
    return pair_log_has_several_nics(record) && !record->inside_only &&
           speed->tests < TESTS_IF_COLLIDING &&
           (record->wired ? speed->inside_tests == 0 : speed->best < MOST_BY_COLLISION);
}

static bool is_proved_slow(const struct speed_fit *fit, const struct pair_log *record,
                           const struct controls *controls, const struct health_counts *counts,
                           const struct unit *unit)
{
    const struct unit_speed *speed = &unit->speed;
    const struct speed_level level = speed_fit_level_of(fit, unit);
    if (speed->tests < LEAST_TESTS || speed->fresh_tests == 0 || speed->light_tests == 0 ||
        speed->lacks_partners || speed->partners < PARTNERS_NEEDED || speed->unmet ||
        may_only_collide(record, unit))
        return false;
    if (speed->best < speed->deficit / 3)
        return false; /* whatever holds it back, it is not its own */
    if (fit->uneven && speed->quiet_tests < QUIET_TESTS_NEEDED)
        return false;
    if (record->wired && speed->inside_tests == 0 && !is_odd_on_its_leaf(record, unit))
        return false;
    /* The last suspects share leaves, so their strays overstate the rate for one that is left. */
    bool always = !fit->strays_persist && speed->best > GROSS_SLOWDOWN &&
                  MIN_OF(speed->quiet_tests, speed->partners) >= MOST_TESTS;
    return (counts->suspects <= counts->sound || speed->deficit >= GROSS_SLOWDOWN) &&
           (always || stray_chance(fit, controls, unit) * record->unit_count < SPEED_RISK) &&
           speed_confirms(&level, speed->deficit, speed->tests, pair_log_candidates(record));
}

/* Among many units, controls run beside the suspects, and would be as slow. */
static bool is_slow_by_itself(const struct speed_fit *fit, const struct pair_log *record,
                              const struct unit *unit)
{
    if (record->unit_count > SMALL_LOG)
        return true;
    PAIR_LOG_FOREACH_TIMING(timing, record) {
        const struct unit *a = &record->units[record->paths[timing->path].a];
        const struct unit *b = &record->units[record->paths[timing->path].b];
        if ((a == unit || b == unit) && a->speed.proofs + b->speed.proofs > 0 &&
            speed_fit_counts(fit, record, timing) &&
            speed_sharing_ruled_out(record, timing, unit->speed.deficit))
            return true;
    }
    return false;
}

/* The timings of one leaf's units. */
struct leaf_speed {
    int units, suspects, tested_outside;
    int least_timings, timings, fresh_timings, partners;
    double sum;
    double chance; /* that strays explain its units' tests outside it */
};

static bool leaf_is_proved_slow(const struct speed_fit *fit, const struct pair_log *record,
                                const struct leaf_speed *leaf, const struct unit *unit)
{
    const struct speed_level level = speed_fit_level_of(fit, unit);
    /* A pair inside it was counted at both ends. */
    int tests = leaf->units > 1 ? leaf->timings / 2 : leaf->timings;
    return leaf->least_timings >= LEAST_TESTS && leaf->fresh_timings > 0 &&
           (leaf->units > 1 || !may_only_collide(record, unit)) &&
           (leaf->units >= LARGE_LEAF ||
            (leaf->tested_outside == leaf->units && leaf->partners >= PARTNERS_NEEDED &&
             leaf->chance * record->unit_count < SPEED_RISK)) &&
           speed_confirms(&level, leaf->sum / leaf->timings, tests, record->unit_count);
}

static void review_leaves(const struct speed_fit *fit, struct pair_log *record,
                          const struct controls *controls)
{
    struct unit *end = record->units + record->unit_count;
    int last = NO_PART;
    for (const struct unit *unit = record->units; unit < end; unit++)
        last = MAX_OF(last, unit->leaf);
    struct leaf_speed *leaves = xcalloc((size_t)last + 1, sizeof *leaves);
    for (const struct unit *unit = record->units; unit < end; unit++) {
        if (unit->leaf == NO_PART || !unit_active(unit) || isinf(unit->speed.best))
            continue;
        struct leaf_speed *leaf = &leaves[unit->leaf];
        leaf->chance = (leaf->units ? leaf->chance : 1) * stray_chance(fit, controls, unit);
        leaf->least_timings =
            leaf->units++ ? MIN_OF(leaf->least_timings, unit->speed.timings) : unit->speed.timings;
        leaf->suspects += unit->health != HEALTH_CLEAR;
        leaf->tested_outside += unit->speed.tests > 0;
        leaf->partners += unit->speed.partners;
        leaf->timings += unit->speed.timings;
        leaf->fresh_timings += unit->speed.fresh_timings;
        leaf->sum += unit->speed.sum;
    }
    for (struct unit *unit = record->units; unit < end; unit++) {
        const struct leaf_speed *leaf = unit->leaf == NO_PART ? NULL : &leaves[unit->leaf];
        if (!leaf || unit->health != HEALTH_SUSPECT || leaf->suspects < leaf->units)
            continue;
        unit->speed.by_leaf = leaf->units >= LARGE_LEAF && count_like(record, unit, true) > 0;
        if (leaf_is_proved_slow(fit, record, leaf, unit)) {
            unit->health = HEALTH_SLOW;
            unit->speed.by_leaf = true;
            unit->speed.deficit = leaf->sum / leaf->timings;
        }
    }
    free(leaves);
}

static void review_units(const struct speed_fit *fit, struct pair_log *record,
                         const struct controls *controls)
{
    struct unit *end = record->units + record->unit_count;
    /* Where so many sound pairs are as slow under a light load, retests would take too long to tell
     * these from the rest. The step's sensitivity says so. */
    bool lasting = fit->strays_persist || (fit->uneven && record->unit_count > SMALL_LOG);
    for (struct unit *unit = record->units; lasting && unit < end; unit++)
        if (unit->health == HEALTH_SUSPECT &&
            (fit->strays_persist || unit->speed.best < GROSS_SLOWDOWN) &&
            share_above(&controls->counted, as_slow_as(fit, unit)) > TOO_MANY_STRAYS)
            unit->health = HEALTH_CLEAR;
    for (struct unit *unit = record->units; unit < end; unit++)
        if (unit->health == HEALTH_SUSPECT &&
            speed_is_too_slight(&fit->level, unit->speed.deficit, unit->speed.tests,
                                pair_log_candidates(record)))
            unit->health = HEALTH_CLEAR;
    struct health_counts *censuses = count_health(fit, record);
    for (struct unit *unit = record->units; unit < end; unit++) {
        if (unit->health != HEALTH_SUSPECT)
            continue;
        const struct health_counts *counts = &censuses[unit->likeness];
        count_partners(record, counts, unit);
        unit->speed.lacks_partners =
            unit->speed.partners <
            MIN_OF(partners_needed(fit, record, controls, counts, unit), counts->sound);
        bool proved = is_proved_slow(fit, record, controls, counts, unit);
        unit->speed.awaits_alone = (proved || unit->speed.tests >= LEAST_TESTS_TO_WARN) &&
                                   !is_slow_by_itself(fit, record, unit);
        if (proved && !unit->speed.awaits_alone)
            unit->health = HEALTH_SLOW;
    }
    free(censuses);
    if (record->wired)
        review_leaves(fit, record, controls);
}

/* Whether a unit could have stood out: its class has timings without it. */
static void mark_judged(const struct speed_fit *fit, struct pair_log *record)
{
    int *own = xcalloc((size_t)record->unit_count, sizeof *own);
    int *all = xcalloc(fit->class_count / LINK_KIND_COUNT, sizeof *all);
    for (size_t i = 0; i < record->timing_count; i++) {
        const struct path *path = &record->paths[record->timings[i].path];
        if (!speed_fit_class(fit, record, &record->timings[i]))
            continue;
        own[path->a]++;
        own[path->b]++;
        all[record->units[path->a].likeness]++;
    }
    for (int i = 0; i < record->unit_count; i++)
        record->units[i].speed.judged = own[i] > 0 && own[i] < all[record->units[i].likeness];
    free(own);
    free(all);
}

void speed_proof_review(struct speed_fit *fit, struct pair_log *record, bool thorough)
{
    struct controls controls = collect_controls(fit, record);
    fit->strays = (int)count_above(&controls.all, speed_fit_window(fit));
    fit->many_strays =
        fit->strays > FEW_STRAYS && fit->strays > COMMON_STRAYS * (double)controls.all.count;
    if (record->path_count > 0)
        speed_paths_review(fit, record, thorough);
    review_units(fit, record, &controls);
    mark_judged(fit, record);
    samples_free(&controls.all);
    samples_free(&controls.counted);
    samples_free(&controls.quiet);
    samples_free(&controls.crossing);
}
