/* The simulated fabric against figures that are known without it, and its scoring. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "tests/sim/fabric_rings.h"
#include "tests/sim/fabric_trials.h"

#define assert_near(actual, expected, share) \
    assert_float_equal(actual, expected, (expected) * (share))
#define assert_speed(actual, expected) assert_near(actual, expected, 1e-5)

static const double PORT = 47.5, NVLINK = 370;

static struct fabric *fabric;
static struct task_order *tasks;
static size_t task_count;

static void clear_tasks(void)
{
    while (task_count > 0) {
        ranks_free(&tasks[--task_count].ranks);
        cJSON_Delete(tasks[task_count].env);
    }
}

static int clean_up(void **state)
{
    clear_tasks();
    free(tasks);
    tasks = NULL;
    if (fabric)
        fabric_destroy(fabric);
    fabric = NULL;
    return 0;
}

static void build_case(const char *design, struct fabric_case what)
{
    clean_up(NULL);
    what.design = fabric_find_design(design);
    what.hosts = what.hosts ? what.hosts : 64;
    fabric = fabric_create(&what, 1);
}

/* Without noise, and with host h holding the ranks from 8h. */
#define BUILD(design, ...) \
    build_case(design, (struct fabric_case){.names_in_order = true, .noiseless = true, __VA_ARGS__})

/* Of `width` ranks from each of `a` and `b`. */
static struct task_order *add_task(int a, int b, int width)
{
    struct task_order *task = ARRAY_PUSH(tasks, task_count);
    for (int i = 0; i < width; i++) {
        ranks_add(&task->ranks, a + i);
        ranks_add(&task->ranks, b + i);
    }
    return task;
}

/* Runs the tasks, and returns their mean speed. */
static double measure(void)
{
    double *busbw = fabric_measure(fabric, tasks, task_count), mean = 0;
    for (size_t i = 0; i < task_count; i++)
        mean += busbw[i] / (double)task_count;
    free(busbw);
    clear_tasks();
    return mean;
}

static double rank_pair(int a, int b)
{
    add_task(a, b, 1);
    return measure();
}

/* That many hosts from `a` on, with as many from `b` on, all at once. */
static double host_pairs(int a, int b, int count)
{
    for (int i = 0; i < count; i++)
        add_task((a + i) * FABRIC_GPUS, (b + i) * FABRIC_GPUS, FABRIC_GPUS);
    return measure();
}

static void what_one_flow_cannot_use_goes_to_the_others(void **state)
{
    struct flows flows = {0};
    int narrow = flows_add_links(&flows, 1, 2), wide = flows_add_links(&flows, 1, 10);
    flows_add_task(&flows);
    flows_cross(&flows, narrow, 1);
    flows_add_task(&flows);
    flows_cross(&flows, narrow, 1);
    flows_cross(&flows, wide, 1);
    flows_add_task(&flows);
    flows_cross(&flows, wide, 3);
    flows_share(&flows);
    assert_speed(flows.tasks[0].pace, 1);
    assert_speed(flows.tasks[1].pace, 1);
    assert_speed(flows.tasks[2].pace, 3);
    flows_free(&flows);
}

static void sixteen_flows_hashed_on_sixteen_uplinks_leave_38_percent_alone(void **state)
{
    /* Four ranks of one rail, with four channels each. */
    BUILD("rail", .routing = FABRIC_HASHED);
    const struct fabric_switch *leaf = &fabric->leaves[0];
    assert_int_equal(leaf->uplinks, 16);
    int alone = 0, rounds = 2000;
    for (int round = 0; round < rounds; round++) {
        for (int host = 0; host < 4; host++)
            add_task(host * FABRIC_GPUS, (16 + host) * FABRIC_GPUS, 1);
        measure();
        int load[16] = {0};
        for (size_t i = 0; i < fabric->flows.crossing_count; i++) {
            int link = fabric->flows.crossings[i].link - leaf->cable;
            if (link >= 0 && link < 2 * leaf->uplinks && link % 2 == FABRIC_OUT)
                load[link / 2] += fabric->flows.crossings[i].flows;
        }
        for (int i = 0; i < 16; i++)
            alone += load[i] == 1;
    }
    assert_near(alone / 16.0 / rounds, pow(15.0 / 16, 15), 0.03);
}

static void hashing_slows_pairs_in_company_and_anew_each_time(void **state)
{
    BUILD("fat-tree", .routing = FABRIC_HASHED);
    double first = host_pairs(0, 8, 8), second = host_pairs(0, 8, 8);
    assert_true(first < 0.6 * NVLINK && second < 0.6 * NVLINK);
    assert_true(fabs(first - second) > 0.01);
    assert_speed(host_pairs(0, 4, 4), NVLINK);
    assert_speed(rank_pair(0, 64), PORT);
}

