/* A fault is a host's own, or shared: a path's, the fabric's, or that of all hosts. For each run,
 * the open faults whose tests it has passed are closed first, and then its findings are added. A
 * finding that repeats an open fault renews it. A watched job's hangs and stragglers only make a
 * suspicion, which gains weight when other jobs meet the same host. */
#include "daemon/fleet/faults.h"

#include <stdlib.h>

#include "daemon/fleet/retest.h"
#include "proto/model/verdict.h"
#include "proto/plan/backends.h"
#include "proto/util/clock.h"

#define JOBS_REMEMBERED_FOR DAYS(14)

enum {
    MAX_FAULTS_OF_HOST = 32,
    MAX_SHARED_FAULTS = 1024,
    LONGEST_EVIDENCE = 4096,
    KEPT_AT_EACH_END = 200,
};

/* Ranks die, disagree and deadlock in programs every day. These may be the host's doing. */
static bool may_be_the_hosts(const struct run_facts *run, const struct finding *finding)
{
    bool on_all = run->tested_count > 1 && finding->hosts.count >= run->tested_count;
    return !on_all && (finding->kind == FINDING_BEHIND || finding->kind == FINDING_FROZEN ||
                       finding->kind == FINDING_SILENT || finding->kind == FINDING_STUCK ||
                       finding->kind == FINDING_STRAGGLER);
}

/* Hosts that all hang, or have all become slow, unless the run's own settings may be why. */
static bool is_of_all_hosts(const struct result *result, const struct finding *finding)
{
    const struct step_result *step = result_find_step(result, finding->step);
    if (result->job || result->tested.count < 2 || finding->severity != SEVERITY_FAIL ||
        streq(finding->cause, CAUSE_SETTING) ||
        (step && env_affects_speed(result_step_terms(result, step).env)))
        return false;
    if (finding->kind == FINDING_REGRESSION)
        return json_get(finding->details, "baseline") != NULL;
    return finding->kind == FINDING_STALLED || finding->kind == FINDING_UNDERSPEED ||
           finding->kind == FINDING_HARDWARE ||
           (finding->kind == FINDING_CORRUPT && finding->hosts.count != 1);
}

static bool is_shared(const struct run_facts *run, const struct finding *finding)
{
    if (finding->scope == SCOPE_JOB)
        return is_of_all_hosts(run->result, finding);
    return finding->severity > SEVERITY_NOTE && finding->scope != SCOPE_HOST &&
           (finding->scope == SCOPE_FABRIC || finding->hosts.count != 1);
}

bool faults_is_hosts_own(const struct run_facts *run, const struct host_finding *found,
                         const struct host_facts *facts)
{
    const struct finding *finding = found->whole;
    if (is_shared(run, finding) || finding->kind == FINDING_BUSY)
        return false;
    /* Another driver or model than its neighbours' is no fault. */
    if (finding->kind == FINDING_CONFIG)
        return verdict_finding_avoids(&found->share, facts->name);
    if (finding->scope != SCOPE_JOB)
        return found->share.hosts.count > 0;
    return run->result->job && may_be_the_hosts(run, finding);
}

/* Evidence that lists thousands of hosts would be stored with each of them. The run has it whole.
 */
static char *shorten_evidence(const char *evidence)
{
    size_t length = evidence ? strlen(evidence) : 0;
    if (length <= LONGEST_EVIDENCE)
        return text_dup(evidence);
    struct buf text = {0};
    text_append_utf8(&text, evidence, KEPT_AT_EACH_END);
    buf_puts(&text, " ... ");
    text_append_utf8(&text, evidence + length - KEPT_AT_EACH_END, KEPT_AT_EACH_END);
    return buf_take(&text);
}

