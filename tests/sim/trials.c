#include "tests/sim/trials.h"

#include <stdlib.h>

#include "tests/sim/sim.h"

const struct scenario scenarios[] = {
    {"broken", SIM_HOSTS, 0, 0.02},
    {"slow", SIM_HOSTS, 0.9, 0.02},
    {"mixed", SIM_MIXED, 0.9, 0.02},
    {"slow-spread", SIM_HOSTS, 0.9, 0.02, 0.01},
    {"slow-noisy", SIM_HOSTS, 0.6, 0.10},
    {"slow-busy", SIM_HOSTS, 0.2, 0.20, .on_one_machine = true},
    {"healthy", SIM_HEALTHY, 1, 0.02},
    {"healthy-spread", SIM_HEALTHY, 1, 0.02, 0.01},
    {"healthy-noisy", SIM_HEALTHY, 1, 0.10},
    {"healthy-busy", SIM_HEALTHY, 1, 0.20, .on_one_machine = true},
    {"path-broken", SIM_PATH, 0, 0.02},
    {"path-slow", SIM_PATH, 0.9, 0.02},
    {"path-slow-noisy", SIM_PATH, 0.6, 0.10},
    {NULL},
};

/* The findings that the planted faults call for. With one rank a host, ranks number hosts. */
struct truth {
    struct {
        const char *kind;
        int a, b; /* b is -1 for a host */
    } faults[3];
    int count;
};

bool scenario_suits(const struct scenario *scenario, int hosts)
{
    return scenario->on_one_machine ? hosts <= 8 : scenario->fault != SIM_PATH || hosts <= 128;
}

int scenario_round_limit(const struct scenario *scenario, int hosts)
{
    if (scenario->fault == SIM_PATH || scenario->fault == SIM_HEALTHY || scenario->on_one_machine)
        return 0;
    if (scenario->speed == 0)
        return hosts <= 8 ? 6 : 4;
    return scenario->noise > 0.05 ? 16 : 12;
}

static void plant_path(struct sim *sim, double speed, struct truth *truth)
{
    int hosts = (int)sim->cluster.host_count;
    int a = sim_below(sim, hosts), b = (a + 1 + sim_below(sim, hosts - 1)) % hosts;
    sim_add_path(sim, a, b, speed);
    *truth =
        (struct truth){{{speed > 0 ? "slow_path" : "broken_path", MIN_OF(a, b), MAX_OF(a, b)}}, 1};
}

static void plant_hosts(struct sim *sim, const struct scenario *scenario, struct truth *truth)
{
    struct ranks chosen = {0};
    for (size_t wanted = 1 + (size_t)sim_below(sim, COUNT_OF(truth->faults));
         chosen.count < wanted;)
        ranks_add(&chosen, sim_below(sim, (int)sim->cluster.host_count));
    for (truth->count = 0; truth->count < (int)chosen.count; truth->count++) {
        int host = chosen.at[truth->count];
        double speed = scenario->fault == SIM_MIXED && sim_below(sim, 2) ? 0 : scenario->speed;
        sim->ranks[host].speed *= speed;
        truth->faults[truth->count].kind = speed > 0 ? "slow_host" : "broken_host";
        truth->faults[truth->count].a = host;
        truth->faults[truth->count].b = -1;
    }
    ranks_free(&chosen);
}

static struct truth plant(struct sim *sim, const struct scenario *scenario)
{
    struct truth truth = {0};
    sim->noise = scenario->noise;
    sim->path_count = 0;
    for (size_t rank = 0; rank < sim->cluster.size; rank++)
        sim->ranks[rank].speed = scenario->spread > 0 ? 1 + scenario->spread * sim_normal(sim) : 1;
    if (scenario->fault == SIM_PATH)
        plant_path(sim, scenario->speed, &truth);
    else if (scenario->fault != SIM_HEALTHY)
        plant_hosts(sim, scenario, &truth);
    return truth;
}

static bool is_true(const struct truth *truth, const cJSON *finding)
{
    const cJSON *first = json_get(finding, "ranks")->child;
    for (int i = 0; first && i < truth->count; i++)
        if (streq(json_text(finding, "kind", NULL), truth->faults[i].kind) &&
            first->valueint == truth->faults[i].a &&
            (first->next ? first->next->valueint : -1) == truth->faults[i].b)
            return true;
    return false;
}

/* Broken hosts must also fail with each other, which for three takes a round more. */
static int extra_rounds(const struct truth *truth)
{
    int broken = 0;
    for (int i = 0; i < truth->count; i++)
        broken += streq(truth->faults[i].kind, "broken_host");
    return broken == 3;
}

struct score scenario_score(const struct scenario *scenario, int hosts, int trials, uint64_t seed)
{
    struct plan *plan = sim_plan(
        scenario->fault == SIM_PATH ? "{\"steps\": [{\"probe\": \"pairs\", \"coverage\": \"all\"}]}"
                                    : "{\"steps\": [{\"probe\": \"pairs\"}]}");
    struct sim *sim = sim_create(hosts, 1, seed);
    sim->cluster.on_gpus = !scenario->on_one_machine;
    struct score score = {.trials = trials};
    int limit = scenario_round_limit(scenario, hosts);
    for (int trial = 0; trial < trials; trial++) {
        struct truth truth = plant(sim, scenario);
        cJSON *result = sim_run(sim, plan);
        int named = 0, false_alarms = 0;
        for (const cJSON *finding = json_get(result, "findings")->child; finding;
             finding = finding->next) {
            if (streq(json_text(finding, "kind", NULL), "unjudged")) {
                score.unjudged++;
                continue;
            }
            false_alarms +=
                !is_true(&truth, finding) && !streq(json_text(finding, "severity", ""), "note");
            named += is_true(&truth, finding) && streq(json_text(finding, "severity", ""), "fail");
        }
        bool exact = named == truth.count && false_alarms == 0;
        score.exact += exact;
        score.in_time += exact && (limit == 0 || sim->rounds <= limit + extra_rounds(&truth));
        score.false_alarms += false_alarms > 0;
        score.mean_rounds += (double)sim->rounds / trials;
        cJSON_Delete(result);
    }
    sim_destroy(sim);
    plan_destroy(plan);
    return score;
}
