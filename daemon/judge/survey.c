#include "daemon/judge/survey.h"

#include <math.h>
#include <stdlib.h>

#include "daemon/judge/locator/breakage.h"
#include "daemon/judge/names.h"
#include "proto/util/stats.h"

enum {
    LEAST_RAIL_ROUNDS = 3,
    MAX_RAIL_ROUNDS = 12,
};

/* Rails differ more than hosts do, by design: some GPUs are further from their interface. */
static const double LEAST_RAIL_DEFICIT = 0.15;
/* A rail's ranks only ever meet each other, and may all have settled on the busiest core. */
static const double LEAST_RESTLESS_RAIL_DEFICIT = 1.2;

static int unit_on_host(const struct survey *survey, const struct arena *arena, int host)
{
    for (int unit = 0; unit < arena->locator.ledger.unit_count; unit++)
        if (survey->world->ranks[arena->units[unit].at[0]].host == host)
            return unit;
    return -1;
}

/* Testing them again would cost two timeouts each, and tell nothing new. */
static void bar_broken_paths(const struct survey *survey, struct arena *arena)
{
    size_t count;
    const struct detour *detours = findings_detours(survey->findings, &count);
    for (size_t i = 0; i < count; i++) {
        int a = unit_on_host(survey, arena, detours[i].a);
        int b = unit_on_host(survey, arena, detours[i].b);
        if (a >= 0 && b >= 0)
            ledger_bar(&arena->locator.ledger, a, b);
    }
}

/* Ranks of the cpu backend compete for cores with whatever else runs. */
static void arena_start(const struct survey *survey, struct arena *arena, size_t units,
                        enum coverage coverage)
{
    locator_init(&arena->locator, (int)units, coverage, survey->timed);
    arena->locator.ledger.restless = streq(survey->world->backend, "cpu");
    bar_broken_paths(survey, arena);
}

static void arena_free(struct arena *arena)
{
    for (int i = 0; i < arena->locator.ledger.unit_count; i++)
        ranks_free(&arena->units[i]);
    free(arena->units);
    locator_free(&arena->locator);
}

static void units_from_ranks(struct arena *arena, const struct ranks *ranks)
{
    arena->units = xcalloc(ranks->count, sizeof *arena->units);
    for (size_t i = 0; i < ranks->count; i++)
        ranks_add(&arena->units[i], ranks->at[i]);
}

/* In the order of their ranks, which is the order of a ring. Speeds can be compared only between
 * equals, so in a timed survey every host brings as many ranks as the smallest has. */
static size_t units_from_hosts(struct survey *survey)
{
    struct ranks *units = NULL;
    size_t count = 0, smallest = SIZE_MAX;
    bool *seen = xcalloc(survey->world->host_count, sizeof *seen);
    for (size_t i = 0; i < survey->ranks.count; i++) {
        int host = survey->world->ranks[survey->ranks.at[i]].host;
        if (seen[host])
            continue;
        seen[host] = true;
        struct ranks *unit = ARRAY_PUSH(units, count);
        world_ranks_on(survey->world, host, &survey->ranks, unit);
        smallest = MIN_OF(smallest, unit->count);
    }
    for (size_t i = 0; survey->timed && i < count; i++)
        units[i].count = smallest;
    free(seen);
    survey->whole.units = units;
    return count;
}

static bool any_time_sliced(const struct world *world, const struct ranks *ranks)
{
    for (size_t i = 0; i < ranks->count; i++)
        if (world->ranks[ranks->at[i]].shares_gpu && !streq(world->backend, "cpu"))
            return true;
    return false;
}

struct survey *survey_create(const struct world *world, struct findings *findings,
                             enum survey_aim aim, enum coverage coverage)
{
    struct survey *survey = xcalloc(1, sizeof *survey);
    *survey = (struct survey){.world = world, .findings = findings, .aim = aim, .whole.rail = -1};
    findings_ranks_in_play(findings, &survey->ranks);
    survey->timed = aim == AIM_HEALTH && !any_time_sliced(world, &survey->ranks);
    if (aim == AIM_HEALTH && !survey->timed && coverage == COVER_NEIGHBOURS)
        coverage = COVER_UNITS;

