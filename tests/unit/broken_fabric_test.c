/* Switches, uplinks and rails that pass no data, on simulated clusters. */
#include <stdlib.h>

#include "tests/unit/simulated.h"

#define SOAK "{\"steps\": [{\"probe\": \"soak\"}]}"
#define FABRIC "broken_fabric fail fabric"

enum {
    MOST_HOSTS = 2048,
    LEAVES_PER_POD = 4,
    ALL_RAILS = -1,
};

/* Each test runs in every one of these ways. */
static struct way {
    const char *plan;
    bool scattered, known;
    bool pods; /* a tier between leaves and spine */
} way;

static int leaf_of_host[MOST_HOSTS];

static bool next_way(int *number)
{
    way = (struct way){*number & 1 ? PAIRS : CHECK, *number & 2, *number & 4};
    return (*number)++ < 8;
}

#define FOR_EACH_WAY for (int number = 0; next_way(&number);)

static int add_switch(char *name, int parent)
{
    int group = topology_add_group(&sim->cluster.topology, (struct topology_group){name, parent});
    free(name);
    return group;
}

/* With several rails each has leaves of its own, named like "leaf2r1". */
static void describe_fabric(int leaves, int rails)
{
    int pods = way.pods ? leaves / LEAVES_PER_POD : 0;
    int first_pod = leaves * rails;
    for (int i = 0; i < leaves * rails; i++)
        add_switch(rails > 1 ? xasprintf("leaf%dr%d", i / rails, i % rails)
                             : xasprintf("leaf%d", i),
                   first_pod + (pods ? i / rails / LEAVES_PER_POD : 0));
    for (int pod = 0; pod < pods; pod++)
        add_switch(xasprintf("pod%d", pod), first_pod + pods);
    add_switch(xstrdup("spine"), NO_GROUP);
    for (int rank = 0; rank < (int)sim->cluster.size; rank++) {
        char nic[16];
        snprintf(nic, sizeof nic, "mlx5_%d", rank % rails);
        cluster_learn_wiring(&sim->cluster, rank, &(struct wiring){.nic = nic});
        topology_add_port(
            &sim->cluster.topology,
            (struct topology_port){sim->cluster.parts[rank / rails].name, nic, NULL,
                                   leaf_of_host[rank / rails] * rails + rank % rails});
    }
    cluster_wire(&sim->cluster);
}

static void fabric(int hosts, int per_leaf, int rails, uint64_t seed)
{
    cluster(hosts, rails);
    sim->random = seed;
    for (int host = 0; host < hosts; host++) {
        int other = way.scattered ? sim_below(sim, host + 1) : host;
        leaf_of_host[host] = leaf_of_host[other];
        leaf_of_host[other] = host / per_leaf;
    }
    if (way.known)
        describe_fabric((hosts + per_leaf - 1) / per_leaf, rails);
}

static bool is_behind(int rank, int leaf, int rail)
{
    const struct cluster_rank *own = &sim->cluster.ranks[rank];
    return leaf_of_host[own->host] == leaf && (rail == ALL_RAILS || own->rail == rail);
}

static void move_leaf(int leaf, int rail, int side)
{
    for (int rank = 0; rank < (int)sim->cluster.size; rank++)
        if (is_behind(rank, leaf, rail))
            sim->ranks[rank].side = side;
}

static void kill_uplink(int leaf, int rail)
{
    move_leaf(leaf, rail, leaf + 1);
}

static void kill_ports(int leaf, int rail)
{
    for (int rank = 0; rank < (int)sim->cluster.size; rank++)
        if (is_behind(rank, leaf, rail))
            sim->ranks[rank].side = -1 - rank;
}

static int first_host_of(int leaf)
{
    int host = 0;
    while (leaf_of_host[host] != leaf)
        host++;
    return host;
}

/* The hosts of the leaves from `first` to `last`. Valid until the next call. */
static const char *hosts_of(int first, int last)
{
    static char text[8 * MOST_HOSTS];
    struct ranks ranks = {0};
    struct buf list = {0};
    for (int rank = 0; rank < (int)sim->cluster.size; rank++) {
        int leaf = leaf_of_host[sim->cluster.ranks[rank].host];
        if (leaf >= first && leaf <= last)
            ranks_add(&ranks, rank);
    }
    cluster_name_hosts(&list, &sim->cluster, &ranks);
    snprintf(text, sizeof text, "%s", buf_text(&list));
    ranks_free(&ranks);
    buf_free(&list);
    return text;
}