static void a_pair_alone_gets_its_narrowest_hop(void **state)
{
    BUILD("4:1");
    assert_speed(rank_pair(0, 1), NVLINK);
    assert_speed(rank_pair(0, 8), PORT);
    assert_speed(rank_pair(0, 64), PORT);
    assert_speed(host_pairs(0, 8, 1), NVLINK);
    add_task(0, 8, 3);
    assert_speed(measure(), 3 * PORT);
}

static void hosts_that_cross_together_share_the_uplinks(void **state)
{
    for (int ratio = 2; ratio <= 4; ratio += 2) {
        BUILD(ratio == 2 ? "2:1" : "4:1");
        for (int hosts = 1; hosts <= 8; hosts++)
            assert_speed(host_pairs(0, 8, hosts), fmin(NVLINK, 64 * PORT / ratio / hosts));
        assert_speed(host_pairs(0, 4, 4), NVLINK);
    }
}

static void pods_are_joined_by_a_third_tier(void **state)
{
    BUILD("fat-tree", .hosts = 512);
    assert_speed(host_pairs(0, 256, 256), NVLINK);
    fabric->flows.links[fabric->pods[1].cable + FABRIC_IN].capacity /= 4;
    assert_speed(host_pairs(0, 256, 256), 2 * PORT);
    assert_speed(host_pairs(256, 384, 128), NVLINK);
    const struct cluster *cluster = &fabric->sim.cluster;
    const struct part *spines = &cluster->parts[cluster->parts[cluster->ranks[0].leaf].parent];
    assert_int_equal(spines->ranks.count, 256 * FABRIC_GPUS);
    assert_string_equal(cluster->parts[spines->parent].name, "core");
}

static void lost_uplinks_show_only_under_load(void **state)
{
    BUILD("rail", .fault = FABRIC_LOST_UPLINKS);
    int own = fabric->gpus[fabric->planted.rank].host->rack * 16, other = (own + 16) % 64;
    assert_speed(host_pairs(own, other, 8), NVLINK);
    assert_speed(host_pairs(own, other, 16), 4 * PORT);
    assert_speed(host_pairs(own, own + 8, 8), NVLINK);
    const struct topology *topology = &fabric->sim.cluster.topology;
    assert_int_equal(topology->groups[fabric->gpus[fabric->planted.rank].nic->leaf].uplinks, 16);
}

static void a_fault_slows_what_crosses_it_and_nothing_else(void **state)
{
    for (enum fabric_fault fault = FABRIC_BAD_HOST; fault <= FABRIC_BAD_LEAF; fault++) {
        BUILD("fat-tree", .fault = fault);
        /* Of a rank's number, three bits each give its rail, its host in the rack, and the rack. */
        int rank = fabric->planted.rank;
        double slow = PORT * fabric->planted.speed;
        assert_true(slow >= 0.3 * PORT && slow <= 0.6 * PORT);
        assert_speed(rank_pair(rank, rank ^ 8), slow);
        assert_speed(host_pairs(rank / 8, (rank ^ 8) / 8, 1), 8 * slow);
        assert_speed(rank_pair(rank, rank ^ 1), NVLINK);
        assert_speed(rank_pair(rank ^ 1, rank ^ 9),
                     fault == FABRIC_BAD_HOST || fault == FABRIC_BAD_LEAF ? slow : PORT);
        assert_speed(rank_pair(rank ^ 8, rank ^ 16), fault >= FABRIC_BAD_RAIL ? slow : PORT);
        assert_speed(rank_pair(rank ^ 64, rank ^ 128), fault == FABRIC_BAD_RAIL ? slow : PORT);
    }
}

static void a_domain_uses_its_nics_only_when_told_to(void **state)
{
    BUILD("nvl72+1");
    assert_int_equal(fabric->sim.cluster.host_count, 7 * 9 + 1);
    assert_speed(rank_pair(0, 8), 680);
    assert_speed(host_pairs(0, 8, 1), 680);
    assert_speed(host_pairs(0, 9, 1), 8 * PORT);
    struct task_order *task = add_task(0, 8, 1);
    task->env = json_object();
    json_add_text(task->env, "NCCL_MNNVL_ENABLE", "0");
    assert_speed(measure(), PORT);
}

static void pcie_hosts_share_nics_and_the_link_between_sockets(void **state)
{
    BUILD("pcie");
    double near = rank_pair(0, 8);
    assert_near(rank_pair(4, 12), 0.7 * near, 0.01);
    assert_near(rank_pair(0, 4), 0.7 * rank_pair(0, 1), 0.02);
    add_task(0, 8, 1);
    add_task(1, 9, 1);
    assert_speed(measure(), near / 2);
    assert_int_equal(fabric->sim.cluster.ranks[4].wiring.nic_distance, PCI_SOCKETS);
    assert_int_equal(fabric->sim.cluster.ranks[4].nic, fabric->sim.cluster.ranks[0].nic);
}

static void mixed_models_run_at_the_older_one(void **state)
{
    BUILD("mixed");
    assert_speed(host_pairs(0, 63, 1), 4 * PORT);
    assert_speed(host_pairs(62, 63, 1), NVLINK);
}