    /* Two hosts cannot be told apart, but their ranks can. Only their speed is of interest. */
    size_t hosts = world_count_hosts(world, &survey->ranks), units = survey->ranks.count;
    survey->by_host = hosts > 2 || (hosts == 2 && (aim == AIM_HEALTH || units == 2));
    if (survey->by_host)
        units = units_from_hosts(survey);
    else
        units_from_ranks(&survey->whole, &survey->ranks);
    arena_start(survey, &survey->whole, units, coverage);
    return survey;
}

void survey_destroy(struct survey *survey)
{
    if (!survey)
        return;
    arena_free(&survey->whole);
    for (size_t i = 0; i < survey->rail_count; i++)
        arena_free(&survey->rails[i]);
    ranks_free(&survey->ranks);
    ranks_free(&survey->to_narrow);
    ranks_free(&survey->narrowed_bad);
    free(survey->rails);
    free(survey->bouts);
    for (size_t i = 0; i < survey->mishap_count; i++) {
        ranks_free(&survey->mishaps[i].ranks);
        free(survey->mishaps[i].account);
    }
    free(survey->mishaps);
    free(survey);
}

/* Ranks die in pair tests too, and are then named like any other. */
static void withdraw_fallen(const struct survey *survey, struct arena *arena)
{
    struct ledger *ledger = &arena->locator.ledger;
    for (int unit = 0; unit < ledger->unit_count; unit++)
        for (size_t i = 0; i < arena->units[unit].count; i++)
            if (!findings_in_play(survey->findings, arena->units[unit].at[i]))
                ledger->units[unit].withdrawn = true;
}

static bool plan_arena(struct survey *survey, struct arena *arena, bool insist,
                       struct docket *docket)
{
    if (!locator_plan(&arena->locator, insist))
        return false;
    const struct pairing *pairing = &arena->locator.pairing;
    for (const struct pair *pair = pairing->pairs; pair < pairing->pairs + pairing->count; pair++) {
        *ARRAY_PUSH(survey->bouts, survey->bout_count) = (struct bout){arena, *pair};
        docket_add(docket, &arena->units[pair->a], &arena->units[pair->b]);
    }
    return true;
}

static bool plan_whole(struct survey *survey, struct docket *docket)
{
    if (survey->narrowing_begun || !plan_arena(survey, &survey->whole, false, docket))
        return false;
    const struct ledger *ledger = &survey->whole.locator.ledger;
    docket->round.planned = locator_coverage_rounds(&survey->whole.locator);
    int suspects = 0;
    for (int i = 0; i < ledger->unit_count; i++)
        suspects += ledger->units[i].health == HEALTH_DOUBTED || breakage_streak(ledger, i) > 0;
    if (suspects > 0)
        docket_explain(docket, "retesting %d suspect%s", suspects, suspects == 1 ? "" : "s");
    else
        docket_explain(docket, "testing pairs of %s", survey->by_host ? "hosts" : "ranks");
    return true;
}

/* The rank of a working host on the same rail as `rank`, unless all are in `used`; else -1. */
static int working_partner(const struct survey *survey, int rank, const struct ranks *used)
{
    const struct ledger *ledger = &survey->whole.locator.ledger;
    for (int unit = 0; unit < ledger->unit_count; unit++) {
        const struct ranks *own = &survey->whole.units[unit];
        if (!unit_active(&ledger->units[unit]) || ledger->units[unit].last_pass == 0)
            continue;
        for (size_t i = 0; i < own->count; i++)
            if (survey->world->ranks[own->at[i]].rail == survey->world->ranks[rank].rail &&
                ranks_find(used, own->at[i]) < 0)
                return own->at[i];
    }
    return -1;
}