/* Their names, with spaces between them. */
static void assert_parts(int index, const char *expected)
{
    struct buf names = {0};
    const cJSON *part, *finding = cJSON_GetArrayItem(json_get(result, "findings"), index);
    cJSON_ArrayForEach(part, json_get(finding, "parts"))
        buf_printf(&names, "%s%s", names.length ? " " : "", json_text(part, "name", ""));
    assert_string_equal(buf_text(&names), expected);
    buf_free(&names);
}

static void expect_cut(const char *switches, int first_leaf, int last_leaf, int most_timeouts)
{
    expect(way.plan, FABRIC, "");
    assert_parts(0, way.known ? switches : "");
    const char *affected = hosts_of(first_leaf, last_leaf);
    assert_string_equal(finding_text(result, 0, "affected"), affected);
    assert_string_equal(json_text(result, "avoid", NULL), affected);
    assert_string_equal(json_text(result, "untested", NULL), affected);
    assert_in_range(sim->timeouts, 2, most_timeouts);
}

static void a_dead_uplink_is_one_finding_at_any_size(void **state)
{
    static const int sizes[][3] = {{6, 2, 40},  {9, 3, 40},   {12, 4, 40},   {17, 4, 20},
                                   {64, 8, 10}, {256, 16, 2}, {2048, 32, 1}, {2048, 512, 1}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        FOR_EACH_WAY
        {
            for (int seed = 0; seed < (way.scattered ? sizes[i][2] : 1); seed++) {
                fabric(sizes[i][0], sizes[i][1], 1, (uint64_t)seed);
                kill_uplink(1, ALL_RAILS);
                expect_cut("leaf1", 1, 1, 10);
            }
        }
    }
}

static void a_host_on_the_wrong_leaf_of_the_topology_is_cut_off_with_its_own(void **state)
{
    for (uint64_t seed = 0; seed < 100; seed++) {
        way = (struct way){seed & 1 ? PAIRS : CHECK, .scattered = true, .known = true};
        fabric(seed & 2 ? 9 : 16, seed & 2 ? 3 : 4, 1, seed);
        if (seed & 2)
            leaf_of_host[first_host_of(1)] = 0;
        leaf_of_host[first_host_of(2)] = 1;
        kill_uplink(1, ALL_RAILS);
        expect(way.plan, FABRIC, "");
        assert_string_equal(finding_text(result, 0, "affected"), hosts_of(1, 1));
        assert_in_range(sim->timeouts, 2, 12);
    }
}

static void the_evidence_has_both_sides_and_the_rest_go_on(void **state)
{
    way = (struct way){CHECK};
    fabric(10, 6, 1, 0);
    kill_uplink(0, ALL_RAILS);
    sim_set_host_speed(sim, 2, 0.5);
    expect(CHECK, FABRIC "; slow_host fail host 2", "n2");
    assert_string_equal(finding_text(result, 0, "affected"), "n[6-9]");
    assert_contains(finding_text(result, 0, "evidence"),
                    "n[6-9] passed no data in tests with n[0-5]");
}

static void of_two_leaves_either_may_have_lost_its_uplinks(void **state)
{
    FOR_EACH_WAY
    {
        fabric(7, 4, 1, 0);
        kill_uplink(0, ALL_RAILS);
        expect_cut("leaf0 leaf1", 1, 1, 10);
    }
}

static void several_leaves_or_a_higher_switch_are_one_finding(void **state)
{
    FOR_EACH_WAY
    {
        way.pods = true;
        for (int per_leaf = 2; per_leaf <= 128; per_leaf *= 4) {
            fabric(16 * per_leaf, per_leaf, 1, 0);
            kill_uplink(3, ALL_RAILS);
            kill_uplink(4, ALL_RAILS);
            expect_cut("leaf3 leaf4", 3, 4, 12);

            fabric(16 * per_leaf, per_leaf, 1, 0);
            for (int leaf = 4; leaf < 8; leaf++)
                move_leaf(leaf, ALL_RAILS, 1);
            expect_cut("pod1", 4, 7, 12);
            for (int leaf = 4; leaf < 8; leaf++)
                kill_uplink(leaf, ALL_RAILS);
            expect_cut("pod1", 4, 7, 14);
        }
    }
}

static void a_dead_spine_is_one_finding(void **state)
{
    static const int sizes[][2] = {{9, 3}, {16, 4}, {64, 16}, {2048, 512}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        FOR_EACH_WAY
        {
            fabric(sizes[i][0], sizes[i][1], 1, 0);
            for (int leaf = 0; leaf < sizes[i][0] / sizes[i][1]; leaf++)
                kill_uplink(leaf, ALL_RAILS);
            expect(way.plan, FABRIC, "");
            assert_parts(0, way.known ? "spine" : "");
            assert_in_range(sim->timeouts, 2, 14);
        }
    }
}

