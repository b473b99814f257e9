/* What it takes to pass, to be excluded and to be avoided, on simulated clusters. */
#include "proto/util/clock.h"
#include "tests/unit/simulated.h"

#define SOAK "{\"steps\": [{\"probe\": \"soak\"}]}"
#define TWO_SOAKS(first, second)                                           \
    "{\"steps\": [{\"probe\": \"soak\", \"name\": \"a\", \"env\": {" first \
    "}}, {\"probe\": \"soak\", \"name\": \"b\", \"env\": {" second "}}]}"

static void assert_field(const char *key, const char *expected)
{
    assert_string_equal(json_text(result, key, "(none)"), expected);
}

static const cJSON *step_at(int index)
{
    return cJSON_GetArrayItem(json_get(result, "steps"), index);
}

static double sensitivity(void)
{
    return json_number(step_at(0), "sensitivity", 0);
}

static void speed_is_unjudged_without_peers_or_in_too_much_noise(void **state)
{
    static const struct {
        int hosts, ranks;
        bool on_gpus;
        double noise;
        const char *unjudged, *verdict;
    } clusters[] = {
        {8, 1, true, 0.02, "", "pass"},
        {3, 1, true, 0.02, "", "pass"},
        {8, 1, true, 0.35, "warn noise", "warn"},
        {2, 1, true, 0.02, "warn no_peers", "warn"},
        {2, 4, true, 0.02, "warn no_peers", "warn"},
        {1, 2, true, 0.02, "warn no_peers", "warn"},
        {2, 1, false, 0.02, "warn no_peers", "warn"},
        {1, 2, false, 0.02, "note no_peers", "pass"},
        {1, 8, false, 0.35, "note noise", "pass"},
    };
    for (size_t i = 0; i < COUNT_OF(clusters); i++) {
        cluster(clusters[i].hosts, clusters[i].ranks);
        sim->cluster.on_gpus = clusters[i].on_gpus;
        sim->noise = clusters[i].noise;
        run(PAIRS);
        assert_string_equal(take_unjudged(), clusters[i].unjudged);
        assert_field("verdict", clusters[i].verdict);
        assert_field("avoid", "");
        assert_int_equal(sensitivity() > 0 && sensitivity() <= 0.5, !*clusters[i].unjudged);
    }
    cluster(1, 4);
    for (int rank = 0; rank < 4; rank++)
        sim->cluster.ranks[rank].shares_gpu = true;
    run(PAIRS);
    assert_string_equal(take_unjudged(), "note shared_gpu");
}

/* With this seed, the few timings that the fit trusts agree by luck, and it finds no noise. */
static void erratic_timings_are_not_said_to_be_steady(void **state)
{
    clean_up(NULL);
    sim = sim_create(7, 1, 11);
    sim->cluster.on_gpus = false;
    sim->noise = 0.35;
    sim_set_host_speed(sim, 1, 0.4);
    run(PAIRS);
    assert_string_equal(finding_text(result, 1, "evidence"),
                        "timings vary so much that a part up to 58% slower than the rest could "
                        "have hidden");
    assert_string_equal(take_unjudged(), "warn noise");
}

static void a_host_as_slow_as_the_stated_sensitivity_is_named(void **state)
{
    enum {
        TRIALS = 200
    };
    static const double noises[] = {0.02, 0.05, 0.1, 0.15};
    for (int hosts = 4; hosts <= 16; hosts *= 2) {
        for (size_t i = 0; i < COUNT_OF(noises); i++) {
            int named = 0;
            cluster(hosts, 1);
            sim->noise = noises[i];
            for (int trial = 0; trial < TRIALS; trial++) {
                sim_set_host_speed(sim, 1, 1);
                run(PAIRS);
                sim_set_host_speed(sim, 1, 1 - sensitivity());
                run(PAIRS);
                named += streq(json_text(result, "exclude", NULL), "n1");
            }
            assert_in_range(named, TRIALS * 3 / 4, TRIALS);
        }
    }
}

