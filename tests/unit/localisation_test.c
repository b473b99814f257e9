/* The planner on simulated clusters. */
#include <stdlib.h>

#include "tests/sim/trials.h"
#include "tests/unit/simulated.h"

static int count_figures(const char *table)
{
    int count = 0;
    const cJSON *figure, *figures = json_get(json_get(result, "steps")->child, "figures");
    cJSON_ArrayForEach(figure, figures)
        count += streq(json_text(figure, "table", NULL), table);
    return count;
}

/* The published rates less what chance takes from so few trials. */
static void rates_hold(void **state)
{
    static const int sizes[][2] = {{8, 400}, {64, 40}, {2048, 2}};
    for (const struct scenario *scenario = scenarios; scenario->name; scenario++) {
        for (size_t i = 0; i < COUNT_OF(sizes) && scenario_suits(scenario, sizes[i][0]); i++) {
            int trials = scenario->fault == SIM_PATH && i > 0 ? 5 : sizes[i][1];
            struct score score = scenario_score(scenario, sizes[i][0], trials, 3);
            int misses =
                scenario->spread > 0 || (scenario->fault == SIM_PATH && scenario->speed > 0)
                    ? trials / 8 + 1
                    : trials / 40;
            if (score.in_time < trials - misses || score.false_alarms > trials / 150)
                fail_msg("%s on %d hosts: of %d, %d right in time and %d false alarms",
                         scenario->name, sizes[i][0], trials, score.in_time, score.false_alarms);
        }
    }
}

static void any_host_of_any_count_is_named(void **state)
{
    for (int hosts = 3; hosts <= 11; hosts++) {
        for (int bad = 0; bad < hosts; bad++) {
            char *name = xasprintf("n%d", bad), *slow = xasprintf("slow_host fail host %d", bad),
                 *broken = xasprintf("broken_host fail host %d", bad);
            cluster(hosts, 1);
            sim_set_host_speed(sim, bad, 0.5);
            expect(CHECK, slow, name);
            sim_set_host_speed(sim, bad, 0);
            expect(CHECK, broken, name);
            expect(LOCATE, broken, name);
            free(name);
            free(slow);
            free(broken);
        }
    }
}

static void locate_names_any_path_and_clears_its_ends(void **state)
{
    for (int hosts = 3; hosts <= 7; hosts++) {
        for (int pair = 0; pair < hosts * hosts; pair++) {
            int a = pair / hosts, b = pair % hosts;
            if (a >= b)
                continue;
            char *slow = xasprintf("slow_path fail path %d,%d", a, b),
                 *broken = xasprintf("broken_path fail path %d,%d", a, b);
            cluster(hosts, 1);
            sim_add_path(sim, a, b, 0.4);
            expect(LOCATE, slow, "");
            sim->paths[0].speed = 0;
            expect(LOCATE, broken, "");
            free(slow);
            free(broken);
        }
    }
}

static void locate_takes_one_round_fewer_than_hosts(void **state)
{
    for (int hosts = 2; hosts <= 17; hosts++) {
        cluster(hosts, 1);
        sim->noise = 0;
        expect(LOCATE, "", "");
        assert_int_equal(sim->rounds, hosts % 2 ? hosts : hosts - 1);
        assert_int_equal(count_figures("pair_bandwidth"), hosts * (hosts - 1) / 2);
    }
}

static void most_hosts_may_be_bad(void **state)
{
    static const int bad[] = {0, 2, 3, 5, 6};
    cluster(8, 1);
    for (size_t i = 0; i < COUNT_OF(bad); i++)
        sim_set_host_speed(sim, bad[i], 0.2);
    const char *slow = "slow_host fail host 0; slow_host fail host 2; slow_host fail host 3; "
                       "slow_host fail host 5; slow_host fail host 6";
    expect(PAIRS, slow, "n[0,2-3,5-6]");
    expect(LOCATE, slow, "n[0,2-3,5-6]");

    for (size_t i = 0; i < COUNT_OF(bad); i++)
        sim_set_host_speed(sim, bad[i], 0);
    sim_set_host_speed(sim, 4, 0);
    expect(CHECK,
           "broken_host fail host 0; broken_host fail host 2; broken_host fail host 3; "
           "broken_host fail host 4; broken_host fail host 5; broken_host fail host 6",
           "n[0,2-6]");
    assert_string_equal(step_text(result, 1, "verdict"), "warn");

    cluster(4, 1);
    sim_set_host_speed(sim, 0, 0.3);
    sim_set_host_speed(sim, 2, 0.3);
    expect(PAIRS, "slow_host fail host 0; slow_host fail host 2", "n[0,2]");
}

