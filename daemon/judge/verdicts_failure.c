#include "daemon/judge/verdicts.h"

#include "daemon/judge/locator/breakage.h"
#include "daemon/judge/names.h"

/* A hang and wrong data are located alike, and differ in what is said. */
static const struct wording {
    const char *unit_kind, *path_kind, *verb, *unit_advice, *path_advice;
} hang_wording =
    {
        "broken_host",
        "broken_path",
        "passed no data",
        "Its agent answers, so look at the data path: interface, cable, switch port, firewall, "
        "GPU.",
        "Check the switches, cables, routes and firewalls between the two ends.",
},
  corruption_wording = {
      "corrupt",
      "corrupt",
      "gave wrong data",
      "Drain the host, and distrust what it has computed. The data is right on its GPUs alone, so "
      "check its network interfaces and PCIe links.",
      "Distrust results that crossed this path. Check its cables and switches for errors.",
};

/* Two ranks that disagree have no majority, but one that disagrees with everyone is outvoted. */
static const struct wording mismatch_wording = {
    .unit_kind = "mismatch",
    .verb = "made different calls",
    .unit_advice = "The network is not at fault.",
};

struct bench {
    const struct survey *survey;
    const struct complaint *complaint;
    const struct wording *wording;
    size_t count;
};

static size_t arena_count(const struct survey *survey)
{
    return 1 + survey->rail_count;
}

static const struct arena *arena_at(const struct survey *survey, size_t index)
{
    return index == 0 ? &survey->whole : &survey->rails[index - 1];
}

static bool has_two_hosts(const struct survey *survey)
{
    return world_count_hosts(survey->world, &survey->ranks) == 2;
}

/* A rank that is alone on one of two hosts has only ever been tested over the one path. */
static bool is_convicted(const struct survey *survey, const struct arena *arena, int unit)
{
    if (arena->locator.ledger.units[unit].health != HEALTH_BROKEN)
        return false;
    struct ranks housemates = {0};
    int host = survey->world->ranks[arena->units[unit].at[0]].host;
    world_ranks_on(survey->world, host, &survey->ranks, &housemates);
    bool alone = housemates.count == 1;
    ranks_free(&housemates);
    return !alone || !has_two_hosts(survey);
}

static bool is_broken_path(const struct ledger *ledger, const struct path *path)
{
    return path->health == HEALTH_BROKEN && !path->barred && path_active(ledger, path);
}

bool verdicts_stand_out(const struct survey *survey)
{
    bool among_many = survey->by_host && !has_two_hosts(survey);
    for (size_t i = 0; i < arena_count(survey); i++) {
        const struct ledger *ledger = &arena_at(survey, i)->locator.ledger;
        for (int unit = 0; unit < ledger->unit_count; unit++)
            if (is_convicted(survey, arena_at(survey, i), unit))
                return true;
        for (size_t path = 0; among_many && path < ledger->path_count; path++)
            if (is_broken_path(ledger, &ledger->paths[path]))
                return true;
    }
    return false;
}

static bool any_path(const struct survey *survey,
                     bool (*matches)(const struct ledger *, const struct path *))
{
    for (size_t i = 0; i < arena_count(survey); i++) {
        const struct ledger *ledger = &arena_at(survey, i)->locator.ledger;
        for (size_t path = 0; path < ledger->path_count; path++)
            if (matches(ledger, &ledger->paths[path]))
                return true;
    }
    return false;
}

static bool has_failed(const struct ledger *ledger, const struct path *path)
{
    return path->failures > 0;
}

bool verdicts_any_failure(const struct survey *survey)
{
    return any_path(survey, has_failed);
}

bool verdicts_any_loose_end(const struct survey *survey)
{
    return any_path(survey, breakage_unexplained);
}

static bool involves(const struct mishap *mishap, const struct ranks *ranks)
{
    for (size_t i = 0; i < ranks->count; i++)
        if (ranks_find(&mishap->ranks, ranks->at[i]) < 0)
            return false;
    return true;
}

/* With several faults, the survey's first mishap may be somebody else's. */
static const struct mishap *first_mishap(const struct survey *survey, const struct ranks *ranks)
{
    static const struct mishap unknown = {.account = "in a pair test"};
    for (size_t i = 0; i < survey->mishap_count; i++)
        if (involves(&survey->mishaps[i], ranks))
            return &survey->mishaps[i];
    return survey->mishap_count > 0 ? survey->mishaps : &unknown;
}

static bool mostly_mismatched(const struct survey *survey, const struct ranks *ranks)
{
    int balance = 0;
    for (size_t i = 0; i < survey->mishap_count; i++)
        if (involves(&survey->mishaps[i], ranks))
            balance += survey->mishaps[i].mismatched ? 1 : -1;
    return balance > 0;
}

static void pronounce(struct bench *bench, struct finding finding, struct buf *evidence)
{
    const struct complaint *complaint = bench->complaint;
    const struct mishap *mishap = first_mishap(bench->survey, finding.accused);
    const char *symptom = complaint->symptom ? complaint->symptom : mishap->account;
    const char *advice = complaint->advice ? complaint->advice : mishap->advice;
    buf_puts(evidence, " (");
    verdicts_state_coverage(evidence, bench->survey);
    buf_printf(evidence, "). First seen: %s", symptom);

    struct buf advised = {0};
    buf_printf(&advised, "%s%s%s", finding.advice, advice ? " " : "", advice ? advice : "");
    finding.severity = SEVERITY_FAIL;
    finding.evidence = buf_text(evidence);
    finding.advice = buf_text(&advised);
    finding.details = complaint->details;
    finding.waiting = complaint->victims;
    findings_add(bench->survey->findings, &finding);
    buf_free(&advised);
    buf_free(evidence);
    bench->count++;
}

