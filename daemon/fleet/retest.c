/* A pass clears a fault only if it could have failed for it. That takes the same backend, a step
 * like the one that found it and no less thorough, the same GPUs, ports and network, and whatever
 * the part was held against: a host that is slower than its peers passes alone. */
#include "daemon/fleet/retest.h"

#include <math.h>
#include <stdlib.h>

#include "proto/plan/backends.h"
#include "proto/util/speed.h"

/* Of its peers' speed. Above this, the fault does not show, as with one slow rail of many. */
static const double VISIBLY_SLOW = 0.9;

/* A run that is held against one fault, on one host. */
struct retrial {
    const struct open_fault *fault;
    const struct retest *retest;
    const struct run_facts *run;
    const struct host_facts *host;
};

static bool is_about_speed(const struct finding *finding)
{
    return finding_kinds[finding->kind].about_speed;
}

static size_t count_parts(const struct finding *finding, enum part_kind kind)
{
    size_t count = 0;
    for (size_t i = 0; i < finding->part_count; i++)
        count += finding->parts[i].kind == kind;
    return count;
}

/* A GPU is also held against its host's others, if it has any; and wrong data, a crash or an Xid
 * needs no reference. */
static bool took_other_hosts(const struct finding *finding, const struct probe_spec *probe,
                             const struct host_facts *host)
{
    bool of_gpus = finding->part_count > 0 && count_parts(finding, PART_GPU) == finding->part_count;
    if (probe_needs_peers(probe))
        return true;
    return is_about_speed(finding) ? !of_gpus || host->ranks == 1
                                   : probe->without_device && !of_gpus;
}

/* With or without a rank. */
static struct strings list_visible_gpus(const struct host_facts *host)
{
    struct strings gpus = {0};
    strings_add_all(&gpus, &host->gpus);
    for (size_t i = 0; host->spec && i < host->spec->gpu_count; i++)
        run_facts_add_gpu(&gpus, host->spec->gpus[i].pci);
    return gpus;
}

/* A GPU that is gone has no rank, and so no endpoint. */
static void add_accused_gpus(struct strings *gpus, const struct finding *finding,
                             const struct finding *share)
{
    for (size_t i = 0; i < share->endpoint_count; i++)
        run_facts_add_gpu(gpus, share->endpoints[i].pci);
    if (finding->hosts.count != 1)
        return;
    run_facts_add_gpu(gpus, json_text(finding->details, "gpu", NULL));
    for (size_t i = 0; i < finding->part_count; i++)
        if (finding->parts[i].kind == PART_GPU && strchr(finding->parts[i].name, '/'))
            run_facts_add_gpu(gpus, strchr(finding->parts[i].name, '/') + 1);
}

static void add_hardware(struct retest *retest, const struct finding *finding,
                         const struct host_facts *host)
{
    const struct finding *share = run_facts_share_of(host, finding);
    add_accused_gpus(&retest->gpus, finding, share);
    if (retest->gpus.count == 0) {
        struct strings visible = list_visible_gpus(host);
        if (streq(finding->cause, CAUSE_LOST_GPU) || streq(finding->cause, CAUSE_MISSING_GPU))
            retest->installed_gpus =
                MAX_OF((int)visible.count + 1, host->spec ? host->spec->installed_gpus : 0);
        strings_free(&visible);
        strings_add_all(&retest->gpus, &host->gpus);
    }
    retest->ranks = retest->gpus.count > 0 ? 0 : host->ranks;
    if (host->spec && finding->kind == FINDING_HARDWARE && count_parts(share, PART_GPU) == 0)
        retest->ports = (int)host->spec->port_count;
    for (size_t i = 0; i < host->speed_count; i++)
        retest->shared |= host->speeds[i]->shared;
}

/* The caller frees it. They may come from a shell or from nccl.conf, which no plan shows. */
static char *describe_network(const struct host_facts *host)
{
    static const char *const choices[] = {
        "NCCL_NET",         "NCCL_IB_DISABLE",  "NCCL_IB_HCA",       "NCCL_NET_GDR_LEVEL",
        "NCCL_P2P_DISABLE", "NCCL_SHM_DISABLE", "NCCL_MNNVL_ENABLE", "NCCL_NVLS_ENABLE",
    };
    struct buf text = {0};
    for (size_t i = 0; host->spec && i < COUNT_OF(choices); i++)
        if (json_text(host->spec->settings, choices[i], NULL))
            buf_printf(&text, " %s=%s", choices[i],
                       json_text(host->spec->settings, choices[i], ""));
    return buf_take(&text);
}

/* The step's entry, with the plan's variables among its own. */
static cJSON *copy_as_planned(const cJSON *entry, const cJSON *plan)
{
    cJSON *copy = entry ? json_copy(entry) : json_object(), *env = json_object();
    json_set_all(env, json_get(plan, "env"));
    json_set_all(env, json_get(entry, "env"));
    json_set(copy, "env", env);
    return copy;
}

