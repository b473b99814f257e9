#include "tests/sim/fabric_trials.h"

#include <math.h>
#include <stdlib.h>

#include "proto/plan/hostlist.h"
#include "tests/sim/fabric_rings.h"

enum {
    DEFAULT_BYTES = 256 << 20,
    ADAPTIVE_ROUNDS = 12,
    HASHED_ROUNDS = 20,
    MAX_ROUNDS = 100, /* a run that is not over by then has failed, and named nothing */
    SHOWN_FINDINGS = 8,
};

const char *const fabric_fault_names[] = {"none", "host",    "nic",    "rail",
                                          "leaf", "uplinks", "nvlink", NULL};
const char *const fabric_routing_names[] = {"adaptive", "hashed", NULL};
const char *const fabric_topology_names[] = {"yes", "no", "hosts", NULL};

/* Running */

static void finish_task(struct planner *planner, size_t task, const struct task_order *order,
                        double busbw)
{
    const struct ranks *ranks = &order->ranks;
    cJSON *row = json_object();
    if (order->probe->strategy == STRATEGY_PAIRS) {
        json_add_integer(row, "ranks", (int64_t)ranks->count);
        json_add_integer(row, "bytes", json_integer(order->params, "bytes", DEFAULT_BYTES));
        json_add_number(row, "busbw", busbw);
        planner_row(planner, task, ranks->at[0], "pair", row);
    }
    struct rank_outcome *outcomes = xcalloc(ranks->count, sizeof *outcomes);
    for (size_t i = 0; i < ranks->count; i++) {
        outcomes[i].fate = FATE_FINISHED;
        if (order->probe->owed_table)
            planner_row(planner, task, ranks->at[i], order->probe->owed_table, row);
    }
    planner_task_ended(planner, task, &(struct task_outcome){.ranks = outcomes});
    free(outcomes);
    cJSON_Delete(row);
}

static void play_round(struct fabric *fabric, struct planner *planner, const struct round *round,
                       struct buf *log)
{
    sim_check_disjoint(&fabric->sim, round);
    double *busbw = fabric_measure(fabric, round->tasks, round->task_count);
    double least = INFINITY, most = 0, sum = 0;
    for (size_t task = 0; task < round->task_count; task++) {
        least = fmin(least, busbw[task]);
        most = fmax(most, busbw[task]);
        sum += busbw[task];
        finish_task(planner, task, &round->tasks[task], busbw[task]);
    }
    buf_printf(log, "  %2d. %s: %zu tasks, %.1f to %.1f GB/s, mean %.1f\n", ++fabric->sim.rounds,
               round->purpose, round->task_count, least, most, sum / (double)round->task_count);
    free(busbw);
}

cJSON *fabric_run(struct fabric *fabric, const struct plan *plan, struct buf *log)
{
    struct planner *planner = planner_create(&fabric->sim.cluster, plan, false, NULL);
    planner_use_baseline(planner, fabric->sim.baseline);
    for (const struct round *round;
         fabric->sim.rounds < MAX_ROUNDS && (round = planner_next_round(planner));)
        play_round(fabric, planner, round, log);
    cJSON *json = sim_result(planner);
    planner_destroy(planner);
    return json;
}

static struct result run_plan(struct fabric *fabric, const struct plan *plan, struct buf *log)
{
    cJSON *json = fabric_run(fabric, plan, log);
    struct result result = result_from_json(json);
    cJSON_Delete(json);
    return result;
}

/* Scoring */

static const struct cluster_rank *planted_rank(const struct fabric *fabric)
{
    return &fabric->sim.cluster.ranks[fabric->planted.rank];
}

static int planted_leaf(const struct fabric *fabric)
{
    return fabric->gpus[fabric->planted.rank].nic->leaf;
}

static void find_leaf_hosts(const struct fabric *fabric, struct strings *hosts)
{
    for (size_t rank = 0; rank < fabric->gpu_count; rank++) {
        const char *host = fabric->sim.cluster.ranks[rank].endpoint.host;
        if (fabric->gpus[rank].nic->leaf == planted_leaf(fabric) && !strings_contain(hosts, host))
            strings_add(hosts, host);
    }
}