static bool plan_narrowing(struct survey *survey, struct docket *docket)
{
    const struct ledger *ledger = &survey->whole.locator.ledger;
    for (int i = 0; !survey->narrowing_begun && i < ledger->unit_count; i++)
        if (ledger->units[i].health == HEALTH_BROKEN && survey->whole.units[i].count > 1)
            ranks_add_all(&survey->to_narrow, &survey->whole.units[i]);
    survey->narrowing_begun = true;

    struct ranks used = {0};
    for (size_t i = 0; i < survey->to_narrow.count; i++) {
        struct pair pair = {survey->to_narrow.at[i]};
        pair.b = working_partner(survey, pair.a, &used);
        if (pair.b < 0 || !findings_in_play(survey->findings, pair.a))
            continue;
        ranks_add(&used, pair.a);
        ranks_add(&used, pair.b);
        *ARRAY_PUSH(survey->bouts, survey->bout_count) = (struct bout){NULL, pair};
        docket_add(docket, &(struct ranks){&pair.a, 1}, &(struct ranks){&pair.b, 1});
    }
    ranks_remove_all(&survey->to_narrow, &used);
    ranks_free(&used);
    docket_explain(docket, "testing the ranks of bad hosts one by one");
    return survey->bout_count > 0;
}

/* The ranks on `rail` of the hosts that work. Returns whether any host has so many. */
static bool collect_rail(const struct survey *survey, size_t rail, struct ranks *ranks)
{
    const struct ledger *ledger = &survey->whole.locator.ledger;
    bool exists = false;
    for (int i = 0; i < ledger->unit_count; i++) {
        const struct ranks *own =
            &world_host_of(survey->world, survey->whole.units[i].at[0])->ranks;
        if (rail >= own->count || !unit_active(&ledger->units[i]) || !ledger->units[i].last_pass)
            continue;
        exists = true;
        if (findings_in_play(survey->findings, own->at[rail]))
            ranks_add(ranks, own->at[rail]);
    }
    return exists;
}

static void begin_rails(struct survey *survey)
{
    survey->rails_begun = true;
    if (!survey->timed || !survey->by_host ||
        survey->ranks.count == (size_t)survey->whole.locator.ledger.unit_count)
        return;
    struct ranks ranks = {0};
    for (size_t rail = 0; collect_rail(survey, rail, &ranks); rail++) {
        if (ranks.count > 1) {
            struct arena *arena = ARRAY_PUSH(survey->rails, survey->rail_count);
            arena->rail = (int)rail;
            units_from_ranks(arena, &ranks);
            arena_start(survey, arena, ranks.count, COVER_NEIGHBOURS);
        }
        ranks_free(&ranks);
    }
}

enum health survey_rail_health(const struct survey *survey, const struct arena *rail,
                               double *deficit)
{
    const struct pace *own = &rail->locator.pace;
    struct samples speeds = {0};
    struct pace peers = {.restless = own->restless};
    double squares = 0;
    for (const struct arena *other = survey->rails; other < survey->rails + survey->rail_count;
         other++) {
        const struct pace *pace = &other->locator.pace;
        if (other == rail || pace->count == 0)
            continue;
        samples_add(&speeds, pace->normal);
        squares += pace->noise * pace->noise * pace->freedom;
        peers.freedom += pace->freedom;
        peers.count = MAX_OF(peers.count, pace->count);
    }
    *deficit = samples_median(&speeds) - own->normal;
    samples_free(&speeds);
    if (own->count == 0 || peers.count == 0)
        return HEALTH_CLEAR;

    peers.noise = MAX_OF(sqrt(squares / MAX_OF(peers.freedom, 1)), own->noise);
    peers.freedom += own->freedom;
    double least = own->restless ? LEAST_RESTLESS_RAIL_DEFICIT : LEAST_RAIL_DEFICIT;
    if (*deficit < MAX_OF(pace_doubt(&peers), least))
        return HEALTH_CLEAR;
    return own->count >= LEAST_RAIL_ROUNDS &&
                   pace_confirms(&peers, *deficit, own->count, (int)survey->rail_count)
               ? HEALTH_SLOW
               : HEALTH_DOUBTED;
}