/* Without ranks and long details. Only a `host`'s share of a finding keeps its endpoints. */
static struct finding trim_finding(const struct finding *finding, const char *host)
{
    static const char *const kept_details[] = {"baseline", "slowdown"};
    struct finding bare = *finding;
    bare.ranks = bare.waiting = (struct ranks){0};
    bare.part_count = bare.endpoint_count = 0;
    bare.details = NULL;
    if (host)
        bare.hosts = bare.affected = (struct strings){0};
    bare.evidence = host ? shorten_evidence(finding->evidence) : text_dup(finding->evidence);
    struct finding copy = finding_copy(&bare);
    free(bare.evidence);
    if (host)
        strings_add(&copy.hosts, host);
    for (size_t i = 0; i < finding->part_count; i++)
        *ARRAY_PUSH(copy.parts, copy.part_count) =
            (struct part_name){finding->parts[i].kind, xstrdup(finding->parts[i].name)};
    for (size_t i = 0; host && i < finding->endpoint_count; i++)
        *ARRAY_PUSH(copy.endpoints, copy.endpoint_count) = endpoint_copy(&finding->endpoints[i]);
    copy.details = json_object();
    for (size_t i = 0; i < COUNT_OF(kept_details); i++)
        if (json_get(finding->details, kept_details[i]))
            json_add(copy.details, kept_details[i],
                     json_copy(json_get(finding->details, kept_details[i])));
    return copy;
}

static struct open_fault begin_fault(const struct run_facts *run, const struct finding *finding,
                                     const struct host_facts *facts)
{
    const struct result *result = run->result;
    struct open_fault fault = {
        .finding = facts ? trim_finding(run_facts_share_of(facts, finding), facts->name)
                         : trim_finding(finding, NULL),
        .since = xstrdup(result->ended),
        .seen = xstrdup(result->ended),
        .run = xstrdup(result->run),
        .plan = json_dup_text(result->plan, "name"),
        .job = text_dup(result->job),
        .times = 1,
    };
    open_fault_add_retest(&fault, retest_for(run, finding, facts));
    return fault;
}

static bool same_text(const char *a, const char *b)
{
    return a == b || streq(a, b);
}

static bool same_names(const struct strings *a, const struct strings *b)
{
    return a->count == b->count && strings_contain_all(b, a);
}

static bool same_parts(const struct finding *a, const struct finding *b)
{
    for (size_t i = 0; i < a->part_count && i < b->part_count; i++)
        if (a->parts[i].kind != b->parts[i].kind || !streq(a->parts[i].name, b->parts[i].name))
            return false;
    return a->part_count == b->part_count;
}

static bool is_suspicion(const struct open_fault *fault)
{
    return fault->job && fault->finding.scope == SCOPE_JOB;
}

static bool is_repeat(const struct open_fault *old, const struct open_fault *fault)
{
    if (is_suspicion(old) || is_suspicion(fault))
        return is_suspicion(old) && is_suspicion(fault);
    const struct finding *a = &old->finding, *b = &fault->finding;
    if (!finding_same_fault(a, b) || a->scope != b->scope ||
        !same_text(old->retests->backend, fault->retests->backend) ||
        !same_text(old->retests->probe, fault->retests->probe))
        return false;
    if (a->scope == SCOPE_HOST || a->hosts.count == 1)
        return old->retests->gpus.count > 0 ? same_names(&old->retests->gpus, &fault->retests->gpus)
                                            : same_parts(a, b);
    if (finding_is_of_one_path(a))
        return same_names(&a->hosts, &b->hosts);
    return same_parts(a, b) &&
           (a->part_count > 0 || a->scope == SCOPE_JOB || same_names(&a->affected, &b->affected));
}

static int seriousness_of(const struct open_fault *fault)
{
    return (int)fault->finding.severity + fault->excludes;
}

/* Takes `fault` over. A milder sight of a fault does not make it milder. */
static void renew(struct open_fault *old, struct open_fault *fault, bool adds_weight)
{
    int times = old->times + (adds_weight && !streq(old->run, fault->run));
    if (seriousness_of(fault) >= seriousness_of(old)) {
        open_fault_add_retest(old, fault->retests[0]);
        free(fault->retests);
        fault->retests = old->retests;
        fault->retest_count = old->retest_count;
        old->retests = NULL;
        old->retest_count = 0;
        text_replace(&fault->since, open_fault_counts(old) ? old->since : fault->seen);
        open_fault_free(old);
        *old = *fault;
    } else {
        text_replace(&old->seen, fault->seen);
        text_replace(&old->run, fault->run);
        text_replace(&old->job, fault->job);
        old->retested = false;
        open_fault_free(fault);
    }
    old->times = times;
}