static void one_run_finds_several_faults(void **state)
{
    cluster(12, 1);
    sim->ranks[1].fate = FATE_DIED;
    sim->ranks[1].code = ERROR_CRASHED;
    sim->ranks[4].speed = 0;
    sim->ranks[6].corrupts = true;
    sim->ranks[10].speed = 0.7;
    expect(CHECK,
           "dead fail host 1; broken_host fail host 4; corrupt fail host 6; slow_host fail host 10",
           "n[1,4,6,10]");
}

static void a_host_is_narrowed_to_its_gpu(void **state)
{
    cluster(5, 4);
    sim->ranks[9].speed = 0.6;
    expect(CHECK, "slow_gpu fail host 9", "n2");
    sim->ranks[9].speed = 0;
    expect(CHECK, "broken_host fail host 9", "n2");
    sim_set_host_speed(sim, 2, 0.6);
    expect(CHECK, "slow_host fail host 8,9,10,11", "n2");
}

static void a_rail_is_compared_with_the_others(void **state)
{
    cluster(4, 4);
    for (int rank = 2; rank < 16; rank += 4)
        sim->ranks[rank].speed = 0.5;
    expect(PAIRS, "slow_rail fail path 2,6,10,14", "");
    assert_int_equal(count_figures("rail_bandwidth"), 4);

    /* On the cpu backend, sharing a core with one other process does as much. */
    sim->cluster.on_gpus = false;
    expect(PAIRS, "", "");
}

static void one_host_is_searched_by_rank(void **state)
{
    cluster(1, 8);
    sim->ranks[5].speed = 0.7;
    expect(CHECK, "slow_gpu fail host 5", "n0");
    sim->ranks[5].speed = 0;
    expect(CHECK, "broken_host fail host 5", "n0");
    assert_string_equal(step_text(result, 1, "verdict"), "pass");

    cluster(1, 1);
    expect(PAIRS, "", "");
    assert_string_equal(step_text(result, 0, "verdict"), "skipped");
}

static void two_hosts_are_undecidable(void **state)
{
    cluster(2, 1);
    sim->ranks[1].speed = 0.1;
    expect(PAIRS, "", "");
    assert_contains(step_text(result, 0, "reason"), "undecidable");
    sim->ranks[1].speed = 0;
    expect(CHECK, "broken_path fail path 0,1", "");
    assert_contains(finding_text(result, 0, "evidence"), "undecidable");
    expect(PAIRS, "broken_path fail path 0,1", "");

    cluster(2, 2);
    sim_add_path(sim, 0, 1, 0);
    expect(CHECK, "broken_path fail path 0,1,2,3", "");
    assert_contains(finding_text(result, 0, "evidence"), "undecidable");
}

static void time_sliced_ranks_are_not_called_slow(void **state)
{
    cluster(1, 4);
    for (int rank = 0; rank < 4; rank++)
        sim->cluster.ranks[rank].shares_gpu = true;
    sim->ranks[2].speed = 0.1;
    expect(PAIRS, "", "");
    assert_int_equal(sim->rounds, 1);
}

static void a_stall_of_the_ring_is_pinned_on_its_link(void **state)
{
    cluster(9, 1);
    sim_add_path(sim, 8, 0, 0);
    expect(CHECK, "broken_path fail path 0,8", "");
    assert_string_equal(finding_text(result, 0, "waiting"), "1-7");
    assert_string_equal(step_text(result, 1, "verdict"), "pass");
}

static void a_fault_that_spares_the_pair_test_is_found(void **state)
{
    cluster(6, 1);
    sim_add_path(sim, 3, 4, 0)->probe = "soak";
    expect(CHECK, "broken_path fail path 3,4", "");
}