static void tasks_vary_by_two_percent(void **state)
{
    build_case("fat-tree", (struct fabric_case){0});
    double squares = 0;
    for (int i = 0; i < 2000; i++)
        squares += pow(rank_pair(0, 1) / NVLINK - 1, 2) / 2000;
    assert_near(sqrt(squares), 0.02, 0.1);
}

static void the_topology_is_true_and_names_say_nothing(void **state)
{
    for (const struct fabric_design *design = fabric_designs; design->name; design++) {
        build_case(design->name, (struct fabric_case){0});
        const struct cluster *cluster = &fabric->sim.cluster;
        size_t neighbours = 0;
        for (size_t rank = 0; rank < cluster->size; rank++) {
            const struct fabric_gpu *gpu = &fabric->gpus[rank];
            char *leaf = fabric_leaf_name(fabric, gpu->nic->leaf);
            assert_string_equal(cluster->parts[cluster->ranks[rank].leaf].name, leaf);
            free(leaf);
            neighbours +=
                rank > 0 && gpu[-1].host != gpu->host && gpu[-1].host->rack == gpu->host->rack;
        }
        assert_true(neighbours < cluster->host_count / 2);
        assert_int_equal(cluster->size < cluster->host_count * FABRIC_GPUS, design->partial);
    }
    BUILD("rail", .topology = FABRIC_BY_HOST);
    const struct cluster *cluster = &fabric->sim.cluster;
    assert_int_equal(cluster->parts[cluster->ranks[7].leaf].ranks.count, 16 * FABRIC_GPUS);
    BUILD("rail", .topology = FABRIC_UNTOLD);
    assert_int_equal(fabric->sim.cluster.ranks[0].leaf, NO_PART);
}

/* A result that blames the leaf of that rank. */
static struct result blame_leaf(int rank)
{
    const struct cluster *cluster = &fabric->sim.cluster;
    struct result result = {.findings.cluster = cluster};
    int leaf = cluster->ranks[rank].leaf;
    const struct finding_draft draft = {FINDING_SLOW_FABRIC, SEVERITY_FAIL, SCOPE_FABRIC,
                                        .parts = ONE_RANK(leaf),
                                        .affected = &cluster->parts[leaf].ranks};
    findings_add(&result.findings, &draft, "slow");
    return result;
}

static void only_the_right_finding_alone_is_exact(void **state)
{
    BUILD("rail", .fault = FABRIC_LOST_UPLINKS);
    struct result result = blame_leaf(fabric->planted.rank ^ 1);
    assert_false(fabric_is_exact(fabric, &result));
    result_free(&result);

    result = blame_leaf(fabric->planted.rank);
    assert_true(fabric_is_exact(fabric, &result));
    const struct finding_draft draft = {FINDING_UNJUDGED, SEVERITY_NOTE, SCOPE_JOB};
    struct finding *other = findings_add(&result.findings, &draft, "noisy");
    assert_true(fabric_is_exact(fabric, &result));
    other->severity = SEVERITY_WARN;
    assert_false(fabric_is_exact(fabric, &result));
    other->severity = SEVERITY_NOTE;
    strings_add(&result.exclude, "n0");
    assert_false(fabric_is_exact(fabric, &result));
    result_free(&result);
}

static void the_planner_names_a_bad_host_in_a_fat_tree(void **state)
{
    const struct fabric_case what = {fabric_find_design("fat-tree"), 64, FABRIC_BAD_HOST};
    struct fabric_score score = {0};
    fabric_run_trials(&what, 10, 1, NULL, &score);
    assert_in_range(score.exact, 9, 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_one_flow_cannot_use_goes_to_the_others),
        cmocka_unit_test(sixteen_flows_hashed_on_sixteen_uplinks_leave_38_percent_alone),
        cmocka_unit_test(hashing_slows_pairs_in_company_and_anew_each_time),
        cmocka_unit_test(a_pair_alone_gets_its_narrowest_hop),
        cmocka_unit_test(hosts_that_cross_together_share_the_uplinks),
        cmocka_unit_test(pods_are_joined_by_a_third_tier),
        cmocka_unit_test(lost_uplinks_show_only_under_load),
        cmocka_unit_test(a_fault_slows_what_crosses_it_and_nothing_else),
        cmocka_unit_test(a_domain_uses_its_nics_only_when_told_to),
        cmocka_unit_test(pcie_hosts_share_nics_and_the_link_between_sockets),
        cmocka_unit_test(mixed_models_run_at_the_older_one),
        cmocka_unit_test(tasks_vary_by_two_percent),
        cmocka_unit_test(the_topology_is_true_and_names_say_nothing),
        cmocka_unit_test(only_the_right_finding_alone_is_exact),
        cmocka_unit_test(the_planner_names_a_bad_host_in_a_fat_tree),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
