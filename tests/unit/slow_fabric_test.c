/* Fabrics that are slow in places, by fault or by design. In most of these a pair's speed is its
 * own, whoever else sends; fabric_trials_test.c has those whose flows share links. */
#include <stdlib.h>

#include "tests/unit/simulated.h"

enum {
    MOST_HOSTS = 64,
    EVERY_LEAF = -1,
    SEEDS = 10,
};

/* Each test runs in every one of these ways. */
static struct slow_way {
    const char *plan;
    bool scattered, known, on_gpus;
    uint64_t seed;
} way;

static int leaf_of_host[MOST_HOSTS];

static bool next_way(int *number)
{
    way = (struct slow_way){*number & 1 ? LOCATE : PAIRS, *number & 2, *number & 4, *number & 8,
                            (uint64_t)*number / 16};
    return (*number)++ < 16 * SEEDS;
}

#define FOR_EACH_WAY for (int number = 0; next_way(&number);)

static void describe_ports(void)
{
    for (size_t host = 0; host < sim->cluster.host_count; host++)
        topology_add_port(
            &sim->cluster.topology,
            (struct topology_port){sim->cluster.parts[host].name, .group = leaf_of_host[host]});
    cluster_wire(&sim->cluster);
}

static void describe_leaves(int leaves)
{
    struct topology *topology = &sim->cluster.topology;
    for (int leaf = 0; leaf < leaves; leaf++) {
        char name[16];
        snprintf(name, sizeof name, "leaf%d", leaf);
        topology_add_group(topology, (struct topology_group){name, leaves});
    }
    topology_add_group(topology, (struct topology_group){"spine", NO_GROUP});
    describe_ports();
}

static void describe_two_spines(void)
{
    static const struct topology_group groups[] = {{"leaf0", 4},      {"leaf1", 4},  {"leaf2", 5},
                                                   {"leaf3", 5},      {"spine0", 6}, {"spine1", 6},
                                                   {"core", NO_GROUP}};
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        topology_add_group(&sim->cluster.topology, groups[i]);
    describe_ports();
}

/* Leaf 0 has `first` hosts, and the others `rest` each. */
static void leaves(int hosts, int first, int rest)
{
    cluster(hosts, 1);
    sim->random = way.seed;
    sim->cluster.on_gpus = way.on_gpus;
    for (int host = 0; host < hosts; host++) {
        int other = way.scattered ? sim_below(sim, host + 1) : host;
        leaf_of_host[host] = leaf_of_host[other];
        leaf_of_host[other] = host < first ? 0 : 1 + (host - first) / rest;
    }
    if (way.known)
        describe_leaves(2 + (hosts - first - 1) / rest);
}

static void slow_uplinks(int leaf, double speed)
{
    for (int a = 0; a < (int)sim->cluster.host_count; a++)
        for (int b = 0; b < a; b++)
            if (leaf_of_host[a] != leaf_of_host[b] &&
                (leaf == EVERY_LEAF || leaf_of_host[a] == leaf || leaf_of_host[b] == leaf))
                sim_add_path(sim, a, b, speed);
}

static int host_on(int leaf)
{
    int host = 0;
    while (leaf_of_host[host] != leaf)
        host++;
    return host;
}

static void list_hosts_on(int leaf, struct buf *list)
{
    struct ranks ranks = {0};
    for (int host = 0; host < (int)sim->cluster.host_count; host++)
        if (leaf_of_host[host] == leaf)
            ranks_add(&ranks, host);
    cluster_name_hosts(list, &sim->cluster, &ranks);
    ranks_free(&ranks);
}

/* Says which way went wrong. */
static void check(bool holds, const char *what)
{
    if (holds)
        return;
    struct buf findings = {0};
    json_print(&findings, json_get(result, "findings"));
    fail_msg("%s: %zu hosts, %s, scattered %d, known %d, GPUs %d, seed %d: %s", what,
             sim->cluster.host_count, way.plan, way.scattered, way.known, way.on_gpus,
             (int)way.seed, buf_text(&findings));
}

static int count_findings(const char *kind)
{
    int count = 0;
    const cJSON *finding, *findings = json_get(result, "findings");
    cJSON_ArrayForEach(finding, findings)
        count += kind ? streq(json_text(finding, "kind", NULL), kind)
                      : !streq(json_text(finding, "severity", NULL), "note");
    return count;
}