static void a_severed_switch_accuses_no_host(void **state)
{
    cluster(8, 1);
    for (int pair = 0; pair < 16; pair++)
        sim_add_path(sim, pair / 4, 4 + pair % 4, 0);
    expect(LOCATE, "broken_fabric fail fabric", "");
    assert_string_equal(json_text(result, "avoid", NULL), "n[4-7]");
    assert_string_equal(json_text(result, "verdict", NULL), "fail");
}

static void an_outage_accuses_no_host(void **state)
{
    cluster(8, 1);
    sim->outage_from = 2;
    sim->outage_until = 1000;
    expect(LOCATE, "stalled fail job", "");
    assert_in_range(sim->timeouts, 1, 12);
}

static void a_host_that_breaks_midway_is_named(void **state)
{
    cluster(16, 1);
    sim->ranks[7] = (struct sim_rank){.speed = 0, .from_round = 5};
    expect(LOCATE, "broken_host fail host 7", "n7");
    assert_in_range(sim->timeouts, 3, 5);
}

static void a_death_during_pair_tests_is_no_broken_path(void **state)
{
    cluster(8, 1);
    sim->ranks[3] = (struct sim_rank){.speed = 1, .fate = FATE_LOST, .from_round = 2};
    expect(LOCATE, "dead fail host 3", "");
    assert_string_equal(json_text(result, "avoid", NULL), "n3");
}

static void the_setting_that_cures_a_hang_is_named(void **state)
{
    static const char *const plans[] = {CHECK, PAIRS};
    for (int hosts = 1; hosts <= 5; hosts++) {
        for (size_t i = 0; i < COUNT_OF(plans); i++) {
            cluster(hosts, 2);
            sim->needs = "NCCL_IB_DISABLE";
            expect(plans[i], "config fail job", "");
            assert_string_equal(finding_text(result, 0, "cure"), "NCCL_IB_DISABLE=1");
            assert_in_range(sim->timeouts, 3, 10);
        }
    }
}

static void an_incurable_stall_says_what_was_ruled_out(void **state)
{
    cluster(4, 1);
    sim->needs = "NO_SUCH_SETTING";
    expect(CHECK, "stalled fail job", "");
    assert_contains(finding_text(result, 0, "evidence"), "6 of 6 pairs");
    assert_contains(finding_text(result, 0, "evidence"), "NCCL_NVLS_ENABLE=0");
    assert_string_equal(step_text(result, 1, "verdict"), "skipped");
}

/* Whichever setting was being tried when it passed gets no credit. */
static void a_passing_stall_is_reported(void **state)
{
    for (int rounds = 1; rounds <= 4; rounds++) {
        cluster(4, 1);
        sim->outage_until = rounds;
        expect(CHECK, "stalled warn job", "");
        assert_contains(finding_text(result, 0, "evidence"), "did not recur");
        assert_string_equal(step_text(result, 1, "verdict"), "pass");

        /* A deadline that the user chose is proof. */
        expect("{\"timeout\": 20, \"steps\": [{\"probe\": \"soak\"}]}", "stalled fail job", "");
    }
}

static void wrong_data_is_traced(void **state)
{
    cluster(2, 1);
    sim->ranks[1].corrupts = true;
    expect(CHECK, "corrupt fail host 1", "n1");
    assert_contains(finding_text(result, 0, "evidence"), "iteration 199");

    cluster(5, 2);
    sim->ranks[7].corrupts_net = true;
    expect(CHECK, "corrupt fail host 7", "n3");

    cluster(6, 1);
    sim_add_path(sim, 1, 2, 1)->corrupts = true;
    expect(CHECK, "corrupt fail path 1,2", "");

    cluster(3, 1);
    for (int rank = 0; rank < 3; rank++)
        sim->ranks[rank].corrupts = true;
    expect(CHECK, "corrupt fail job 0,1,2", "");
}