/* Of the hosts of a path or of the fabric, the one that had the fewest ranks; or NULL. */
static const struct host_facts *find_narrowest(const struct run_facts *run,
                                               const struct finding *finding)
{
    const struct strings *names = finding_involved_hosts(finding);
    const struct host_facts *narrowest = NULL;
    names = names->count ? names : &run->result->tested;
    for (size_t i = 0; i < names->count; i++) {
        const struct host_facts *host = map_get_text(&run->hosts, names->at[i]);
        if (host && (!narrowest || host->ranks < narrowest->ranks))
            narrowest = host;
    }
    return narrowest;
}

static bool is_accused(const struct retest *retest, const struct part_speed *speed)
{
    char address[GPU_ADDRESS_SIZE];
    return !gpu_address_parse(speed->pci, address) || strings_contain(&retest->gpus, address);
}

/* Halfway back to its peers' speed: others that have become as slow as it are no repair. */
static void add_least_speed(struct retest *retest, const struct host_facts *host, size_t step)
{
    double worst = VISIBLY_SLOW;
    for (size_t i = 0; i < host->speed_count; i++) {
        const struct part_speed *speed = host->speeds[i];
        if (speed->step != step || speed->speed >= worst * speed->peer_speed ||
            !is_accused(retest, speed))
            continue;
        worst = speed->speed / speed->peer_speed;
        text_replace(&retest->slow_test, speed->test);
        retest->least_speed = speed_round(sqrt(speed->speed * speed->peer_speed));
    }
}

struct retest retest_for(const struct run_facts *run, const struct finding *finding,
                         const struct host_facts *host)
{
    const struct result *result = run->result;
    const struct host_facts *example = host ? host : find_narrowest(run, finding);
    struct retest retest = {.backend = text_dup(result->backend),
                            .baseline = json_get(finding->details, "baseline") != NULL};
    if (host && (!result->job || finding->confirmed))
        add_hardware(&retest, finding, host);
    else if (!host && example)
        retest.ranks = example->ranks;
    const struct step_result *step = result_find_step(result, finding->step);
    struct step_terms terms = step ? result_step_terms(result, step) : (struct step_terms){0};
    /* Any run with a baseline takes the inventory. */
    if (!terms.probe || (retest.baseline && finding->kind == FINDING_HARDWARE))
        return retest;
    retest.probe = xstrdup(terms.probe->name);
    retest.params = copy_as_planned(terms.params, result->plan);
    retest.env = terms.env ? json_copy(terms.env) : NULL;
    /* What may be a setting's fault may be fixed by changing one. */
    if (example && probe_needs_peers(terms.probe) && finding->scope != SCOPE_JOB &&
        finding->kind != FINDING_CONFIG)
        retest.network = describe_network(example);
    if (host && is_about_speed(finding))
        add_least_speed(&retest, host, (size_t)(step - result->steps));
    if (host)
        retest.other_hosts = run->tested_count > 1 &&
                             took_other_hosts(run_facts_share_of(host, finding), terms.probe, host);
    else if (finding->affected.count > 0 && run->tested_count > finding->affected.count)
        retest.other_hosts =
            (int)MIN_OF(run->tested_count - finding->affected.count, finding->affected.count);
    return retest;
}

/* A GPU need not have a rank for its driver to report on it. */
static bool had_hardware(const struct retrial *trial, bool at_rest)
{
    const struct retest *retest = trial->retest;
    const struct host_spec *spec = trial->host->spec;
    struct strings visible = list_visible_gpus(trial->host);
    bool had =
        strings_contain_all(at_rest ? &visible : &trial->host->gpus, &retest->gpus) &&
        trial->host->ranks >= retest->ranks &&
        MAX_OF((int)visible.count, spec ? spec->installed_gpus : 0) >= retest->installed_gpus &&
        (spec ? (int)spec->port_count : 0) >= retest->ports;
    strings_free(&visible);
    return had;
}

static bool had_network(const struct retrial *trial)
{
    char *network = describe_network(trial->host);
    bool same = !trial->retest->network || streq(network, trial->retest->network);
    free(network);
    return same;
}

static bool had_baseline_inventory(const struct retrial *trial)
{
    const struct result *result = trial->run->result;
    for (size_t i = 0; i < result->findings.count; i++)
        if (streq(result->findings.at[i].cause, CAUSE_NOT_IN_BASELINE) &&
            finding_leaves_unjudged(&result->findings.at[i], trial->host->name))
            return false;
    return result->baseline && result->verdict != VERDICT_INCONCLUSIVE && trial->host->spec;
}

static bool had_reference(const struct retrial *trial, const struct step_result *step,
                          const struct probe_spec *probe)
{
    const struct finding *finding = &trial->fault->finding;
    const struct run_facts *run = trial->run;
    bool speed = is_about_speed(finding);
    /* What all hosts lost is seen in the run's own figures. */
    bool by_baseline =
        speed && finding->scope != SCOPE_JOB ? step->by_baseline : had_baseline_inventory(trial);
    if (trial->retest->baseline && !by_baseline)
        return false;
    if (trial->retest->other_hosts == 0 || finding->scope == SCOPE_FABRIC)
        return true;
    if (!speed && finding->kind != FINDING_HARDWARE)
        return run->tested_count > 1;
    /* Hosts that are all slow, or all lack a port, pass among themselves. */
    return (run->tested_count > 1 || !probe_needs_peers(probe)) &&
           (by_baseline || run->untroubled_count > (size_t)!trial->host->troubled);
}