static void check_field(const char *field, const char *expected)
{
    check(streq(json_text(result, field, NULL), expected), field);
}

static void check_blames_leaf(int leaf, int findings)
{
    struct buf hosts = {0}, parts = {0};
    const cJSON *finding = json_get(result, "findings")->child;
    list_hosts_on(leaf, &hosts);
    check(count_findings(NULL) == findings && count_findings("slow_fabric") == 1, "findings");
    while (!streq(json_text(finding, "kind", NULL), "slow_fabric"))
        finding = finding->next;
    json_print(&parts, json_get(finding, "parts"));
    check(streq(json_text(finding, "affected", NULL), buf_text(&hosts)), "affected");
    check(way.known ? strstr(buf_text(&parts), "\"leaf0\"") != NULL : streq(buf_text(&parts), "[]"),
          "parts");
    buf_free(&hosts);
    buf_free(&parts);
}

static void a_slow_uplink_is_one_finding(void **state)
{
    static const struct {
        int hosts, first, rest;
        double speed;
    } fabrics[] = {
        {7, 3, 4, 0.025}, {9, 3, 3, 0.3},   {12, 3, 6, 0.025}, {9, 4, 3, 0.2},  {10, 4, 3, 0.2},
        {11, 4, 4, 0.1},  {8, 2, 4, 0.1},   {9, 4, 5, 0.1},    {12, 3, 3, 0.1}, {12, 4, 4, 0.3},
        {32, 4, 7, 0.45}, {32, 8, 8, 0.45}, {64, 8, 8, 0.45},
    };
    for (size_t i = 0; i < COUNT_OF(fabrics); i++) {
        FOR_EACH_WAY
        {
            leaves(fabrics[i].hosts, fabrics[i].first, fabrics[i].rest);
            slow_uplinks(0, fabrics[i].speed);
            run(way.plan);
            check_blames_leaf(0, 1);
            check_field("exclude", "");
        }
    }
}

static void other_leaves_do_not_look_slow_for_crossing_to_it(void **state)
{
    way = (struct slow_way){PAIRS, .known = true, .on_gpus = true};
    leaves(12, 4, 4);
    slow_uplinks(0, 0.1);
    expect(PAIRS, "slow_fabric fail fabric", "");
    int checked = 0;
    const cJSON *figure;
    cJSON_ArrayForEach(figure, json_get(json_get(result, "steps")->child, "figures")) {
        if (!starts_with(json_text(figure, "switch", ""), "leaf"))
            continue;
        double percent = 100 * json_number(figure, "across", 0) / json_number(figure, "inside", 0);
        bool slow = streq(json_text(figure, "switch", NULL), "leaf0");
        assert_in_range((int)percent, slow ? 8 : 90, slow ? 12 : 110);
        checked++;
    }
    assert_int_equal(checked, 3);
}

/* Every pair that crosses has an end on it. Without a topology, the smaller side is named. */
static void the_largest_leaf_is_named_too(void **state)
{
    for (int first = 4; first <= 8; first++) {
        FOR_EACH_WAY
        {
            if (!way.known)
                continue;
            leaves(first + 4, first, 2);
            slow_uplinks(0, 0.2);
            run(way.plan);
            check_blames_leaf(0, 1);
        }
    }
}

static void two_halves_are_both_named(void **state)
{
    for (int half = 2; half <= 16; half *= 2) {
        FOR_EACH_WAY
        {
            leaves(2 * half, half, half);
            slow_uplinks(0, 0.1);
            run(way.plan);
            check(count_findings(NULL) == 1 && count_findings("slow_fabric") == 1, "findings");
            check_field("exclude", "");
            for (int leaf = 0; leaf < 2; leaf++) {
                struct buf hosts = {0};
                list_hosts_on(leaf, &hosts);
                check(strstr(finding_text(result, 0, "evidence"), buf_text(&hosts)), "evidence");
                buf_free(&hosts);
            }
        }
    }
}