static void many_sides_take_no_longer_than_few(void **state)
{
    FOR_EACH_WAY
    {
        fabric(2048, 16, 1, 0);
        for (int leaf = 0; leaf < 128; leaf++)
            kill_uplink(leaf, ALL_RAILS);
        expect(way.plan, FABRIC, "");
        assert_parts(0, way.known ? "spine" : "");
        assert_in_range(sim->timeouts, 2, 12);
    }
}

static void a_leaf_whose_ports_are_all_dead_is_named(void **state)
{
    FOR_EACH_WAY
    {
        for (int per_leaf = way.known ? 1 : 16; per_leaf <= 64; per_leaf *= 2) {
            fabric(8 * per_leaf, per_leaf, 1, 0);
            kill_ports(2, ALL_RAILS);
            expect_cut("leaf2", 2, 2, 14);
        }
    }
}

static void the_only_host_of_a_leaf_is_not_excluded(void **state)
{
    way = (struct way){CHECK, .known = true};
    fabric(9, 4, 1, 0);
    sim_set_host_speed(sim, 8, 0);
    expect_cut("leaf2", 2, 2, 4);
    assert_contains(finding_text(result, 0, "advice"), "cannot be told");
}

static void a_dead_host_and_a_dead_uplink_are_two_findings(void **state)
{
    static const int sizes[][2] = {{12, 3}, {64, 8}, {2048, 32}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        FOR_EACH_WAY
        {
            for (int leaf = 1; leaf <= 2; leaf++) {
                fabric(sizes[i][0], sizes[i][1], 1, 0);
                int dead = first_host_of(leaf);
                char *findings = xasprintf("broken_host fail host %d; " FABRIC, dead);
                kill_uplink(1, ALL_RAILS);
                sim_set_host_speed(sim, dead, 0);
                expect(way.plan, findings, sim->cluster.parts[dead].name);
                assert_parts(1, way.known ? "leaf1" : "");
                assert_in_range(sim->timeouts, 2, 12);
                free(findings);
            }
        }
    }
}

static void one_broken_host_takes_three_rounds_at_any_size(void **state)
{
    for (int hosts = 8; hosts <= 2048; hosts *= 4) {
        FOR_EACH_WAY
        {
            fabric(hosts, 4, 1, 0);
            sim_set_host_speed(sim, 5, 0);
            expect(way.plan, "broken_host fail host 5", "n5");
            assert_int_equal(sim->timeouts, streq(way.plan, PAIRS) ? 3 : 4);
        }
    }
}

static void a_leaf_of_one_rail_is_named(void **state)
{
    FOR_EACH_WAY
    {
        fabric(48, 12, 4, 0);
        kill_uplink(1, 2);
        expect_cut("leaf1r2", 1, 1, 12);
        assert_contains(finding_text(result, 0, "evidence"), "on rail 2 only");

        fabric(48, 12, 4, 0);
        kill_ports(1, 2);
        expect_cut("leaf1r2", 1, 1, 12);
    }
}

static void a_dead_rail_is_named_and_the_others_go_on(void **state)
{
    static const int sizes[][2] = {{3, 3}, {4, 2}, {16, 16}, {256, 16}};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        FOR_EACH_WAY
        {
            int leaves = sizes[i][0] / sizes[i][1];
            bool one_switch = way.known && leaves == 1;
            fabric(sizes[i][0], sizes[i][1], 4, 0);
            for (int leaf = 0; leaf < leaves; leaf++)
                kill_ports(leaf, 2);
            expect(way.plan, FABRIC, "");
            assert_parts(0, one_switch ? "leaf0r2" : "2");
            assert_string_equal(json_text(result, "avoid", NULL), one_switch ? hosts_of(0, 0) : "");
            assert_int_equal(json_int(result, "tested_ranks", 0), sizes[i][0] * 3);
            assert_in_range(sim->timeouts, 2, 7);
        }
    }
}

static void an_uplink_that_dies_midway_excludes_nobody(void **state)
{
    for (int seed = 0; seed < 60; seed++) {
        FOR_EACH_WAY
        {
            fabric(12, 3, 1, (uint64_t)seed);
            kill_uplink(1, ALL_RAILS);
            sim->sides_from = 1 + seed % 6;
            way.plan = LOCATE;
            expect_cut("leaf1", 1, 1, 12);
        }
    }
}