/* A step may pass on the host although some GPU of it could not be measured. */
static bool measured_gpus(const struct retrial *trial, const struct step_result *step)
{
    struct strings measured = {0};
    bool any = false,
         needs_whole = !trial->retest->shared && is_about_speed(&trial->fault->finding);
    for (size_t i = 0; i < trial->host->speed_count; i++) {
        const struct part_speed *speed = trial->host->speeds[i];
        if (&trial->run->result->steps[speed->step] != step || (speed->shared && needs_whole))
            continue;
        any = true;
        run_facts_add_gpu(&measured, speed->pci);
    }
    bool all = any && strings_contain_all(&measured, &trial->retest->gpus);
    strings_free(&measured);
    return all;
}

static bool judged_speed(const struct retrial *trial, const struct step_result *step,
                         const struct probe_spec *probe)
{
    const struct findings *findings = &trial->run->result->findings;
    for (size_t i = 0; i < findings->count; i++) {
        const struct finding *finding = &findings->at[i];
        if (finding->severity > SEVERITY_NOTE && streq(finding->step, step->name) &&
            finding_leaves_unjudged(finding, trial->host->name))
            return false;
    }
    for (size_t i = 0; i < trial->host->speed_count; i++) {
        const struct part_speed *speed = trial->host->speeds[i];
        if (&trial->run->result->steps[speed->step] == step &&
            streq(speed->test, trial->retest->slow_test) &&
            speed->speed < trial->retest->least_speed && is_accused(trial->retest, speed))
            return false;
    }
    if (step->sensitivity <= 0)
        return probe->strategy == STRATEGY_WHOLE; /* which states none */
    return step->sensitivity <= json_number(trial->fault->finding.details, "slowdown", 1);
}

/* The step that found the fault may have gone on with a setting that cures it. */
static bool covers(const struct step_terms *later, const struct retest *retest, bool at_rest)
{
    const struct step_terms ran = {catalog_find(retest->probe), retest->params, retest->env};
    const struct step_terms planned = {ran.probe, ran.params, json_get(ran.params, "env")};
    /* What the hardware says at rest depends on no size, duration or variable. */
    if (at_rest)
        return steps_alike(&(struct step_terms){ran.probe, ran.params, later->env}, later, NULL);
    return step_covers(later, &planned) || step_covers(later, &ran);
}

static bool step_repeats(const struct retrial *trial, const struct step_result *step)
{
    const struct retest *retest = trial->retest;
    const struct finding *finding = &trial->fault->finding;
    struct step_terms terms = result_step_terms(trial->run->result, step);
    if (!terms.probe || !run_facts_step_passed(trial->run, trial->host, step))
        return false;
    if (!retest->probe && retest->baseline)
        return had_hardware(trial, true) && had_baseline_inventory(trial);
    bool at_rest = terms.probe->without_device && finding->kind == FINDING_HARDWARE;
    if (!had_hardware(trial, at_rest))
        return false;
    /* A host that did not come has only to come. For the rest, the GPUs must have been used. */
    if (!retest->probe)
        return !terms.probe->without_device ||
               (!trial->fault->job && !finding_kinds[finding->kind].may_exclude);
    return covers(&terms, retest, at_rest) && had_network(trial) &&
           had_reference(trial, step, terms.probe) &&
           (terms.probe->strategy != STRATEGY_EACH || measured_gpus(trial, step)) &&
           (!is_about_speed(finding) || judged_speed(trial, step, terms.probe));
}

/* What several hosts have alike is reported of none of them. */
static bool was_seen_again(const struct finding *old, const struct run_facts *run,
                           const struct host_facts *host)
{
    for (size_t i = 0; i < host->finding_count; i++)
        if (finding_same_fault(host->findings[i].whole, old))
            return true;
    for (size_t i = 0; i < run->result->findings.count; i++) {
        const struct finding *finding = &run->result->findings.at[i];
        if (finding->kind == old->kind && finding->severity > SEVERITY_NOTE &&
            finding->hosts.count == 0 && finding->affected.count == 0)
            return true;
    }
    return false;
}

bool retest_passed(const struct open_fault *fault, const struct run_facts *run,
                   const struct host_facts *host)
{
    const char *backend = run->result->backend;
    if (!backend || (fault->job && fault->excludes && !backend_on_gpus(backend)) ||
        was_seen_again(&fault->finding, run, host))
        return false;
    for (size_t i = 0; i < fault->retest_count; i++) {
        const struct retrial trial = {fault, &fault->retests[i], run, host};
        if (trial.retest->backend && !streq(trial.retest->backend, backend))
            continue;
        RESULT_FOREACH_STEP(step, run->result)
            if (step_repeats(&trial, step))
                return true;
    }
    return false;
}
