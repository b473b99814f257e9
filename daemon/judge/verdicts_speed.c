#include "daemon/judge/verdicts.h"

#include <math.h>

#include "daemon/judge/names.h"

enum {
    LEAST_TESTS_TO_WARN = 6
};

/* A doubt that the noise will not let be confirmed is worth a warning only if it is gross. */
static const double GROSS_DEFICIT = 1.1;

/* The evidence against one host, GPU, rail or path. */
struct slowdown {
    const char *kind;
    enum scope scope;
    const struct ranks *accused;
    const struct pace *pace;
    double deficit;
    bool confirmed;
    const char *advice;
};

static bool is_reportable(enum health health, double deficit, int tests)
{
    return health == HEALTH_SLOW ||
           (health == HEALTH_DOUBTED && deficit > GROSS_DEFICIT && tests >= LEAST_TESTS_TO_WARN);
}

static bool unit_is_slow(const struct unit *unit)
{
    return !unit->withdrawn && is_reportable(unit->health, unit->deficit, unit->tests);
}

static void state_speed(struct buf *out, const struct slowdown *slowdown)
{
    double ratio = exp(-slowdown->deficit), normal = exp(slowdown->pace->normal);
    buf_printf(out, " ran at %.0f%% of its peers' speed (%.3g against %.3g GB/s)", 100 * ratio,
               normal * ratio, normal);
}

static void pronounce(const struct survey *survey, const struct slowdown *slowdown,
                      struct buf *evidence)
{
    buf_printf(evidence, " (noise %.1f%%; ", 100 * slowdown->pace->noise);
    verdicts_state_coverage(evidence, survey);
    buf_puts(evidence, slowdown->confirmed ? ")" : "); that is not proof of a fault");

    cJSON *details = json_object();
    json_add_number(details, "relative_speed", round(1000 * exp(-slowdown->deficit)) / 1000);
    findings_add(survey->findings,
                 &(struct finding){
                     .kind = slowdown->kind,
                     .severity = slowdown->confirmed ? SEVERITY_FAIL : SEVERITY_WARN,
                     .scope = slowdown->scope,
                     .accused = slowdown->accused,
                     .evidence = buf_text(evidence),
                     .advice = slowdown->advice,
                     .details = details,
                     .set_aside = slowdown->confirmed && slowdown->scope == SCOPE_HOST,
                 });
    cJSON_Delete(details);
    buf_free(evidence);
}

static void report_unit(const struct survey *survey, const struct arena *arena,
                        const struct unit *unit, const struct ranks *accused, bool whole_host)
{
    const struct slowdown slowdown = {
        .kind = whole_host ? "slow_host" : "slow_gpu",
        .scope = SCOPE_HOST,
        .accused = accused,
        .pace = &arena->locator.pace,
        .deficit = unit->deficit,
        .confirmed = unit->health == HEALTH_SLOW,
        .advice = whole_host ? "Check the host's link rates and error counters, its PCIe links, "
                               "and what else runs on it."
                             : "Check this GPU's clocks and PCIe link, and the network interface, "
                               "cable and switch port that serve it.",
    };
    struct buf evidence = {0};
    name_party(&evidence, survey->world, accused);
    state_speed(&evidence, &slowdown);
    buf_printf(&evidence, " in %d tests with %d healthy partners", unit->tests, unit->partners);
    pronounce(survey, &slowdown, &evidence);
}

/* The rank's unit in the arena of its rail, or NULL. */
static const struct unit *unit_on_rail(const struct survey *survey, int rank,
                                       const struct arena **arena)
{
    for (*arena = survey->rails; *arena < survey->rails + survey->rail_count; ++*arena) {
        const struct ledger *ledger = &(*arena)->locator.ledger;
        for (int i = 0; (*arena)->rail == survey->world->ranks[rank].rail && i < ledger->unit_count;
             i++)
            if ((*arena)->units[i].at[0] == rank)
                return &ledger->units[i];
    }
    return NULL;
}

/* A host is narrowed down to some GPUs only if others of its GPUs are clear. */
static void review_host(const struct survey *survey, int index, struct ranks *slow_hosts)
{
    const struct unit *whole = &survey->whole.locator.ledger.units[index], *slow = NULL;
    const struct arena *arena, *slow_arena = NULL;
    int host = survey->world->ranks[survey->whole.units[index].at[0]].host;
    struct ranks own = {0};
    world_ranks_on(survey->world, host, &survey->ranks, &own);
    bool any_clear = false;
    for (size_t i = 0; i < own.count; i++) {
        const struct unit *unit = unit_on_rail(survey, own.at[i], &arena);
        any_clear |= unit && unit->health == HEALTH_CLEAR;
        if (unit && unit_is_slow(unit) && (!slow || unit->health == HEALTH_SLOW)) {
            slow = unit;
            slow_arena = arena;
        }
    }
    for (size_t i = 0; slow && any_clear && i < own.count; i++) {
        const struct unit *unit = unit_on_rail(survey, own.at[i], &arena);
        if (unit && unit_is_slow(unit))
            report_unit(survey, arena, unit, &(struct ranks){&own.at[i], 1}, false);
    }
    if (unit_is_slow(whole) && !(slow && any_clear))
        report_unit(survey, &survey->whole, whole, &own, true);
    else if (slow && !any_clear)
        report_unit(survey, slow_arena, slow, &own, true);
    if (slow || unit_is_slow(whole))
        ranks_add(slow_hosts, host);
    ranks_free(&own);
}