static void a_slow_host_and_a_slow_uplink_are_two(void **state)
{
    static const double speeds[] = {0.1, 0.3, 0.4};
    for (size_t i = 0; i < COUNT_OF(speeds); i++) {
        FOR_EACH_WAY
        {
            leaves(12, 3, 3);
            slow_uplinks(0, 0.3);
            sim_set_host_speed(sim, host_on(2), speeds[i]);
            run(way.plan);
            check_blames_leaf(0, 2);
            check_field("exclude", sim->cluster.parts[host_on(2)].name);
        }
    }
}

static void a_leaf_whose_every_port_is_slow_is_named_by_the_topology(void **state)
{
    for (int size = 2; size <= 8; size++) {
        FOR_EACH_WAY
        {
            if (!way.known)
                continue;
            leaves(4 * size, size, size);
            for (int host = 0; host < 4 * size; host++)
                sim_set_host_speed(sim, host, leaf_of_host[host] == 0 ? 0.4 : 1);
            run(way.plan);
            check_blames_leaf(0, 1);
            check_field("exclude", "");
        }
    }
}

/* By chance, no pair may have been inside a leaf, and then all ran alike. */
static bool saw_two_speeds(void)
{
    const cJSON *figure, *figures = json_get(json_get(result, "steps")->child, "figures");
    cJSON_ArrayForEach(figure, figures)
        if (json_get(figure, "host_a") && json_number(figure, "busbw", 0) > 30)
            return true;
    return false;
}

static void a_tier_that_is_alike_passes_down_to_half_the_speed(void **state)
{
    static const struct {
        int hosts, rest;
        double speed;
    } fabrics[] = {{8, 4, 0.7},   {12, 3, 0.6}, {32, 8, 0.8},   {32, 16, 0.9},
                   {64, 16, 0.8}, {9, 3, 0.3},  {12, 3, 0.025}, {32, 8, 0.1}};
    for (size_t i = 0; i < COUNT_OF(fabrics); i++) {
        FOR_EACH_WAY
        {
            leaves(fabrics[i].hosts, fabrics[i].rest, fabrics[i].rest);
            slow_uplinks(EVERY_LEAF, fabrics[i].speed);
            run(way.plan);
            bool fails = fabrics[i].speed < 0.5;
            if (fails && !saw_two_speeds())
                continue;
            check(count_findings(NULL) == fails && count_findings("slow_fabric") == fails,
                  "findings");
            check(fails || !way.known || !way.on_gpus || fabrics[i].speed > 0.8 ||
                      count_findings("uneven") == 1,
                  "note");
            check_field("exclude", "");
        }
    }
}

/* Without a topology it is like any slow host. */
static void the_only_host_of_a_leaf_is_not_excluded_for_its_uplink(void **state)
{
    FOR_EACH_WAY
    {
        if (!way.known)
            continue;
        leaves(17, 1, 16);
        slow_uplinks(0, 0.8);
        run(way.plan);
        check_field("verdict", "pass");
        leaves(17, 1, 8);
        slow_uplinks(0, 0.3);
        run(way.plan);
        check_blames_leaf(0, 1);
        check_field("exclude", "");
    }
}

static void hosts_that_the_topology_lacks_are_not_excluded_for_their_uplink(void **state)
{
    for (int rest = 3; rest <= 4; rest++) {
        FOR_EACH_WAY
        {
            if (!way.known)
                continue;
            leaves(2 + 3 * rest, 2, rest);
            for (size_t i = 0; i < sim->cluster.topology.port_count; i++)
                if (sim->cluster.topology.ports[i].group == 0)
                    text_replace(&sim->cluster.topology.ports[i].host, "elsewhere");
            cluster_wire(&sim->cluster);
            slow_uplinks(0, 0.2);
            run(way.plan);
            check_field("verdict", "fail");
            check_field("exclude", "");
        }
    }
}

static void a_slow_host_is_named_among_other_models(void **state)
{
    FOR_EACH_WAY
    {
        leaves(16, 4, 4);
        for (int leaf = 0; leaf < 4; leaf++)
            cluster_learn_wiring(&sim->cluster, host_on(leaf), &(struct wiring){"A100"});
        for (int leaf = 0; leaf < 4; leaf++)
            sim_set_host_speed(sim, host_on(leaf), leaf == 2 ? 0.2 : 0.5);
        run(way.plan);
        check(count_findings(NULL) == 1, "findings");
        check_field("exclude", sim->cluster.parts[host_on(2)].name);
    }
}

