#include "proto/model/verdict.h"

#include <stdlib.h>

#include "proto/util/map.h"

static bool any_step(const struct result *result, enum verdict verdict)
{
    for (size_t i = 0; i < result->step_count; i++)
        if (result->steps[i].verdict == verdict)
            return true;
    return false;
}

static void add_all(struct map *set, const struct strings *hosts)
{
    for (size_t i = 0; i < hosts->count; i++)
        map_put_text(set, hosts->at[i], hosts->at[i]);
}

/* Empties the set. */
static void list_hosts(struct map *set, struct strings *list)
{
    strings_free(list);
    MAP_FOREACH(entry, set)
        strings_add(list, map_value(entry));
    map_clear(set, NULL);
}

static bool is_failure_of(const struct finding *finding, enum scope scope)
{
    return finding->severity == SEVERITY_FAIL && finding->scope == scope;
}

bool verdict_excludes(const struct finding *finding)
{
    return is_failure_of(finding, SCOPE_HOST) && finding->confirmed &&
           finding_kinds[finding->kind].may_exclude;
}

const struct finding *verdict_find_exclusion(const struct result *result, const char *host)
{
    for (size_t i = 0; i < result->findings.count; i++)
        if (verdict_excludes(&result->findings.at[i]) &&
            strings_contain(&result->findings.at[i].hosts, host))
            return &result->findings.at[i];
    return NULL;
}

/* If nobody at all came, the fault is in the address, the key or the launcher, and would follow. */
static void avoid_unavailable(const struct result *result, struct map *avoid)
{
    struct map unavailable = {0};
    for (size_t i = 0; i < result->findings.count; i++) {
        const struct finding *finding = &result->findings.at[i];
        if (!finding_kinds[finding->kind].unavailable || finding->severity == SEVERITY_NOTE ||
            (finding->scope == SCOPE_JOB && result->world_size == 0))
            continue;
        if (!is_failure_of(finding, SCOPE_HOST)) /* those are avoided already */
            add_all(&unavailable, &finding->hosts);
    }
    for (size_t i = 0; i < result->untested.count; i++)
        if (map_get_text(&unavailable, result->untested.at[i]))
            map_put_text(avoid, result->untested.at[i], result->untested.at[i]);
    map_clear(&unavailable, NULL);
}

/* What is wrong between more hosts than two, such as a rail, other hosts would have too. */
static bool is_bad_path(const struct finding *finding)
{
    return is_failure_of(finding, SCOPE_PATH) && finding->hosts.count >= 1 &&
           finding->hosts.count <= 2;
}

static size_t *path_count_of(struct map *counts, const char *host)
{
    return map_ensure_text(counts, host, sizeof(size_t));
}

/* Either end will do, so it takes the one that has more bad paths, unless one is avoided anyway. */
static void avoid_path_ends(const struct findings *findings, struct map *avoid)
{
    struct map counts = {0};
    for (size_t i = 0; i < findings->count; i++)
        for (size_t j = 0; is_bad_path(&findings->at[i]) && j < findings->at[i].hosts.count; j++)
            ++*path_count_of(&counts, findings->at[i].hosts.at[j]);
    for (size_t i = 0; i < findings->count; i++) {
        const struct strings *ends = &findings->at[i].hosts;
        if (!is_bad_path(&findings->at[i]))
            continue;
        char *a = ends->at[0], *b = ends->at[ends->count - 1];
        char *end = *path_count_of(&counts, a) > *path_count_of(&counts, b) ? a : b;
        if (!map_get_text(avoid, a) && !map_get_text(avoid, b))
            map_put_text(avoid, end, end);
    }
    map_clear(&counts, free);
}

/* Other hosts would be on the same rails. */
static bool blames_only_rails(const struct finding *finding)
{
    for (size_t i = 0; i < finding->part_count; i++)
        if (finding->parts[i].kind != PART_RAIL)
            return false;
    return finding->part_count > 0;
}