/* GPUs of one host may be wired unevenly by design, so a slow path there is only a warning. */
static void report_path(const struct survey *survey, const struct arena *arena,
                        const struct path *path)
{
    struct ranks ends = {0};
    ranks_add_all(&ends, &arena->units[path->a]);
    ranks_add_all(&ends, &arena->units[path->b]);
    const struct slowdown slowdown = {
        .kind = "slow_path",
        .scope = SCOPE_PATH,
        .accused = &ends,
        .pace = &arena->locator.pace,
        .deficit = path->deficit,
        .confirmed = path->health == HEALTH_SLOW && survey->by_host,
        .advice =
            survey->by_host
                ? "Neither end is at fault. Check the switches, cables and routes between them."
                : "Compare with nvidia-smi topo -m, and check the NVLinks of the two GPUs.",
    };
    struct buf evidence = {0};
    buf_puts(&evidence, "the path between ");
    name_party(&evidence, survey->world, &arena->units[path->a]);
    buf_puts(&evidence, " and ");
    name_party(&evidence, survey->world, &arena->units[path->b]);
    state_speed(&evidence, &slowdown);
    buf_printf(&evidence, " in %d tests, while both ends are fast with others", path->timings);
    pronounce(survey, &slowdown, &evidence);
    ranks_free(&ends);
}

static bool path_is_slow(const struct path *path)
{
    return path && is_reportable(path->health, path->deficit, path->timings);
}

static int host_of_unit(const struct survey *survey, const struct arena *arena, int unit)
{
    return survey->world->ranks[arena->units[unit].at[0]].host;
}

/* Whether the hosts at the ends of a rail's path were found to have a slow path as a whole. */
static bool repeats_whole(const struct survey *survey, int host_a, int host_b)
{
    const struct ledger *ledger = &survey->whole.locator.ledger;
    int a = -1, b = -1;
    for (int i = 0; i < ledger->unit_count; i++) {
        a = host_of_unit(survey, &survey->whole, i) == host_a ? i : a;
        b = host_of_unit(survey, &survey->whole, i) == host_b ? i : b;
    }
    return a >= 0 && b >= 0 && path_is_slow(ledger_path(ledger, a, b));
}

static void review_paths(const struct survey *survey, const struct arena *arena,
                         const struct ranks *slow_hosts)
{
    const struct ledger *ledger = &arena->locator.ledger;
    for (const struct path *path = ledger->paths; path < ledger->paths + ledger->path_count;
         path++) {
        if (!path_is_slow(path))
            continue;
        int a = host_of_unit(survey, arena, path->a), b = host_of_unit(survey, arena, path->b);
        if (ranks_find(slow_hosts, a) < 0 && ranks_find(slow_hosts, b) < 0 &&
            (arena == &survey->whole || !repeats_whole(survey, a, b)))
            report_path(survey, arena, path);
    }
}

static void review_rail(const struct survey *survey, const struct arena *rail)
{
    struct pace peers = rail->locator.pace;
    double deficit;
    enum health health = survey_rail_health(survey, rail, &deficit);
    if (!is_reportable(health, deficit, peers.count))
        return;
    peers.normal += deficit;
    struct ranks ranks = {0};
    for (int i = 0; i < rail->locator.ledger.unit_count; i++)
        ranks_add_all(&ranks, &rail->units[i]);
    const struct slowdown slowdown = {
        .kind = "slow_rail",
        .scope = SCOPE_PATH,
        .accused = &ranks,
        .pace = &peers,
        .deficit = deficit,
        .confirmed = health == HEALTH_SLOW,
        .advice = ranks.count > 2 ? "Check this rail's switch, and the settings of its interfaces."
                                  : "Run again with a third host, which tells a GPU from a rail.",
    };
    struct buf evidence = {0};
    buf_printf(&evidence, "rail %d", rail->rail);
    state_speed(&evidence, &slowdown);
    buf_printf(&evidence, " in %d tests", peers.count);
    if (ranks.count == 2)
        buf_puts(&evidence, "; with only two hosts it is undecidable which end is at fault");
    pronounce(survey, &slowdown, &evidence);
    ranks_free(&ranks);
}

void verdicts_on_speed(const struct survey *survey)
{
    const struct arena *whole = &survey->whole;
    struct ranks slow_hosts = {0};
    for (int i = 0; survey->timed && i < whole->locator.ledger.unit_count; i++) {
        const struct unit *unit = &whole->locator.ledger.units[i];
        if (!survey->by_host && unit_is_slow(unit))
            report_unit(survey, whole, unit, &whole->units[i], false);
        else if (survey->by_host && (survey->rail_count > 0 || unit_is_slow(unit)))
            review_host(survey, i, &slow_hosts);
    }
    review_paths(survey, whole, &slow_hosts);
    for (size_t i = 0; i < survey->rail_count; i++) {
        review_paths(survey, &survey->rails[i], &slow_hosts);
        review_rail(survey, &survey->rails[i]);
    }
    ranks_free(&slow_hosts);
}