/* Whether that is the only part of its kind that the finding accuses. */
static bool names_only(const struct finding *finding, enum part_kind kind, const char *name)
{
    size_t right = 0, all = 0;
    for (size_t i = 0; i < finding->part_count; i++) {
        all += finding->parts[i].kind == kind;
        right += finding->parts[i].kind == kind && streq(finding->parts[i].name, name);
    }
    return right == 1 && all == 1;
}

static bool names_nic(const struct fabric *fabric, const struct finding *finding)
{
    const struct part *nic = &fabric->sim.cluster.parts[planted_rank(fabric)->nic];
    return names_only(finding, PART_NIC, nic->name) && finding->ranks.count == nic->ranks.count &&
           ranks_contain_all(&finding->ranks, &nic->ranks);
}

static bool names_leaf(const struct fabric *fabric, const struct finding *finding)
{
    char *name = fabric_leaf_name(fabric, planted_leaf(fabric));
    struct strings hosts = {0};
    find_leaf_hosts(fabric, &hosts);
    bool right = finding->affected.count == hosts.count &&
                 (fabric->what.topology == FABRIC_UNTOLD || names_only(finding, PART_SWITCH, name));
    for (size_t i = 0; i < hosts.count; i++)
        right = right && strings_contain(&finding->affected, hosts.at[i]);
    strings_free(&hosts);
    free(name);
    return right;
}

static bool names_fault(const struct fabric *fabric, const struct finding *finding)
{
    /* GPUs that share a NIC are tested through the first of them. */
    const struct cluster *cluster = &fabric->sim.cluster;
    const struct part *rail =
        cluster_rail_of(cluster, cluster->parts[planted_rank(fabric)->nic].ranks.at[0]);
    switch (fabric->what.fault) {
    case FABRIC_BAD_HOST:
    case FABRIC_BAD_NVLINK:
        return finding->kind == FINDING_SLOW_HOST && finding->hosts.count == 1 &&
               streq(finding->hosts.at[0], planted_rank(fabric)->endpoint.host);
    case FABRIC_BAD_NIC:
        return finding->kind == FINDING_SLOW_GPU && names_nic(fabric, finding);
    case FABRIC_BAD_RAIL:
        return finding->kind == FINDING_SLOW_RAIL && names_only(finding, PART_RAIL, rail->name);
    case FABRIC_BAD_LEAF:
    case FABRIC_LOST_UPLINKS:
        return finding->kind == FINDING_SLOW_FABRIC && names_leaf(fabric, finding);
    default:
        return false;
    }
}

static bool excludes_healthy(const struct fabric *fabric, const struct result *result)
{
    bool may = fabric->what.fault == FABRIC_BAD_HOST || fabric->what.fault == FABRIC_BAD_NIC ||
               fabric->what.fault == FABRIC_BAD_NVLINK;
    bool does = may && strings_contain(&result->exclude, planted_rank(fabric)->endpoint.host);
    return result->exclude.count > (size_t)does;
}

bool fabric_can_be_named(const struct fabric_case *what)
{
    return what->fault != FABRIC_BAD_LEAF || what->topology != FABRIC_UNTOLD;
}

bool fabric_is_exact(const struct fabric *fabric, const struct result *result)
{
    if (excludes_healthy(fabric, result))
        return false;
    if (fabric->what.fault == FABRIC_HEALTHY)
        return result->verdict == VERDICT_PASS;
    size_t right = 0, all = 0;
    for (size_t i = 0; i < result->findings.count; i++) {
        const struct finding *finding = &result->findings.at[i];
        all += finding->severity > SEVERITY_NOTE;
        right += finding->severity == SEVERITY_FAIL && names_fault(fabric, finding);
    }
    return right == 1 && all == 1;
}

