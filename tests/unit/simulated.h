/* One simulated cluster at a time, and the result of the last run on it. */
#pragma once

#include <stdio.h>

#include "tests/sim/sim.h"
#include "tests/unit/verdict.h"

#define PAIRS "{\"steps\": [{\"probe\": \"pairs\"}]}"
#define LOCATE "{\"steps\": [{\"probe\": \"pairs\", \"coverage\": \"all\"}]}"
#define CHECK "{\"steps\": [{\"probe\": \"soak\"}, {\"probe\": \"pairs\"}]}"

static struct sim *sim;
static cJSON *result;

static inline int clean_up(void **state)
{
    if (sim)
        sim_destroy(sim);
    cJSON_Delete(result);
    sim = NULL;
    result = NULL;
    return 0;
}

static inline void cluster(int hosts, int ranks_per_host)
{
    clean_up(NULL);
    sim = sim_create(hosts, ranks_per_host, 7);
    sim->noise = 0.02;
}

/* A topology of so many hosts to a leaf, under one spine. */
static inline void leaves_in_order(int leaf_hosts)
{
    struct topology *topology = &sim->cluster.topology;
    int leaves = (int)sim->cluster.host_count / leaf_hosts;
    for (int leaf = 0; leaf < leaves; leaf++) {
        char name[16];
        snprintf(name, sizeof name, "leaf%d", leaf);
        topology_add_group(topology, (struct topology_group){name, leaves});
    }
    topology_add_group(topology, (struct topology_group){"spine", NO_GROUP});
    for (int host = 0; host < (int)sim->cluster.host_count; host++)
        topology_add_port(topology, (struct topology_port){sim->cluster.parts[host].name,
                                                           .group = host / leaf_hosts});
    cluster_wire(&sim->cluster);
}

static inline void run(const char *plan_text)
{
    struct plan *plan = sim_plan(plan_text);
    cJSON_Delete(result);
    result = sim_run(sim, plan);
    plan_destroy(plan);
}

/* Takes the finding of kind `unjudged` out of the result, and says what it was: "warn noise". */
static inline const char *take_unjudged(void)
{
    static char text[64];
    cJSON *findings = json_get(result, "findings"), *finding;
    cJSON_ArrayForEach(finding, findings) {
        if (!streq(json_text(finding, "kind", NULL), "unjudged"))
            continue;
        assert_null(json_get(finding, "hosts")->child);
        snprintf(text, sizeof text, "%s %s", json_text(finding, "severity", ""),
                 json_text(finding, "cause", ""));
        cJSON_Delete(cJSON_DetachItemViaPointer(findings, finding));
        return text;
    }
    return "";
}

/* Whether the speed of what was left could be judged is not of interest here. */
static inline void expect(const char *plan_text, const char *findings, const char *exclude)
{
    run(plan_text);
    take_unjudged();
    assert_findings(result, findings);
    assert_string_equal(json_text(result, "exclude", NULL), exclude);
}