static void a_host_of_another_model_may_die_in_a_round_robin(void **state)
{
    cluster(3, 1);
    cluster_learn_wiring(&sim->cluster, 0, &(struct wiring){"A100"});
    sim->ranks[0].fate = FATE_LOST;
    expect(LOCATE, "dead fail host 0", "");
}

/* Every GPU has a NIC of 400 Gb/s, and pairs get 40 GB/s times `speed`. */
static void rdma_hosts(int hosts, double speed)
{
    cluster(hosts, 1);
    for (int host = 0; host < hosts; host++) {
        cluster_learn_wiring(&sim->cluster, host,
                             &(struct wiring){"H100", .pcie_rate = 63, .nic = "mlx5_0",
                                              .nic_distance = PCI_SWITCH, .nic_rate = 50});
        sim_set_host_speed(sim, host, speed);
    }
}

static void pairs_that_are_all_slow_are_held_against_their_ports(void **state)
{
    rdma_hosts(8, 0.4);
    expect(LOCATE, "underspeed fail job", "");
    rdma_hosts(2, 1);
    run(PAIRS);
    assert_findings(result, "");
}

/* As under hashed routing that never changes: real tables of pairs look like this. */
static void slow_pairs_that_share_no_host_exclude_nobody(void **state)
{
    static const int percents[] = {6, 25, 55};
    for (size_t i = 0; i < COUNT_OF(percents); i++) {
        FOR_EACH_WAY
        {
            if (way.known)
                continue;
            leaves(17, 17, 1);
            for (int pair = 0; pair < 17 * 17; pair++)
                if (pair / 17 < pair % 17 && sim_below(sim, 100) < percents[i])
                    sim_add_path(sim, pair / 17, pair % 17, 0.4);
            run(way.plan);
            check_field("exclude", "");
        }
    }
}

/* Rank 0 has an NVLink bridge to rank 1, and the last rank is on the other socket. */
static void gpus_that_are_wired_unevenly_pass(void **state)
{
    for (int ranks = 3; ranks <= 5; ranks++) {
        cluster(1, ranks);
        for (int rank = 0; rank < ranks; rank++)
            cluster_learn_wiring(&sim->cluster, rank,
                                 &(struct wiring){"H100 PCIe", .nvlink_group = rank < 2,
                                                  .socket = 1 + (ranks > 3 && rank == ranks - 1)});
        /* A pair is as fast as its slower rank. */
        for (int rank = 0; rank < ranks; rank++)
            sim->ranks[rank].speed = rank < 2 && ranks == 3           ? 1
                                     : ranks > 3 && rank == ranks - 1 ? 0.1
                                                                      : 0.2;
        expect(PAIRS, "", "");
    }
}

/* Like TCP, whose pairs take uneven shares. */
static void share_uplinks(double *speeds)
{
    sim->uplinks = speeds;
    sim->unfairness = way.on_gpus ? 0.05 : 0.35;
    for (size_t host = 0; host < sim->cluster.host_count; host++)
        sim->ranks[host].leaf = leaf_of_host[host];
}

static void only_a_pair_alone_tells_slow_uplinks_from_full_ones(void **state)
{
    FOR_EACH_WAY
    {
        leaves(12, 4, 4);
        share_uplinks((double[]){0.25, 0.25, 0.25});
        run(way.plan);
        check(count_findings("slow_fabric") == 1, "slow");
        check_field("exclude", "");
        share_uplinks((double[]){1, 1, 1});
        run(way.plan);
        check(count_findings("slow_fabric") == 0 && count_findings("uneven") == 1, "full");
        check_field("avoid", "");
    }
}

static void most_leaves_may_have_slow_ports(void **state)
{
    FOR_EACH_WAY
    {
        if (!way.known)
            continue;
        leaves(9, 3, 3);
        for (int host = 0; host < 9; host++)
            sim->ranks[host].speed = leaf_of_host[host] < 2 ? 0.25 : 1;
        run(way.plan);
        check(count_findings(NULL) == 2 && count_findings("slow_fabric") == 2, "findings");
        check_field("exclude", "");
    }
}

