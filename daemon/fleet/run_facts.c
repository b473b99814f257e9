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

static void add_finding(struct run_facts *run, const struct finding *finding,
                        const struct strings *names)
{
    for (size_t i = 0; i < names->count; i++) {
        struct host_facts *host = host_named(run, names->at[i]);
        if (host->finding_count == 0 || host->findings[host->finding_count - 1] != finding)
            *ARRAY_PUSH(host->findings, host->finding_count) = finding;
    }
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
    for (size_t i = 0; i < result->findings.count; i++) {
        const struct finding *finding = &result->findings.at[i];
        if (finding->severity == SEVERITY_NOTE)
            continue;
        add_finding(&run, finding, &finding->hosts);
        add_finding(&run, finding, &finding->affected);
    }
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
    free((void *)host->findings);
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
        if (host->findings[i]->severity == SEVERITY_FAIL)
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
