/* A pass clears a fault only if it could have failed for it. That takes the same backend, a step
 * like the one that found it and no less thorough, the same GPUs, and whatever the part was held
 * against: a host that is slower than its peers passes alone. */
#include "daemon/fleet/retest.h"

#include "proto/plan/backends.h"

static bool is_about_speed(const struct finding *finding)
{
    return finding_kinds[finding->kind].about_speed;
}

static bool accuses_gpus_only(const struct finding *finding)
{
    for (size_t i = 0; i < finding->part_count; i++)
        if (finding->parts[i].kind != PART_GPU)
            return false;
    return finding->part_count > 0;
}

/* A GPU is also held against its host's others, if it has any; and wrong data, a crash or an Xid
 * needs no yardstick. */
static bool took_other_hosts(const struct finding *finding, const struct probe_spec *probe,
                             const struct host_facts *host)
{
    if (probe_needs_peers(probe))
        return true;
    if (is_about_speed(finding))
        return !accuses_gpus_only(finding) || host->ranks == 1;
    return probe->without_device && !accuses_gpus_only(finding);
}

static void add_gpus(struct retest *retest, const struct finding *finding,
                     const struct host_facts *host)
{
    for (size_t i = 0; i < finding->endpoint_count; i++)
        if (streq(finding->endpoints[i].host, host->name))
            run_facts_add_gpu(&retest->gpus, finding->endpoints[i].pci);
    if (retest->gpus.count == 0)
        strings_add_all(&retest->gpus, &host->gpus);
    retest->ranks = retest->gpus.count > 0 ? 0 : host->ranks;
    for (size_t i = 0; i < host->speed_count; i++)
        retest->shared |= host->speeds[i]->shared;
}

/* The step's entry, with the plan's variables among its own. */
static cJSON *copy_as_planned(const cJSON *entry, const cJSON *plan)
{
    cJSON *copy = entry ? json_copy(entry) : json_object(), *env = json_object();
    const cJSON *sources[] = {json_get(plan, "env"), json_get(entry, "env")}, *variable;
    for (size_t i = 0; i < COUNT_OF(sources); i++)
        cJSON_ArrayForEach(variable, sources[i])
            if (variable->string)
                json_set(env, variable->string, json_copy(variable));
    json_set(copy, "env", env);
    return copy;
}

struct retest retest_for(const struct run_facts *run, const struct finding *finding,
                         const struct host_facts *host)
{
    const struct result *result = run->result;
    struct retest retest = {.backend = text_dup(result->backend),
                            .baseline = json_get(finding->details, "baseline") != NULL};
    if (host && (!result->job || finding->confirmed))
        add_gpus(&retest, finding, host);
    const struct step_result *step = result_find_step(result, finding->step);
    struct step_terms terms = step ? result_step_terms(result, step) : (struct step_terms){0};
    /* Any run with a baseline takes the inventory. */
    if (!terms.probe || (retest.baseline && finding->kind == FINDING_HARDWARE))
        return retest;
    retest.probe = xstrdup(terms.probe->name);
    retest.params = copy_as_planned(terms.params, result->plan);
    retest.env = terms.env ? json_copy(terms.env) : NULL;
    if (host)
        retest.other_hosts = run->tested_count > 1 && took_other_hosts(finding, terms.probe, host);
    else if (finding->affected.count > 0 && run->tested_count > finding->affected.count)
        retest.other_hosts =
            (int)MIN_OF(run->tested_count - finding->affected.count, finding->affected.count);
    return retest;
}

static bool has_gpus(const struct strings *gpus, const struct retest *retest)
{
    for (size_t i = 0; i < retest->gpus.count; i++)
        if (!strings_contain(gpus, retest->gpus.at[i]))
            return false;
    return true;
}