static void three_hosts_with_two_faults_cost_no_healthy_one(void **state)
{
    for (int trial = 0; trial < 3 * 6 * 20; trial++) {
        int cut = trial % 3, slow = trial / 3 % 6;
        cluster(3, 1);
        sim->random = (uint64_t)trial;
        sim_add_path(sim, cut, (cut + 1) % 3, 0);
        if (slow < 3)
            sim_set_host_speed(sim, slow, 0.2);
        else
            sim_add_path(sim, slow - 3, (slow - 2) % 3, 0.2);
        run(trial / 18 % 2 ? CHECK : LOCATE);
        assert_string_equal(take_unjudged(), "warn no_peers");
        assert_int_equal(cJSON_GetArraySize(json_get(result, "findings")), 1);
        assert_string_equal(finding_text(result, 0, "kind"), "broken_path");
        assert_field("exclude", "");
    }
}

static void a_step_without_rows_has_not_passed(void **state)
{
    static const char *const plans[] = {SOAK, PAIRS, "{\"steps\": [{\"probe\": \"collective\"}]}",
                                        "{\"steps\": [{\"probe\": \"decode\"}]}"};
    for (size_t i = 0; i < COUNT_OF(plans); i++) {
        cluster(4, 1);
        sim->mute = true;
        run(plans[i]);
        assert_string_equal(step_text(result, 0, "verdict"), "inconclusive");
        assert_field("verdict", "inconclusive");
        assert_contains(json_text(result, "reason", ""), "without sending a measurement");
        assert_field("tested", "");
    }
}

static void one_rank_exchanges_no_data(void **state)
{
    cluster(1, 1);
    run(CHECK);
    assert_contains(finding_text(result, 0, "evidence"), "no data was exchanged");
    assert_string_equal(take_unjudged(), "warn one_rank");
    assert_findings(result, "");

    run(PAIRS);
    assert_field("verdict", "inconclusive");
    assert_field("tested", "");
}

static void a_host_is_excluded_only_if_its_fault_recurs(void **state)
{
    static const struct {
        struct sim_rank rank;
        const char *finding, *exclude_if_lasting;
    } faults[] = {
        {{.fate = FATE_DIED, .code = ERROR_CRASHED}, "dead fail host 2", "n2"},
        {{.fate = FATE_FROZEN}, "frozen fail host 2", "n2"},
        {{.fate = FATE_ERROR, .reason = "an illegal memory access was encountered"},
         "hardware fail host 2",
         "n2"},
        {{.fate = FATE_ERROR, .reason = "unspecified launch failure"},
         "hardware fail host 2",
         "n2"},
        {{.fate = FATE_ERROR, .reason = "in other words", .code = ERROR_DEVICE},
         "hardware fail host 2",
         "n2"},
        {{.fate = FATE_ERROR, .reason = "system not yet initialized"}, "config fail host 2", ""},
        {{.fate = FATE_DIED, .code = ERROR_KILLED}, "dead fail host 2", ""},
        {{.fate = FATE_LOST}, "dead fail host 2", ""},
        {{.fate = FATE_SILENT}, "silent fail host 2", ""},
    };
    for (size_t i = 0; i < 2 * COUNT_OF(faults); i++) {
        cluster(4, 1);
        sim->ranks[2] = faults[i / 2].rank;
        sim->ranks[2].speed = 1;
        sim->ranks[2].once = i % 2;
        expect(CHECK, faults[i / 2].finding, i % 2 ? "" : faults[i / 2].exclude_if_lasting);
        assert_field("avoid", "n2");
    }
}

static void one_cause_on_every_host_is_no_hosts(void **state)
{
    for (int apart = 0; apart <= 1; apart++) {
        cluster(3, 1);
        for (int rank = 0; rank < 3; rank++)
            sim->ranks[rank] = (struct sim_rank){
                .speed = 1, .from_round = apart * rank, .fate = FATE_DIED, .code = ERROR_CRASHED};
        expect(SOAK, "dead fail job 0,1,2", "");
        assert_field("avoid", "");
    }
}