/* Slurm does not mind a file that has fewer switches than there are. */
static void a_topology_that_merges_leaves_drains_nobody(void **state)
{
    for (int merged = 3; merged <= 4; merged++) {
        FOR_EACH_WAY
        {
            if (!way.known)
                continue;
            leaves(12, 3, 3);
            for (size_t i = 0; i < sim->cluster.topology.port_count; i++)
                if (sim->cluster.topology.ports[i].group < merged)
                    sim->cluster.topology.ports[i].group = 0;
            cluster_wire(&sim->cluster);
            slow_uplinks(0, 0.2);
            run(way.plan);
            check_field("exclude", "");
            check(count_findings(NULL) > 0, "findings");
            way.known = false;
            if (merged == 4)
                check_blames_leaf(0, 1);
        }
    }
}

static void a_host_that_the_topology_lacks_adds_no_slow_paths(void **state)
{
    for (int leaf = 0; leaf < 2; leaf++) {
        FOR_EACH_WAY
        {
            if (!way.known)
                continue;
            leaves(16, 4, 4);
            text_replace(&sim->cluster.topology.ports[host_on(leaf)].host, "elsewhere");
            cluster_wire(&sim->cluster);
            slow_uplinks(0, 0.2);
            run(way.plan);
            check(count_findings("slow_fabric") == 1 && count_findings("slow_path") == 0,
                  "findings");
            check_field("exclude", "");
        }
    }
}

static void under_a_spine_with_two_leaves_the_slow_one_is_named(void **state)
{
    FOR_EACH_WAY
    {
        if (way.known)
            continue;
        leaves(12, 3, 3);
        describe_two_spines();
        way.known = true;
        slow_uplinks(0, 0.2);
        run(way.plan);
        check_blames_leaf(0, 1);
    }
}

/* It is in every pair that crosses, so nothing shows whether the uplinks were built so. */
static void a_slow_host_alone_on_one_of_two_leaves_does_not_pass(void **state)
{
    way = (struct slow_way){PAIRS, .known = true, .on_gpus = true};
    leaves(9, 1, 8);
    sim_set_host_speed(sim, 0, 0.6);
    run(PAIRS);
    check(count_findings(NULL) == 1 && count_findings("unjudged") == 1, "findings");
    check_field("exclude", "");
}

static void controls_leave_suspects_their_turns_on_a_noisy_machine(void **state)
{
    cluster(4, 2);
    sim->cluster.on_gpus = false;
    sim->random = 766;
    sim->noise = 0.35;
    sim->ranks[5].speed = 0.001;
    run(PAIRS);
    assert_string_equal(finding_text(result, 0, "kind"), "slow_gpu");
    assert_in_range(sim->rounds, 1, 40);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slow_uplink_is_one_finding),
        cmocka_unit_test(other_leaves_do_not_look_slow_for_crossing_to_it),
        cmocka_unit_test(the_largest_leaf_is_named_too),
        cmocka_unit_test(two_halves_are_both_named),
        cmocka_unit_test(a_slow_host_and_a_slow_uplink_are_two),
        cmocka_unit_test(a_leaf_whose_every_port_is_slow_is_named_by_the_topology),
        cmocka_unit_test(a_tier_that_is_alike_passes_down_to_half_the_speed),
        cmocka_unit_test(the_only_host_of_a_leaf_is_not_excluded_for_its_uplink),
        cmocka_unit_test(hosts_that_the_topology_lacks_are_not_excluded_for_their_uplink),
        cmocka_unit_test(a_slow_host_is_named_among_other_models),
        cmocka_unit_test(a_host_of_another_model_may_die_in_a_round_robin),
        cmocka_unit_test(pairs_that_are_all_slow_are_held_against_their_ports),
        cmocka_unit_test(slow_pairs_that_share_no_host_exclude_nobody),
        cmocka_unit_test(gpus_that_are_wired_unevenly_pass),
        cmocka_unit_test(only_a_pair_alone_tells_slow_uplinks_from_full_ones),
        cmocka_unit_test(most_leaves_may_have_slow_ports),
        cmocka_unit_test(a_topology_that_merges_leaves_drains_nobody),
        cmocka_unit_test(a_host_that_the_topology_lacks_adds_no_slow_paths),
        cmocka_unit_test(under_a_spine_with_two_leaves_the_slow_one_is_named),
        cmocka_unit_test(a_slow_host_alone_on_one_of_two_leaves_does_not_pass),
        cmocka_unit_test(controls_leave_suspects_their_turns_on_a_noisy_machine),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