static bool had_yardstick(const struct open_fault *fault, const struct step_result *step,
                          const struct probe_spec *probe, const struct run_facts *run,
                          const struct host_facts *host)
{
    const struct retest *retest = &fault->retest;
    bool speed = is_about_speed(&fault->finding);
    bool by_baseline = speed ? step->by_baseline : run->result->baseline != NULL;
    if (retest->baseline && !by_baseline)
        return false;
    if (retest->other_hosts == 0 || fault->finding.scope == SCOPE_FABRIC)
        return true;
    if (probe_needs_peers(probe) && run->tested_count < 2)
        return false;
    if (by_baseline && (speed || fault->finding.kind == FINDING_HARDWARE))
        return true;
    /* Hosts that are all slow pass among themselves. */
    return run->untroubled_count > (size_t)!host->troubled || (probe_needs_peers(probe) && !speed);
}

/* A step may pass on the host although some GPU of it could not be measured. */
static bool measured_gpus(const struct open_fault *fault, const struct host_facts *host,
                          size_t step)
{
    struct strings measured = {0};
    bool any = false;
    for (size_t i = 0; i < host->speed_count; i++) {
        const struct part_speed *speed = host->speeds[i];
        if (speed->step != step ||
            (speed->shared && !fault->retest.shared && is_about_speed(&fault->finding)))
            continue;
        any = true;
        run_facts_add_gpu(&measured, speed->pci);
    }
    bool all = any && has_gpus(&measured, &fault->retest);
    strings_free(&measured);
    return all;
}

static bool judged_speed(const struct open_fault *fault, const struct result *result,
                         const struct step_result *step)
{
    for (size_t i = 0; i < result->findings.count; i++) {
        const struct finding *finding = &result->findings.at[i];
        if (finding->kind == FINDING_UNJUDGED && finding->severity > SEVERITY_NOTE &&
            streq(finding->step, step->name))
            return false;
    }
    if (step->sensitivity <= 0)
        return catalog_find(step->probe)->strategy == STRATEGY_WHOLE; /* which states none */
    return step->sensitivity <= json_number(fault->finding.details, "slowdown", 1);
}

/* The step that found the fault may have gone on with a setting that cures it. */
static bool covers(const struct step_terms *later, const struct open_fault *fault)
{
    const struct retest *retest = &fault->retest;
    const struct step_terms ran = {catalog_find(retest->probe), retest->params, retest->env};
    const struct step_terms planned = {ran.probe, ran.params, json_get(ran.params, "env")};
    /* What the hardware says at rest takes no effort to hear. */
    if (later->probe->without_device && fault->finding.kind == FINDING_HARDWARE)
        return steps_alike(&planned, later, NULL);
    return step_covers(later, &planned) || step_covers(later, &ran);
}

static bool step_repeats(const struct open_fault *fault, const struct run_facts *run,
                         const struct host_facts *host, const struct step_result *step)
{
    const struct retest *retest = &fault->retest;
    struct step_terms terms = result_step_terms(run->result, step);
    if (!terms.probe || !run_facts_step_passed(run, host, step))
        return false;
    if (!retest->probe && retest->baseline)
        return run->result->baseline != NULL;
    /* A host that did not come has only to come. For the rest, the GPUs must have been used. */
    if (!retest->probe)
        return !terms.probe->without_device ||
               (!fault->job && !finding_kinds[fault->finding.kind].may_exclude);
    return covers(&terms, fault) && had_yardstick(fault, step, terms.probe, run, host) &&
           (terms.probe->strategy != STRATEGY_EACH ||
            measured_gpus(fault, host, (size_t)(step - run->result->steps))) &&
           (!is_about_speed(&fault->finding) || judged_speed(fault, run->result, step));
}

bool retest_passed(const struct open_fault *fault, const struct run_facts *run,
                   const struct host_facts *host)
{
    const struct retest *retest = &fault->retest;
    const char *backend = run->result->backend;
    if (!backend || (retest->backend && !streq(retest->backend, backend)) ||
        (fault->job && fault->excludes && !backend_on_gpus(backend)) ||
        !has_gpus(&host->gpus, retest) || host->ranks < retest->ranks)
        return false;
    for (size_t i = 0; i < host->finding_count; i++)
        if (finding_same_fault(host->findings[i], &fault->finding))
            return false;
    RESULT_FOREACH_STEP(step, run->result)
        if (step_repeats(fault, run, host, step))
            return true;
    return false;
}