static bool rails_want_comparing(const struct survey *survey)
{
    bool wanted = false;
    for (const struct arena *rail = survey->rails; rail < survey->rails + survey->rail_count;
         rail++) {
        double deficit;
        int rounds = rail->locator.ledger.round;
        if (rounds >= MAX_RAIL_ROUNDS)
            return false;
        wanted |= rounds < LEAST_RAIL_ROUNDS && rail->locator.pace.count > 0;
        wanted |= survey_rail_health(survey, rail, &deficit) == HEALTH_DOUBTED;
    }
    return wanted;
}

/* Rails share buses and switches, so while any is under test, all are. */
static bool plan_rails(struct survey *survey, struct docket *docket)
{
    if (!survey->rails_begun)
        begin_rails(survey);
    bool wanted = rails_want_comparing(survey);
    for (size_t i = 0; i < survey->rail_count; i++)
        wanted |= plan_arena(survey, &survey->rails[i], false, docket);
    for (size_t i = 0; wanted && i < survey->rail_count; i++)
        if (survey->rails[i].locator.pairing.count == 0)
            plan_arena(survey, &survey->rails[i], true, docket);
    docket_explain(docket, "testing %zu rails", survey->rail_count);
    return survey->bout_count > 0;
}

bool survey_plan(struct survey *survey, struct docket *docket)
{
    survey->bout_count = 0;
    withdraw_fallen(survey, &survey->whole);
    for (size_t i = 0; i < survey->rail_count; i++)
        withdraw_fallen(survey, &survey->rails[i]);
    return plan_whole(survey, docket) || plan_narrowing(survey, docket) ||
           plan_rails(survey, docket);
}

static void review_bout(struct survey *survey, const struct bout *bout, const struct trial *trial)
{
    bool stalled = trial->result == TRIAL_STALLED;
    bool failed = survey->aim == AIM_CORRUPTION ? trial->wrong.row != NULL : stalled;
    if (!bout->arena) {
        if (failed)
            ranks_add(&survey->narrowed_bad, bout->pair.a);
        return;
    }
    struct ledger *ledger = &bout->arena->locator.ledger;
    if (stalled &&
        !failed) /* a pair that hangs says nothing about data, however often it is tried */
        ledger->units[bout->pair.a].withdrawn = ledger->units[bout->pair.b].withdrawn = true;
    else if (trial->result != TRIAL_EXPLAINED)
        ledger_record(ledger, &bout->pair, !failed, trial->busbw);
}

static void note_mishap(struct survey *survey, const struct ranks *ranks, const struct trial *trial)
{
    struct mishap *mishap = ARRAY_PUSH(survey->mishaps, survey->mishap_count);
    ranks_add_all(&mishap->ranks, ranks);
    mishap->mismatched = trial->mismatched;
    mishap->account = xstrdup(trial->account ? trial->account : "it did not finish");
    mishap->advice = trial->advice;
}

void survey_review(struct survey *survey, const struct docket *docket)
{
    for (size_t i = 0; i < survey->bout_count; i++) {
        if (docket->trials[i].result == TRIAL_STALLED)
            note_mishap(survey, &docket->round.tasks[i].ranks, &docket->trials[i]);
        review_bout(survey, &survey->bouts[i], &docket->trials[i]);
    }
    for (size_t i = 0; i < survey->bout_count; i++) {
        struct arena *arena = survey->bouts[i].arena;
        if (arena && (i == 0 || arena != survey->bouts[i - 1].arena)) {
            withdraw_fallen(survey, arena);
            locator_review(&arena->locator);
        }
    }
}