static void nor_is_it_when_the_only_other_host_was_lost(void **state)
{
    static const struct sim_rank faults[] = {
        {.speed = 1, .corrupts = true},
        {1, .from_round = 1, .fate = FATE_ERROR, .reason = "ibv_create_cq failed: No such device"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        cluster(8, 1);
        for (int rank = 0; rank < 7; rank++)
            sim->ranks[rank] = faults[i];
        sim->ranks[7] = (struct sim_rank){1, .from_round = faults[i].corrupts, .fate = FATE_LOST};
        run(SOAK);
        assert_field("verdict", "fail");
        assert_field("exclude", "");
        assert_field("avoid", "n7");
    }
}

static void a_crash_that_strikes_any_group_excludes_nobody(void **state)
{
    for (int hosts = 1; hosts <= 8; hosts++) {
        cluster(hosts, hosts == 1 ? 4 : 1);
        sim->first_crashes = true;
        run(CHECK);
        assert_field("verdict", "fail");
        assert_field("exclude", "");
    }
}

static void an_outage_excludes_nobody_whenever_it_comes(void **state)
{
    for (int hosts = 3; hosts <= 11; hosts++) {
        for (int from = 0; from < 9; from++) {
            for (int length = 1; length <= 11; length++) {
                cluster(hosts, 1);
                sim->outage_from = from;
                sim->outage_until = length == 11 ? 1000 : from + length;
                run(CHECK);
                if (*json_text(result, "exclude", ""))
                    fail_msg("%d hosts, from round %d for %d", hosts, from, length);
            }
        }
    }
}

static void a_host_that_breaks_among_few_is_no_outage(void **state)
{
    for (int hosts = 3; hosts <= 5; hosts++) {
        for (int from = 0; from < 3; from++) {
            cluster(hosts, 1);
            sim->ranks[1] = (struct sim_rank){.speed = 0, .from_round = from};
            expect(CHECK, "broken_host fail host 1", "n1");
        }
    }
}

/* The other host breaks or is lost, and spoils whichever test it is in. */
static void a_curable_host_is_not_excluded_for_its_partners_fault(void **state)
{
    for (int hosts = 4; hosts <= 7; hosts++) {
        for (int place = 0; place < hosts * hosts; place++) {
            int curable = place / hosts, other = place % hosts;
            char name[16];
            snprintf(name, sizeof name, "n%d", other);
            for (int lost_in = -1; lost_in < 8 && curable != other; lost_in++) {
                cluster(hosts, 1);
                sim->ranks[curable].needs = "NCCL_NET_GDR_LEVEL";
                sim->ranks[other] = lost_in < 0 ? (struct sim_rank){.speed = 0}
                                                : (struct sim_rank){1, lost_in, .fate = FATE_LOST};
                run(PAIRS);
                assert_field("exclude", lost_in < 0 ? name : "");
            }
        }
    }
}

static void a_hang_is_reported_although_the_cluster_always_pauses(void **state)
{
    cluster(4, 1);
    sim->pause = SECONDS(3);
    sim->outage_from = 1;
    sim->outage_until = 2;
    expect(TWO_SOAKS("", ""), "stalled warn job", "");
}

static void a_rail_that_always_hangs_fails(void **state)
{
    cluster(4, 4);
    for (int rank = 2; rank < 16; rank += 4)
        sim->ranks[rank].hangs_on_rail = true;
    expect(PAIRS, "broken_fabric fail fabric", "");
}

static void wrong_data_outlasts_a_restart_or_a_cancel(void **state)
{
    cluster(4, 1);
    sim->ranks[1].corrupts = true;
    struct plan *plan = sim_plan(SOAK);
    struct planner *planner = planner_create(&sim->cluster, plan, false, NULL);
    sim_play(sim, planner, planner_next_round(planner));
    assert_true(planner_next_round(planner)->diagnosing);
    result = sim_result(planner);
    assert_findings(result, "corrupt fail job");
    cJSON_Delete(result);

    cJSON *checkpoint = planner_checkpoint(planner);
    planner_destroy(planner);
    sim->ranks[1].corrupts = false;
    planner = planner_create(&sim->cluster, plan, false, checkpoint);
    for (const struct round *round; (round = planner_next_round(planner));)
        sim_play(sim, planner, round);
    result = sim_result(planner);
    assert_findings(result, "corrupt fail job");
    assert_contains(finding_text(result, 0, "evidence"), "did not recur");
    planner_destroy(planner);
    cJSON_Delete(checkpoint);
    plan_destroy(plan);
}

static void a_slow_process_is_no_slow_host(void **state)
{
    for (int all = 0; all <= 1; all++) {
        cluster(16, 1);
        sim->ranks[5] = (struct sim_rank){.speed = 0.6, .slow_once = true};
        run(all ? LOCATE : PAIRS);
        assert_field("exclude", "");
    }
}

static void a_setting_that_cures_a_few_hosts_excludes_none(void **state)
{
    static const char *const plans[] = {CHECK, PAIRS};
    for (int hosts = 3; hosts <= 9; hosts++) {
        for (size_t i = 0; i < COUNT_OF(plans); i++) {
            cluster(hosts, 1);
            sim->ranks[1].needs = "NCCL_NET_GDR_LEVEL";
            expect(plans[i], "config fail job 1", "");
            assert_string_equal(finding_text(result, 0, "cure"), "NCCL_NET_GDR_LEVEL=LOC");
            assert_contains(finding_text(result, 0, "advice"), "ACS");

            /* That sockets work is what a dead port looks like. */
            sim->ranks[1].needs = "NCCL_NET=Socket";
            expect(plans[i], "broken_host fail host 1", "n1");
        }
    }
}

static void cures_are_tried_side_by_side(void **state)
{
    cluster(2, 1);
    sim->needs = "NCCL_NET=Socket";
    expect(SOAK, "config fail job", "");
    assert_string_equal(finding_text(result, 0, "cure"), "NCCL_NET=Socket");
    assert_true(sim->waited < SECONDS(40));
    int in_turn = sim->timeouts;

    cluster(16, 1);
    sim->needs = "NCCL_NET=Socket";
    expect(SOAK, "config fail job", "");
    assert_true(sim->timeouts <= in_turn - 4);
}

static void a_broken_host_costs_seconds(void **state)
{
    for (int bad = 0; bad < 8; bad++) {
        cluster(8, 1);
        sim->ranks[bad].speed = 0;
        run(CHECK);
        assert_string_equal(finding_text(result, 0, "kind"), "broken_host");
        assert_true(sim->waited <= SECONDS(24));
    }
}

static void a_cluster_that_is_only_slow_is_not_called_hung(void **state)
{
    for (int hosts = 2; hosts <= 8; hosts++) {
        for (int pause = 4; pause < 60; pause += 5) {
            cluster(hosts, 1);
            sim->pause = SECONDS(pause);
            expect(CHECK, "", "");
            expect(PAIRS, "", "");
            assert_field("untested", "");
        }
    }
}

static void a_refused_setting_ends_only_its_step(void **state)
{
    cluster(4, 1);
    sim->refuses = "NCCL_ALGO=Nonsense";
    expect(TWO_SOAKS("\"NCCL_ALGO\": \"Nonsense\"", ""), "config fail job 0,1,2,3", "");
    assert_string_equal(step_text(result, 0, "verdict"), "fail");
    assert_string_equal(step_text(result, 1, "verdict"), "pass");
    assert_field("tested", "n[0-3]");
}

static void a_cure_never_overrules_a_steps_own_setting(void **state)
{
    cluster(4, 1);
    sim->needs = "NCCL_P2P_DISABLE=1";
    expect(TWO_SOAKS("", "\"NCCL_P2P_DISABLE\": \"0\""), "config fail job; config fail job", "");
    assert_string_equal(step_text(result, 1, "verdict"), "fail");
    assert_string_equal(json_text(json_get(step_at(0), "env"), "NCCL_P2P_DISABLE", ""), "1");
    assert_string_equal(json_text(json_get(step_at(1), "env"), "NCCL_P2P_DISABLE", ""), "0");

    expect(TWO_SOAKS("\"NCCL_P2P_DISABLE\": \"0\"", ""), "config fail job", "");
    assert_string_equal(step_text(result, 1, "verdict"), "pass");
}

static void wrong_data_that_only_pairs_show_is_traced(void **state)
{
    cluster(5, 1);
    sim->ranks[3] = (struct sim_rank){.speed = 1, .corrupts = true, .corrupts_in = "pairs"};
    expect(CHECK, "corrupt fail host 3", "n3");
    sim->ranks[3] = (struct sim_rank){.speed = 1, .corrupts_net = true, .corrupts_in = "pairs"};
    expect(CHECK, "corrupt fail host 3", "n3");

    cluster(20, 1);
    *sim_add_path(sim, 2, 13, 1) = (struct sim_path){2, 13, 1, .corrupts = true, .probe = "pairs"};
    expect(LOCATE, "corrupt fail path 2,13", "");
    assert_field("avoid", "n13");
}

static void findings_name_the_fewest_parts(void **state)
{
    static const struct {
        int first, step;
        const char *parts, *avoid;
    } faults[] = {
        {9, 99, "[{\"kind\":\"gpu\",\"name\":\"n2/gpu1\"}]", "n2"},
        {2, 4, "[{\"kind\":\"rail\",\"name\":\"2\"}]", ""},
        {12, 1, "[{\"kind\":\"host\",\"name\":\"n3\"}]", "n3"},
    };
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        struct buf parts = {0};
        cluster(4, 4);
        for (int rank = faults[i].first; rank < 16; rank += faults[i].step)
            sim->ranks[rank].speed = 0.5;
        run(PAIRS);
        json_print(&parts, json_get(json_get(result, "findings")->child, "parts"));
        assert_string_equal(buf_text(&parts), faults[i].parts);
        assert_field("avoid", faults[i].avoid);
        buf_free(&parts);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {

        cmocka_unit_test(speed_is_unjudged_without_peers_or_in_too_much_noise),
        cmocka_unit_test(erratic_timings_are_not_said_to_be_steady),
        cmocka_unit_test(a_host_as_slow_as_the_stated_sensitivity_is_named),
        cmocka_unit_test(three_hosts_with_two_faults_cost_no_healthy_one),
        cmocka_unit_test(a_step_without_rows_has_not_passed),
        cmocka_unit_test(one_rank_exchanges_no_data),
        cmocka_unit_test(a_host_is_excluded_only_if_its_fault_recurs),
        cmocka_unit_test(one_cause_on_every_host_is_no_hosts),
        cmocka_unit_test(nor_is_it_when_the_only_other_host_was_lost),
        cmocka_unit_test(a_crash_that_strikes_any_group_excludes_nobody),
        cmocka_unit_test(an_outage_excludes_nobody_whenever_it_comes),
        cmocka_unit_test(a_host_that_breaks_among_few_is_no_outage),
        cmocka_unit_test(a_curable_host_is_not_excluded_for_its_partners_fault),
        cmocka_unit_test(a_hang_is_reported_although_the_cluster_always_pauses),
        cmocka_unit_test(a_rail_that_always_hangs_fails),
        cmocka_unit_test(wrong_data_outlasts_a_restart_or_a_cancel),
        cmocka_unit_test(a_slow_process_is_no_slow_host),
        cmocka_unit_test(a_setting_that_cures_a_few_hosts_excludes_none),
        cmocka_unit_test(cures_are_tried_side_by_side),
        cmocka_unit_test(a_broken_host_costs_seconds),
        cmocka_unit_test(a_cluster_that_is_only_slow_is_not_called_hung),
        cmocka_unit_test(a_refused_setting_ends_only_its_step),
        cmocka_unit_test(a_cure_never_overrules_a_steps_own_setting),
        cmocka_unit_test(wrong_data_that_only_pairs_show_is_traced),
        cmocka_unit_test(findings_name_the_fewest_parts),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