static void report_unit(struct bench *bench, const struct arena *arena, int index)
{
    const struct survey *survey = bench->survey;
    const struct ranks *whole = &arena->units[index];
    const struct wording *wording =
        mostly_mismatched(survey, whole) ? &mismatch_wording : bench->wording;
    struct ranks narrowed = {0};
    world_ranks_on(survey->world, survey->world->ranks[whole->at[0]].host, &survey->narrowed_bad,
                   &narrowed);

    struct buf evidence = {0};
    name_party(&evidence, survey->world, whole);
    buf_printf(&evidence, " %s in tests with %d partners that all work with others", wording->verb,
               arena->locator.ledger.units[index].partners);
    if (narrowed.count > 0 && narrowed.count < whole->count) {
        buf_puts(&evidence, "; a rank at a time, only ");
        name_ranks(&evidence, &narrowed);
        buf_puts(&evidence, " failed");
    }
    pronounce(bench,
              (struct finding){.kind = wording->unit_kind,
                               .scope = SCOPE_HOST,
                               .accused = narrowed.count > 0 ? &narrowed : whole,
                               .advice = wording->unit_advice,
                               .set_aside = true},
              &evidence);
    ranks_free(&narrowed);
}

/* A ring may use any path, so later tasks of everyone must do without one of its ends. */
static void avoid_path(const struct survey *survey, const struct ranks *a, const struct ranks *b)
{
    const struct detour detour = {survey->world->ranks[a->at[0]].host,
                                  survey->world->ranks[b->at[0]].host};
    if (detour.a != detour.b)
        findings_add_detour(survey->findings, detour);
    else if (findings_in_play(survey->findings, a->at[0]))
        findings_set_aside(survey->findings, b);
}

static void report_path(struct bench *bench, const struct ranks *a, const struct ranks *b,
                        const char *reasoning, const char *advice)
{
    struct ranks ends = {0};
    struct buf evidence = {0};
    ranks_add_all(&ends, a);
    ranks_add_all(&ends, b);
    name_party(&evidence, bench->survey->world, a);
    buf_puts(&evidence, " and ");
    name_party(&evidence, bench->survey->world, b);
    buf_printf(&evidence, " %s together%s", bench->wording->verb, reasoning);
    pronounce(bench,
              (struct finding){.kind = bench->wording->path_kind,
                               .scope = SCOPE_PATH,
                               .accused = &ends,
                               .advice = advice},
              &evidence);
    avoid_path(bench->survey, a, b);
    ranks_free(&ends);
}

static bool crosses_hosts(const struct survey *survey, const struct arena *arena,
                          const struct path *path)
{
    return world_host_of(survey->world, arena->units[path->a].at[0]) !=
           world_host_of(survey->world, arena->units[path->b].at[0]);
}

static void report_arena(struct bench *bench, const struct arena *arena, bool two_hosts)
{
    const struct ledger *ledger = &arena->locator.ledger;
    for (int unit = 0; unit < ledger->unit_count; unit++)
        if (is_convicted(bench->survey, arena, unit))
            report_unit(bench, arena, unit);
    for (const struct path *path = ledger->paths; path < ledger->paths + ledger->path_count; path++)
        if (is_broken_path(ledger, path) &&
            !(two_hosts && crosses_hosts(bench->survey, arena, path)))
            report_path(bench, &arena->units[path->a], &arena->units[path->b],
                        ", twice, but each works with others", bench->wording->path_advice);
}

/* Whatever fails between the only two hosts is one finding, and blames neither. */
static void report_two_hosts(struct bench *bench)
{
    const struct survey *survey = bench->survey;
    struct ranks failed = {0}, hosts = {0}, ends[2] = {0};
    for (size_t i = 0; i < arena_count(survey); i++) {
        const struct arena *arena = arena_at(survey, i);
        const struct ledger *ledger = &arena->locator.ledger;
        for (const struct path *path = ledger->paths; path < ledger->paths + ledger->path_count;
             path++) {
            if (path->last_failure <= path->last_pass || !crosses_hosts(survey, arena, path))
                continue;
            ranks_add_all(&failed, &arena->units[path->a]);
            ranks_add_all(&failed, &arena->units[path->b]);
        }
    }
    world_hosts_of(survey->world, &failed, &hosts);
    for (size_t i = 0; i < hosts.count && i < COUNT_OF(ends); i++)
        world_ranks_on(survey->world, hosts.at[i], &failed, &ends[i]);
    if (hosts.count == COUNT_OF(ends))
        report_path(bench, &ends[0], &ends[1],
                    "; with only two hosts it is undecidable whether one of them or the path is at "
                    "fault",
                    "Run again with a third host, which tells a bad host from a bad path.");
    ranks_free(&failed);
    ranks_free(&hosts);
    ranks_free(&ends[0]);
    ranks_free(&ends[1]);
}

size_t verdicts_on_failures(const struct survey *survey, const struct complaint *complaint)
{
    struct bench bench = {survey, complaint,
                          survey->aim == AIM_CORRUPTION ? &corruption_wording : &hang_wording};
    bool two_hosts = has_two_hosts(survey);
    for (size_t i = 0; i < arena_count(survey); i++)
        report_arena(&bench, arena_at(survey, i), two_hosts);
    if (two_hosts && bench.count == 0)
        report_two_hosts(&bench);
    return bench.count;
}