/* Takes `fault` over. In a full list, the oldest of the mildest makes room. */
static void add_fault(struct open_faults *faults, size_t most, struct open_fault fault,
                      const struct run_facts *run)
{
    size_t mildest = 0;
    for (size_t i = 0; i < faults->count; i++) {
        struct open_fault *old = &faults->at[i];
        if (is_repeat(old, &fault)) {
            /* One program that is restarted, or that had no other host, says nothing new. */
            renew(old, &fault,
                  !fault.job || (!streq(old->job, fault.job) && run->tested_count > 1));
            return;
        }
        mildest = seriousness_of(old) < seriousness_of(&faults->at[mildest]) ? i : mildest;
    }
    if (faults->count >= most && seriousness_of(&faults->at[mildest]) > seriousness_of(&fault)) {
        open_fault_free(&fault);
        return;
    }
    if (faults->count >= most)
        open_faults_remove(faults, mildest);
    *ARRAY_PUSH(faults->at, faults->count) = fault;
}

static bool close_own(struct fleet_host *host, const struct run_facts *run,
                      const struct host_facts *facts)
{
    const struct result *result = run->result;
    bool closed = false,
         stands_for_gpus = result->backend && (!host->on_gpus || backend_on_gpus(result->backend));
    for (size_t i = host->faults.count; i-- > 0;) {
        struct open_fault *fault = &host->faults.at[i];
        bool counted = open_fault_counts(fault), passed = retest_passed(fault, run, facts);
        if (is_suspicion(fault) &&
            (!fault->retested ||
             clock_parse(result->ended) - clock_parse(fault->seen) < JOBS_REMEMBERED_FOR)) {
            fault->retested |= passed && stands_for_gpus;
            closed |= counted && !open_fault_counts(fault);
        } else if (passed || is_suspicion(fault)) {
            open_faults_remove(&host->faults, i);
            closed |= counted;
        }
    }
    return closed;
}

bool faults_update_host(struct fleet_host *host, const struct run_facts *run,
                        const struct host_facts *facts)
{
    bool closed = close_own(host, run, facts);
    for (size_t i = 0; i < facts->finding_count; i++) {
        const struct finding *finding = facts->findings[i].whole,
                             *share = &facts->findings[i].share;
        if (!faults_is_hosts_own(run, &facts->findings[i], facts))
            continue;
        struct open_fault fault = begin_fault(run, finding, facts);
        /* The first release's results have neither `confirmed` nor `tested_ranks`. */
        fault.excludes =
            facts->excluded && finding->severity == SEVERITY_FAIL && finding->scope == SCOPE_HOST &&
            finding_kinds[finding->kind].may_exclude &&
            (finding->confirmed || (!run->result->job && run->result->tested_ranks < 0));
        if (facts->avoided && (fault.excludes || verdict_finding_avoids(share, facts->name)))
            strings_add(&fault.avoid, facts->name);
        add_fault(&host->faults, MAX_FAULTS_OF_HOST, fault, run);
    }
    return closed;
}

/* `by_host` has the run's hosts, by the addresses of the fleet's. */
static const struct host_facts *facts_of(const struct fleet *fleet, const struct map *by_host,
                                         const char *name)
{
    const struct fleet_host *host = fleet_find_host(fleet, name);
    return map_get(by_host, (const void *)&host, sizeof(void *));
}

static bool path_passed(const struct fleet *fleet, const struct open_fault *fault,
                        const struct run_facts *run, const struct map *by_host)
{
    const struct host_facts *a = facts_of(fleet, by_host, fault->finding.hosts.at[0]);
    const struct host_facts *b = facts_of(fleet, by_host, fault->finding.hosts.at[1]);
    return a && b && retest_passed(fault, run, a) && retest_passed(fault, run, b) &&
           (run->tested_count == 2 || run_facts_pair_passed(run, a->name, b->name));
}