static bool avoids_accused(const struct finding *finding)
{
    return is_failure_of(finding, SCOPE_HOST) || streq(finding->cause, CAUSE_TRANSPORT) ||
           (is_failure_of(finding, SCOPE_JOB) && streq(finding->cause, CAUSE_ODD_TRANSPORT));
}

static bool avoids_affected(const struct finding *finding)
{
    return (is_failure_of(finding, SCOPE_FABRIC) && !blames_only_rails(finding)) ||
           finding->kind == FINDING_CONFIG;
}

bool verdict_finding_avoids(const struct finding *finding, const char *host)
{
    return (avoids_accused(finding) && strings_contain(&finding->hosts, host)) ||
           (avoids_affected(finding) && strings_contain(&finding->affected, host));
}

static void decide_host_lists(struct result *result)
{
    struct map exclude = {0}, avoid = {0};
    for (size_t i = 0; i < result->findings.count; i++) {
        const struct finding *finding = &result->findings.at[i];
        if (verdict_excludes(finding))
            add_all(&exclude, &finding->hosts);
        if (avoids_accused(finding))
            add_all(&avoid, &finding->hosts);
        if (avoids_affected(finding))
            add_all(&avoid, &finding->affected);
    }
    avoid_unavailable(result, &avoid);
    avoid_path_ends(&result->findings, &avoid);
    list_hosts(&exclude, &result->exclude);
    list_hosts(&avoid, &result->avoid);
}

/* Returns the worst severity of all, and lets each finding mark its step. */
static enum severity weigh_findings(struct result *result)
{
    enum severity worst = SEVERITY_NOTE;
    for (size_t i = 0; i < result->findings.count; i++) {
        const struct finding *finding = &result->findings.at[i];
        struct step_result *step = result_find_step(result, finding->step);
        worst = MAX_OF(worst, finding->severity);
        if (!step || step->state != STEP_DONE)
            continue;
        if (finding->severity == SEVERITY_FAIL)
            step->verdict = VERDICT_FAIL;
        else if (finding->severity == SEVERITY_WARN && step->verdict == VERDICT_PASS)
            step->verdict = VERDICT_WARN;
    }
    return worst;
}

/* NULL if the run has earned a verdict. */
static const char *why_inconclusive(const struct result *result)
{
    for (size_t i = 0; i < result->step_count; i++)
        if (result->steps[i].verdict == VERDICT_INCONCLUSIVE)
            return result->steps[i].reason ? result->steps[i].reason : "a step was inconclusive";
    if (!any_step(result, VERDICT_PASS) && !any_step(result, VERDICT_WARN))
        return "nothing was tested: every step was skipped";
    return result->tested_ranks == 0 ? "nothing was tested: every rank had to be left out" : NULL;
}

void verdict_decide(struct result *result, const char *shortfall)
{
    decide_host_lists(result);
    enum severity worst = weigh_findings(result);
    if (result->state != RESULT_DONE)
        return;

    const char *doubt = shortfall ? shortfall : why_inconclusive(result);
    /* A fault that was found stays found, however the run ended. */
    if (worst == SEVERITY_FAIL) {
        result->verdict = VERDICT_FAIL;
    } else if (doubt) {
        result->verdict = VERDICT_INCONCLUSIVE;
        text_replace(&result->reason, doubt);
    } else {
        bool flawed = worst == SEVERITY_WARN || result->untested.count > 0;
        result->verdict = flawed ? VERDICT_WARN : VERDICT_PASS;
    }
}

int verdict_exit_status(const struct result *result, bool strict)
{
    if (result->verdict == VERDICT_FAIL)
        return EXIT_FAIL;
    if (result->verdict != VERDICT_PASS && result->verdict != VERDICT_WARN)
        return EXIT_INCONCLUSIVE;
    bool flawed = result->verdict == VERDICT_WARN || any_step(result, VERDICT_SKIPPED);
    return strict && flawed ? EXIT_FAIL : EXIT_PASS;
}
