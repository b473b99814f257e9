/* What a finished run changes in the fleet. */
#include <sodium.h>
#include <stdlib.h>

#include "daemon/fleet/faults.h"
#include "proto/plan/backends.h"
#include "proto/util/clock.h"
#include "proto/wire/base64.h"

/* Hosts' own health checks end every second, and each is too little to move a class's median. */
#define SURVEY_LASTS SECONDS(3600)

enum {
    LIKE_BYTES = 9
};

/* Whether its speed or its inventory may be off, so that another's is not to be held against it. */
static bool is_troubled(const struct fleet_host *host)
{
    for (size_t i = 0; host && i < host->faults.count; i++)
        if (finding_kinds[host->faults.at[i].finding.kind].about_speed ||
            host->faults.at[i].finding.kind == FINDING_HARDWARE)
            return true;
    return false;
}

static void find_troubled(const struct fleet *fleet, struct run_facts *run)
{
    MAP_FOREACH(entry, &run->hosts) {
        struct host_facts *facts = map_value(entry);
        facts->troubled = is_troubled(fleet_find_host(fleet, facts->name));
        run->untroubled_count += facts->tested && !facts->troubled;
    }
}

/* Measurements may be held against each other if this is the same. The network, and a test among
 * a host's GPUs, also go by how many of them took part. */
static char *like_of(const struct run_facts *run, const struct host_facts *facts,
                     const struct part_speed *speed, const struct buf *signature)
{
    const struct probe_spec *probe = catalog_find(run->result->steps[speed->step].probe);
    bool together =
        speed->position < 0 || !probe || probe->tests_links || probe->strategy != STRATEGY_EACH;
    char *like = xasprintf("%s %s %s %d %s", run->result->backend, speed->test,
                           speed->model ? speed->model : "", together ? facts->ranks : 0,
                           buf_text(signature));
    /* It is stored with every series. */
    unsigned char hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, (unsigned char *)like, strlen(like), NULL, 0);
    free(like);
    return base64_encode(hash, LIKE_BYTES);
}

static void add_speeds(struct fleet_host *host, const struct run_facts *run,
                       const struct host_facts *facts, const struct buf *signatures, int64_t now)
{
    for (size_t i = 0; i < facts->speed_count; i++) {
        const struct part_speed *speed = facts->speeds[i];
        /* Of a lone pair that is at fault, either end may be the slow one. */
        if (speed->shared ||
            (speed->position < 0 && speed->peer_speed <= 0 && facts->finding_count > 0))
            continue;
        char *like = like_of(run, facts, speed, &signatures[speed->step]);
        trends_add(&host->trends, speed, like, facts->ranks, now);
        free(like);
    }
}

static void survey(struct fleet *fleet, int64_t now)
{
    struct host_trends **all =
        (struct host_trends **)xcalloc(fleet->host_count + 1, sizeof(void *));
    for (size_t i = 0; i < fleet->host_count; i++)
        all[i] = &fleet->hosts[i]->trends;
    map_clear(&fleet->classes, free);
    fleet->classes = trends_survey(all, fleet->host_count, (int)(now / DAYS(1)));
    fleet->surveyed_at = now;
    free((void *)all);
}

static void record_speeds(struct fleet *fleet, const struct run_facts *run, int64_t now)
{
    const struct result *result = run->result;
    struct buf *signatures = xcalloc(result->step_count, sizeof *signatures);
    for (size_t i = 0; i < result->step_count; i++) {
        struct step_terms terms = result_step_terms(result, &result->steps[i]);
        step_signature(&signatures[i], &terms);
    }
    MAP_FOREACH(entry, &run->hosts) {
        struct fleet_host *host = fleet_find_host(fleet, map_key(entry, NULL));
        if (host)
            add_speeds(host, run, map_value(entry), signatures, now);
    }
    for (size_t i = 0; i < result->step_count; i++)
        buf_free(&signatures[i]);
    free(signatures);

    if (run->tested_count > 1 || llabs(now - fleet->surveyed_at) > SURVEY_LASTS)
        survey(fleet, now);
    MAP_FOREACH(entry, &run->hosts) {
        struct fleet_host *host = fleet_find_host(fleet, map_key(entry, NULL));
        if (!host)
            continue;
        bool was_drifting = trends_worst_drift(&host->trends);
        trends_judge(&host->trends, &fleet->classes, result->ended);
        if (was_drifting && !trends_worst_drift(&host->trends))
            text_replace(&host->changed, result->ended);
    }
}

static const struct finding *own_fault_of(const struct run_facts *run,
                                          const struct host_facts *facts)
{
    for (size_t i = 0; i < facts->finding_count; i++)
        if (faults_is_hosts_own(run, &facts->findings[i], facts))
            return facts->findings[i].whole;
    return NULL;
}

static void note_test(struct fleet_host *host, const struct result *result)
{
    text_replace(&host->tested, result->ended);
    text_replace(&host->run, result->run);
    text_replace(&host->plan, json_text(result->plan, "name", NULL));
    host->on_gpus |= result->backend && backend_on_gpus(result->backend);
}

static bool crossed_network(const struct run_facts *run)
{
    RESULT_FOREACH_STEP(step, run->result) {
        const struct probe_spec *probe = result_step_terms(run->result, step).probe;
        if (probe && probe_needs_peers(probe) && step->verdict != VERDICT_SKIPPED)
            return run->tested_count > 1;
    }
    return false;
}

static void record_host(struct fleet *fleet, const struct run_facts *run,
                        const struct host_facts *facts)
{
    const struct result *result = run->result;
    const struct finding *fault = own_fault_of(run, facts);
    bool came = facts->tested || facts->ranks > 0 || (fault && fault->kind != FINDING_ABSENT);
    if (!came && !fault)
        return;
    struct fleet_host *host = fleet_enter_host(fleet, facts->name);
    if (!host)
        return;
    if (!host->changed)
        host->changed = xstrdup(result->ended);

    bool closed = faults_update_host(host, run, facts);
    if (result->job)
        return;
    bool passed = run_facts_host_passed(run, facts);
    if (closed || (passed && !host->passed))
        text_replace(&host->changed, result->ended);
    if (passed && crossed_network(run))
        text_replace(&host->network_tested, result->ended);
    host->passed |= passed || closed;
    if (passed || closed || (came && fault))
        note_test(host, result);
}

void fleet_record(struct fleet *fleet, const struct result *result)
{
    int64_t now = result->ended ? clock_parse(result->ended) : 0;
    if (result->injected_count > 0 || !result->run || now <= 0)
        return;
    struct run_facts run = run_facts_of(result);
    find_troubled(fleet, &run);
    MAP_FOREACH(entry, &run.hosts)
        record_host(fleet, &run, map_value(entry));
    faults_update_shared(fleet, &run);
    if (run.speeds.count > 0 && result->backend)
        record_speeds(fleet, &run, now);
    run_facts_free(&run);
}