static void wrong_data_across_an_uplink_excludes_nobody(void **state)
{
    for (int seed = 0; seed < 20; seed++) {
        FOR_EACH_WAY
        {
            fabric(16, 4, 1, (uint64_t)seed);
            kill_uplink(1, ALL_RAILS);
            sim->sides_corrupt = true;
            expect(way.plan, "corrupt fail fabric", "");
            assert_parts(0, way.known ? "leaf1" : "");
            assert_string_equal(json_text(result, "avoid", NULL), hosts_of(1, 1));
        }
    }
}

static void an_uplink_that_fails_only_at_times_seldom_costs_a_host(void **state)
{
    int unknown = 0, excluded = 0;
    for (int seed = 0; seed < 120; seed++) {
        FOR_EACH_WAY
        {
            int per_leaf = seed % 3 ? 4 * (seed % 3) : 16;
            fabric(4 * per_leaf, per_leaf, 1, (uint64_t)seed);
            kill_uplink(1, ALL_RAILS);
            sim->sides_corrupt = seed & 1;
            sim->sides_spare = seed & 2 ? 0.1 : 0.5;
            run(way.plan);
            const char *exclude = json_text(result, "exclude", NULL);
            if (way.known)
                assert_string_equal(exclude, "");
            unknown += !way.known;
            excluded += *exclude != '\0';
        }
    }
    assert_in_range(excluded, 0, unknown / 20);
}

static void a_few_bad_paths_are_no_cut(void **state)
{
    cluster(8, 1);
    sim_add_path(sim, 1, 2, 0);
    sim_add_path(sim, 5, 6, 0);
    expect(SOAK, "broken_path fail path 1,2; broken_path fail path 5,6", "");
}

/* Leaves of any size, any of them cut off or dead, and dead hosts besides. */
static void no_mix_of_faults_costs_a_healthy_host(void **state)
{
    for (int seed = 0; seed < 100; seed++) {
        FOR_EACH_WAY
        {
            int per_leaf = 2 + seed % 5, leaves = 2 + seed / 5 % 7, hosts = per_leaf * leaves;
            fabric(hosts, per_leaf, 1, (uint64_t)seed);
            for (int cuts = 1 + sim_below(sim, leaves); cuts > 0; cuts--)
                kill_uplink(sim_below(sim, leaves), ALL_RAILS);
            int dead = per_leaf > 2 || way.known ? sim_below(sim, 2 * hosts) : hosts;
            if (dead < hosts)
                sim_set_host_speed(sim, dead, 0);
            sim->sides_from = sim_below(sim, 3);
            run(way.plan);
            const char *exclude = json_text(result, "exclude", "");
            if (*exclude && (dead >= hosts || !streq(exclude, sim->cluster.parts[dead].name)))
                fail_msg("seed %d, way %d: %s", seed, number - 1, exclude);
            assert_in_range(sim->timeouts, 0, 30);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_dead_uplink_is_one_finding_at_any_size),
        cmocka_unit_test(a_host_on_the_wrong_leaf_of_the_topology_is_cut_off_with_its_own),
        cmocka_unit_test(the_evidence_has_both_sides_and_the_rest_go_on),
        cmocka_unit_test(of_two_leaves_either_may_have_lost_its_uplinks),
        cmocka_unit_test(several_leaves_or_a_higher_switch_are_one_finding),
        cmocka_unit_test(a_dead_spine_is_one_finding),
        cmocka_unit_test(many_sides_take_no_longer_than_few),
        cmocka_unit_test(a_leaf_whose_ports_are_all_dead_is_named),
        cmocka_unit_test(the_only_host_of_a_leaf_is_not_excluded),
        cmocka_unit_test(a_dead_host_and_a_dead_uplink_are_two_findings),
        cmocka_unit_test(one_broken_host_takes_three_rounds_at_any_size),
        cmocka_unit_test(a_leaf_of_one_rail_is_named),
        cmocka_unit_test(a_dead_rail_is_named_and_the_others_go_on),
        cmocka_unit_test(an_uplink_that_dies_midway_excludes_nobody),
        cmocka_unit_test(wrong_data_across_an_uplink_excludes_nobody),
        cmocka_unit_test(an_uplink_that_fails_only_at_times_seldom_costs_a_host),
        cmocka_unit_test(a_few_bad_paths_are_no_cut),
        cmocka_unit_test(no_mix_of_faults_costs_a_healthy_host),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