static void a_checkpoint_keeps_what_finished_steps_found(void **state)
{
    cluster(6, 1);
    sim->ranks[2].fate = FATE_FROZEN;
    sim->ranks[4].speed = 0.5;
    struct plan *plan = sim_plan(CHECK);
    struct planner *planner = planner_create(&sim->cluster, plan, false, NULL);
    const struct round *round;
    while ((round = planner_next_round(planner))->step == 0)
        sim_play(sim, planner, round);
    cJSON *checkpoint = planner_checkpoint(planner);
    planner_destroy(planner);

    planner = planner_create(&sim->cluster, plan, false, checkpoint);
    while ((round = planner_next_round(planner))) {
        assert_int_equal(round->step, 1);
        assert_int_equal(round->attempt, 2);
        sim_play(sim, planner, round);
    }
    result = sim_result(planner);
    assert_findings(result, "frozen fail host 2; slow_host fail host 4");
    assert_string_equal(step_text(result, 0, "verdict"), "fail");
    planner_destroy(planner);
    cJSON_Delete(checkpoint);
    plan_destroy(plan);
}

/* Whatever is wrong, the run ends, and never excludes a host that has no fault of its own. */
static void random_faults_never_cost_a_healthy_host(void **state)
{
    for (int trial = 0; trial < 1500; trial++) {
        cluster(1 + trial % 9, 1 + trial / 9 % 3);
        sim->random = (uint64_t)trial;
        int hosts = (int)sim->cluster.host_count;
        bool bad[9] = {0};
        for (int faults = 1 + sim_below(sim, 3); faults > 0; faults--) {
            int rank = sim_below(sim, (int)sim->cluster.size), kind = sim_below(sim, 4);
            bad[sim->cluster.ranks[rank].host] = true;
            sim->ranks[rank] = (struct sim_rank){.speed = kind < 2 ? kind * 0.5 : 1,
                                                 .from_round = sim_below(sim, 3),
                                                 .corrupts = kind == 2,
                                                 .fate = kind == 3 ? FATE_DIED : FATE_UNFINISHED};
        }
        if (hosts > 5)
            sim_add_path(sim, sim_below(sim, 3), 3 + sim_below(sim, 3), sim_below(sim, 2) * 0.5);
        run(trial % 2 ? CHECK : LOCATE);
        for (const cJSON *finding = json_get(result, "findings")->child; finding;
             finding = finding->next)
            if (streq(json_text(finding, "scope", ""), "host") &&
                !bad[sim->cluster.ranks[json_get(finding, "ranks")->child->valueint].host])
                fail_msg("trial %d: %s", trial, json_text(finding, "evidence", ""));
        assert_in_range(sim->rounds, 0, 120);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rates_hold),
        cmocka_unit_test(any_host_of_any_count_is_named),
        cmocka_unit_test(locate_names_any_path_and_clears_its_ends),
        cmocka_unit_test(locate_takes_one_round_fewer_than_hosts),
        cmocka_unit_test(most_hosts_may_be_bad),
        cmocka_unit_test(one_run_finds_several_faults),
        cmocka_unit_test(a_host_is_narrowed_to_its_gpu),
        cmocka_unit_test(a_rail_is_compared_with_the_others),
        cmocka_unit_test(one_host_is_searched_by_rank),
        cmocka_unit_test(two_hosts_are_undecidable),
        cmocka_unit_test(time_sliced_ranks_are_not_called_slow),
        cmocka_unit_test(a_stall_of_the_ring_is_pinned_on_its_link),
        cmocka_unit_test(a_fault_that_spares_the_pair_test_is_found),
        cmocka_unit_test(a_severed_switch_accuses_no_host),
        cmocka_unit_test(an_outage_accuses_no_host),
        cmocka_unit_test(a_host_that_breaks_midway_is_named),
        cmocka_unit_test(a_death_during_pair_tests_is_no_broken_path),
        cmocka_unit_test(the_setting_that_cures_a_hang_is_named),
        cmocka_unit_test(an_incurable_stall_says_what_was_ruled_out),
        cmocka_unit_test(a_passing_stall_is_reported),
        cmocka_unit_test(wrong_data_is_traced),
        cmocka_unit_test(a_checkpoint_keeps_what_finished_steps_found),
        cmocka_unit_test(random_faults_never_cost_a_healthy_host),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