/* Returns whether it was exact and in time. */
static bool add_to_score(const struct fabric *fabric, const struct result *result,
                         struct fabric_score *score)
{
    int rounds = fabric->sim.rounds;
    int limit = fabric->what.routing == FABRIC_HASHED ? HASHED_ROUNDS : ADAPTIVE_ROUNDS;
    enum verdict verdict = rounds < MAX_ROUNDS ? result->verdict : VERDICT_FAIL;
    bool exact = rounds < MAX_ROUNDS && fabric_is_exact(fabric, result);
    score->trials++;
    score->failed += verdict != VERDICT_PASS && verdict != VERDICT_WARN;
    score->warned += verdict == VERDICT_WARN;
    score->exact += exact;
    score->in_time += exact && rounds <= limit;
    score->excluded_healthy += excludes_healthy(fabric, result);
    score->rounds += rounds;
    score->most_rounds = MAX_OF(score->most_rounds, rounds);
    return exact && rounds <= limit;
}

/* Showing */

static void describe_hosts(struct buf *out, const char *label, const struct strings *hosts)
{
    if (hosts->count == 0)
        return;
    buf_printf(out, "; %s ", label);
    hostlist_mention(out, hosts);
}

static void describe_case(struct buf *out, const struct fabric *fabric, uint64_t seed)
{
    const struct fabric_case *what = &fabric->what;
    buf_printf(out, "--design %s --fault %s --hosts %d --routing %s --topology %s%s --seed %llu\n",
               what->design->name, fabric_fault_names[what->fault], what->hosts,
               fabric_routing_names[what->routing], fabric_topology_names[what->topology],
               what->names_in_order ? " --names racks" : "", (unsigned long long)seed);
    if (what->fault == FABRIC_HEALTHY)
        return;
    const struct cluster_rank *rank = planted_rank(fabric);
    char *leaf = fabric_leaf_name(fabric, planted_leaf(fabric));
    struct strings hosts = {0};
    find_leaf_hosts(fabric, &hosts);
    buf_printf(out, "  planted: %s at %.0f%%, by rank %d, %s, rail %d, %s",
               fabric_fault_names[what->fault], 100 * fabric->planted.speed, fabric->planted.rank,
               fabric->sim.cluster.parts[rank->nic].name, rank->rail, leaf);
    describe_hosts(out, "its hosts", &hosts);
    buf_puts(out, "\n");
    strings_free(&hosts);
    free(leaf);
}

static void describe_result(struct buf *out, const struct result *result)
{
    buf_printf(out, "  %s; %zu findings", verdict_names[result->verdict], result->findings.count);
    describe_hosts(out, "exclude", &result->exclude);
    for (size_t i = 0; i < MIN_OF(result->findings.count, SHOWN_FINDINGS); i++) {
        const struct finding *finding = &result->findings.at[i];
        buf_printf(out, "\n  %s %s", severity_names[finding->severity], finding_kind_name(finding));
        for (size_t part = 0; part < MIN_OF(finding->part_count, SHOWN_FINDINGS); part++)
            buf_printf(out, ", %s %s", part_kind_names[finding->parts[part].kind],
                       finding->parts[part].name);
        describe_hosts(out, "hosts", &finding->hosts);
        describe_hosts(out, "affected", &finding->affected);
        buf_printf(out, ": %s", finding->evidence);
    }
}

void fabric_run_trials(const struct fabric_case *what, int trials, uint64_t seed, FILE *show,
                       struct fabric_score *score)
{
    struct plan *plan = sim_plan("{\"steps\": [{\"probe\": \"pairs\"}]}");
    for (int trial = 0; trial < trials; trial++, seed++) {
        struct fabric *fabric = fabric_create(what, seed);
        struct buf log = {0};
        if (show)
            describe_case(&log, fabric, seed);
        struct result result = run_plan(fabric, plan, &log);
        if (!add_to_score(fabric, &result, score) && show) {
            describe_result(&log, &result);
            fprintf(show, "%s\n", buf_text(&log));
        }
        buf_free(&log);
        result_free(&result);
        fabric_destroy(fabric);
    }
    plan_destroy(plan);
}
