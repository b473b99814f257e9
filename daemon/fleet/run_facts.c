#include "daemon/fleet/run_facts.h"

#include <stdlib.h>

#include "proto/model/gpu_state.h"

static struct host_facts *host_named(struct run_facts *run, const char *name)
{
    struct host_facts *host = map_get_text(&run->hosts, name);
    if (!host) {
        host = xcalloc(1, sizeof *host);
        host->name = name;
        map_put_text(&run->hosts, name, host);
    }
    return host;
}

void run_facts_add_gpu(struct strings *gpus, const char *pci)
{
    char address[GPU_ADDRESS_SIZE];
    if (gpu_address_parse(pci, address) && !strings_contain(gpus, address))
        strings_add(gpus, address);
}

static void read_worker(void *arg, const cJSON *worker)
{
    const struct run_facts *run = arg;
    struct host_facts *host = map_get_text(&run->hosts, json_text(worker, "host", ""));
    if (!host)
        return;
    host->spec = host_specs_find(&run->specs, host->name);
    host->ranks += cJSON_GetArraySize(json_get(worker, "ranks"));
    const cJSON *device;
    cJSON_ArrayForEach(device, json_get(worker, "devices"))
        run_facts_add_gpu(&host->gpus, json_text(device, "pci", NULL));
}

static struct finding *latest_share(const struct host_facts *host, const struct finding *finding)
{
    struct host_finding *latest =
        host && host->finding_count ? &host->findings[host->finding_count - 1] : NULL;
    return latest && latest->whole == finding ? &latest->share : NULL;
}

static struct finding *enter_share(struct host_facts *host, const struct finding *finding)
{
    if (!latest_share(host, finding)) {
        struct finding share = *finding;
        share.hosts = share.affected = (struct strings){0};
        share.ranks = share.waiting = (struct ranks){0};
        share.parts = NULL;
        share.endpoints = NULL;
        share.part_count = share.endpoint_count = 0;
        *ARRAY_PUSH(host->findings, host->finding_count) = (struct host_finding){finding, share};
    }
    return latest_share(host, finding);
}

static void add_finding(struct run_facts *run, const struct finding *finding)
{
    for (size_t i = 0; i < finding->hosts.count; i++)
        enter_share(host_named(run, finding->hosts.at[i]), finding)->hosts =
            (struct strings){&finding->hosts.at[i], 1};
    for (size_t i = 0; i < finding->affected.count; i++)
        enter_share(host_named(run, finding->affected.at[i]), finding)->affected =
            (struct strings){&finding->affected.at[i], 1};
    for (size_t i = 0; i < finding->part_count; i++) {
        const char *name = finding->parts[i].name;
        char *host = xstrndup(name, strcspn(name, "/"));
        struct finding *share = latest_share(map_get_text(&run->hosts, host), finding);
        if (share)
            *ARRAY_PUSH(share->parts, share->part_count) = finding->parts[i];
        free(host);
    }
    for (size_t i = 0; i < finding->endpoint_count; i++) {
        const char *host = finding->endpoints[i].host;
        struct finding *share =
            host ? latest_share(map_get_text(&run->hosts, host), finding) : NULL;
        if (share)
            *ARRAY_PUSH(share->endpoints, share->endpoint_count) = finding->endpoints[i];
    }
}

const struct finding *run_facts_share_of(const struct host_facts *host,
                                         const struct finding *finding)
{
    for (size_t i = 0; i < host->finding_count; i++)
        if (host->findings[i].whole == finding)
            return &host->findings[i].share;
    return NULL;
}

struct run_facts run_facts_of(const struct result *result)
{
    struct run_facts run = {result, part_speeds_of(result), host_specs_of(result),
                            .tested_count = result->tested.count};
    for (size_t i = 0; i < result->tested.count; i++)
        host_named(&run, result->tested.at[i])->tested = true;
    for (size_t i = 0; i < result->untested.count; i++)
        host_named(&run, result->untested.at[i]);
    for (size_t i = 0; i < result->exclude.count; i++)
        host_named(&run, result->exclude.at[i])->excluded = true;
    for (size_t i = 0; i < result->avoid.count; i++)
        host_named(&run, result->avoid.at[i])->avoided = true;
    for (size_t i = 0; i < result->findings.count; i++)
        if (result->findings.at[i].severity > SEVERITY_NOTE)
            add_finding(&run, &result->findings.at[i]);
    for (size_t i = 0; i < run.speeds.count; i++) {
        struct host_facts *host = map_get_text(&run.hosts, run.speeds.at[i].host);
        if (host)
            *ARRAY_PUSH(host->speeds, host->speed_count) = &run.speeds.at[i];
    }
    json_visit_items(result->inventory, read_worker, &run);
    return run;
}

static void free_host(void *value)
{
    struct host_facts *host = value;
    strings_free(&host->gpus);
    for (size_t i = 0; i < host->finding_count; i++) {
        free(host->findings[i].share.parts);
        free(host->findings[i].share.endpoints);
    }
    free(host->findings);
    free((void *)host->speeds);
    free(host);
}

void run_facts_free(struct run_facts *run)
{
    map_clear(&run->hosts, free_host);
    part_speeds_free(&run->speeds);
    host_specs_free(&run->specs);
}

/* Such as a hang that was pinned on nobody: it may have been any host's. */
static bool fails_everyone(const struct finding *finding, const struct step_result *step)
{
    return finding->severity == SEVERITY_FAIL && finding->hosts.count == 0 &&
           finding->affected.count == 0 && streq(finding->step, step->name);
}

bool run_facts_step_passed(const struct run_facts *run, const struct host_facts *host,
                           const struct step_result *step)
{
    if (!host->tested || step->state != STEP_DONE || step->verdict == VERDICT_NONE ||
        step->verdict == VERDICT_SKIPPED || step->verdict == VERDICT_INCONCLUSIVE)
        return false;
    /* A host that fails is set aside, and misses the steps that follow. */
    for (size_t i = 0; i < host->finding_count; i++)
        if (host->findings[i].whole->severity == SEVERITY_FAIL)
            return false;
    if (step->verdict != VERDICT_FAIL)
        return true;
    /* A step fails too if the run is cut short just after it has found another host's fault. */
    if (run->result->reason)
        return false;
    for (size_t i = 0; i < run->result->findings.count; i++)
        if (fails_everyone(&run->result->findings.at[i], step))
            return false;
    return true;
}

bool run_facts_host_passed(const struct run_facts *run, const struct host_facts *host)
{
    bool any = false;
    RESULT_FOREACH_STEP(step, run->result) {
        if (step->verdict != VERDICT_SKIPPED && !run_facts_step_passed(run, host, step))
            return false;
        any |= step->verdict != VERDICT_SKIPPED;
    }
    return any;
}

struct wanted_pair {
    const char *ends[2];
    bool passed;
};

static void match_pair(void *arg, const cJSON *figure)
{
    struct wanted_pair *search = arg;
    const char *a = json_text(figure, "host_a", NULL), *b = json_text(figure, "host_b", NULL);
    for (int side = 0; side < 2; side++)
        if (streq(a, search->ends[side]) && streq(b, search->ends[!side]))
            search->passed = json_int(figure, "failures", 0) == 0;
}

bool run_facts_pair_passed(const struct run_facts *run, const char *a, const char *b)
{
    struct wanted_pair search = {{a, b}};
    RESULT_FOREACH_STEP(step, run->result) {
        const struct probe_spec *probe = result_step_terms(run->result, step).probe;
        if (probe && probe->strategy == STRATEGY_PAIRS)
            json_visit_items(step->figures, match_pair, &search);
    }
    return search.passed;
}