/* Some hosts are always out of service. */
static bool is_most(size_t some, size_t all)
{
    return 4 * some >= 3 * all;
}

/* Uplinks are slow only under the load of the hosts on both their sides. */
static bool fabric_passed(const struct fleet *fleet, const struct open_fault *fault,
                          const struct run_facts *run, const struct map *by_host)
{
    const struct strings *involved = finding_involved_hosts(&fault->finding);
    size_t present = 0, passed = 0;
    for (size_t i = 0; i < involved->count; i++) {
        const struct host_facts *facts = facts_of(fleet, by_host, involved->at[i]);
        present += facts && facts->tested;
        passed += facts && retest_passed(fault, run, facts);
    }
    return passed > 0 && is_most(passed, involved->count) &&
           is_most(run->tested_count - present, (size_t)fault->retests->other_hosts);
}

/* A pair is slow if either end is, so one with a failed end tells nothing about the other. */
static bool has_known_bad_end(const struct fleet *fleet, const struct open_fault *path)
{
    for (size_t end = 0; end < path->finding.hosts.count; end++) {
        const struct fleet_host *host = fleet_find_host(fleet, path->finding.hosts.at[end]);
        for (size_t i = 0; host && i < host->faults.count; i++)
            if (host->faults.at[i].excludes &&
                streq(host->faults.at[i].retests->probe, path->retests->probe))
                return true;
    }
    return false;
}

static void close_shared(struct fleet *fleet, const struct run_facts *run)
{
    struct map by_host = {0};
    MAP_FOREACH(entry, &run->hosts) {
        const struct fleet_host *host = fleet_find_host(fleet, map_key(entry, NULL));
        if (host)
            map_put(&by_host, (const void *)&host, sizeof(void *), map_value(entry));
    }
    for (size_t i = fleet->shared.count; i-- > 0;) {
        const struct open_fault *fault = &fleet->shared.at[i];
        bool path = finding_is_of_one_path(&fault->finding);
        bool explained =
            path && fault->finding.kind == FINDING_REGRESSION && has_known_bad_end(fleet, fault);
        if (!explained && !(path ? path_passed : fabric_passed)(fleet, fault, run, &by_host))
            continue;
        for (size_t j = 0; path && j < fault->finding.hosts.count; j++) {
            struct fleet_host *end = fleet_find_host(fleet, fault->finding.hosts.at[j]);
            if (!end)
                continue;
            text_replace(&end->changed, run->result->ended);
            end->passed |= !explained;
        }
        open_faults_remove(&fleet->shared, i);
        fleet->shared_unsaved = true;
    }
    map_clear(&by_host, NULL);
}

void faults_update_shared(struct fleet *fleet, const struct run_facts *run)
{
    if (fleet->shared.count > 0)
        close_shared(fleet, run);
    for (size_t i = 0; i < run->result->findings.count; i++) {
        const struct finding *finding = &run->result->findings.at[i];
        if (!is_shared(run, finding))
            continue;
        struct open_fault fault = begin_fault(run, finding, NULL);
        if (finding_is_of_one_path(finding) && run->tested_count == 2 &&
            has_known_bad_end(fleet, &fault)) {
            open_fault_free(&fault);
            continue;
        }
        const struct strings *involved = finding_involved_hosts(finding);
        for (size_t j = 0; finding->severity == SEVERITY_FAIL && j < involved->count; j++) {
            const struct host_facts *facts = map_get_text(&run->hosts, involved->at[j]);
            if (facts->avoided &&
                (finding_is_of_one_path(finding) ||
                 verdict_finding_avoids(run_facts_share_of(facts, finding), facts->name)))
                strings_add(&fault.avoid, facts->name);
        }
        /* It may have left every host untested. Without hosts, no run could ever close it. */
        if (involved->count == 0)
            strings_add_all(&fault.finding.affected,
                            run->tested_count > 0 ? &run->result->tested : &run->result->untested);
        add_fault(&fleet->shared, MAX_SHARED_FAULTS, fault, run);
        fleet->shared_unsaved = true;
    }
}
