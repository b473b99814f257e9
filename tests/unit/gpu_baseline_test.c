/* GPUs against an accepted run, from simulated measurements to the verdict. */
#include "tests/sim/gpus.h"
#include "tests/unit/accepted.h"

#define STEP(probe) "{\"probe\": \"" probe "\"}"
#define PLAN(steps) "{\"steps\": [" steps "]}"
#define COMPUTE PLAN(STEP("compute"))
#define NODE PLAN(STEP("compute") "," STEP("memory") "," STEP("copies"))
#define ALL_OF_N0 "0,1,2,3,4,5,6,7"

static struct sim_gpus gpus;

static int tear_down(void **state)
{
    sim_gpus_free(&gpus);
    forget_baseline();
    return clean_up(state);
}

/* With one seed, a rank has the same chip in clusters of any size. */
static void hosts_from(uint64_t seed, int hosts, int ranks_per_host, double spread)
{
    sim_gpus_free(&gpus);
    cluster(hosts, ranks_per_host);
    sim->random = seed;
    sim->noise = 0.005;
    sim->baseline = baseline;
    gpus = sim_gpus_create(sim, spread);
}

static void hosts_of(int hosts, int ranks_per_host)
{
    hosts_from(7, hosts, ranks_per_host, 0.012);
}

static void run_gpus(const char *plan_text)
{
    struct plan *plan = sim_plan(plan_text);
    cJSON_Delete(result);
    result = sim_gpus_run(&gpus, plan);
    plan_destroy(plan);
}

static void expect_of(const char *plan_text, const char *findings, const char *exclude)
{
    run_gpus(plan_text);
    assert_findings(result, findings);
    assert_string_equal(json_text(result, "exclude", NULL), exclude);
}

static void accept(const char *plan_text)
{
    sim->baseline = NULL;
    run_gpus(plan_text);
    accept_result(sim, plan_text);
}

static void accept_hosts(int hosts)
{
    hosts_of(hosts, 8);
    accept(NODE);
}

static void scale(enum gpu_test test, size_t first, size_t count, double factor)
{
    for (size_t rank = first; rank < first + count; rank++)
        gpus.at[rank].speeds[test] *= factor;
}

static void a_subset_or_a_replacement_passes_at_once(void **unused)
{
    accept_hosts(64);
    hosts_of(63, 8);
    expect_of(COMPUTE, "", "");
    assert_int_equal(sim->rounds, 1);
    hosts_from(8, 1, 8, 0.012);
    expect_of(NODE, "", "");
    for (int step = 0; step < 3; step++)
        assert_true(json_flag(step_of(step), "by_baseline"));
}

static void a_lone_gpu_is_judged(void **unused)
{
    accept_hosts(4);
    hosts_of(1, 1);
    expect_of(COMPUTE, "", "");
    assert_float_equal(json_number(step_of(0), "sensitivity", 0), 0.12, 0.001);
    scale(GPU_TEST_BF16, 0, 1, 0.84);
    expect_of(COMPUTE, "slow_gpu fail host 0", "n0");
    assert_rests_on_baseline(0.16);
    assert_int_equal(gpus.tasks[0], 2);
}

static void a_lone_host_whose_gpus_are_all_slow_is_excluded(void **unused)
{
    accept_hosts(4);
    const enum gpu_test tests[] = {GPU_TEST_BF16, GPU_TEST_MEMORY, GPU_TEST_PEER,
                                   GPU_TEST_ALL_REDUCE};
    for (size_t i = 0; i < COUNT_OF(tests); i++) {
        double left = tests[i] >= GPU_TEST_PEER ? 0.7 : 0.8;
        hosts_of(1, 8);
        scale(tests[i], 0, 8, left);
        expect_of(NODE, "slow_host fail host " ALL_OF_N0, "n0");
        assert_rests_on_baseline(1 - left);
    }
}

static void what_a_fresh_process_cures_is_no_fault(void **unused)
{
    accept_hosts(4);
    for (int hosts = 1; hosts <= 3; hosts++) {
        hosts_of(hosts, 8);
        for (size_t rank = 0; rank < sim->cluster.size; rank++)
            gpus.at[rank].first_speed = 0.8;
        expect_of(COMPUTE, "", "");
        assert_int_equal(sim->rounds, 2);
    }
}

static void expect_excused(const char *change)
{
    scale(GPU_TEST_BF16, 0, 8, 0.8);
    expect_of(COMPUTE, "slow_host fail host " ALL_OF_N0, "");
    assert_string_equal(json_text(result, "avoid", NULL), "n0");
    assert_non_null(strstr(finding_text(result, 0, "evidence"), change));
    hosts_of(1, 8);
}

static void a_change_that_may_explain_it_excludes_nobody(void **unused)
{
    accept_hosts(4);
    hosts_of(1, 8);
    sim->cluster.parts[0].driver = xstrdup("590.1");
    expect_of(COMPUTE, "", "");
    expect_excused("driver 590.1");
    for (int rank = 0; rank < 8; rank++)
        gpus.at[rank].library = "cuBLASLt 140000";
    expect_excused("140000");
    for (int rank = 0; rank < 8; rank++)
        gpus.at[rank].load.power_limit = 500;
    expect_excused("500 W");
    for (int rank = 0; rank < 8; rank++)
        gpus.at[rank].multiprocessors = 100;
    expect_excused("100 multiprocessors");
    for (int rank = 0; rank < 8; rank++)
        gpus.at[rank].load.processes = 2;
    expect_excused("Another process");

    scale(GPU_TEST_BF16, 0, 8, 0.8);
    gpus.allow_busy = true;
    expect_of(COMPUTE, "slow_host warn host " ALL_OF_N0, "");
}

static void hosts_that_are_slower_alike_are_a_regression(void **unused)
{
    accept_hosts(16);
    for (int hosts = 2; hosts <= 16; hosts *= 2)
        for (int lost = 6; lost <= 18; lost += 2) {
            hosts_of(hosts, 8);
            scale(GPU_TEST_BF16, 0, sim->cluster.size, 1 - lost / 100.0);
            run_gpus(COMPUTE);
            assert_string_equal(json_text(result, "avoid", NULL), "");
            if (lost <= 8 || lost >= 12)
                assert_findings(result, lost <= 8 ? "" : "regression fail job");
        }
    assert_rests_on_baseline(0.18);

    /* That may be accepted in turn. */
    accept_result(sim, COMPUTE);
    sim->baseline = baseline;
    expect_of(COMPUTE, "", "");
    assert_true(json_flag(step_of(0), "by_baseline"));
}

static void one_slow_host_is_one_finding(void **unused)
{
    accept_hosts(16);
    for (int hosts = 2; hosts <= 16; hosts *= 2) {
        hosts_of(hosts, 8);
        scale(GPU_TEST_BF16, 0, 8, 0.8);
        expect_of(NODE, "slow_host fail host " ALL_OF_N0, "n0");
        assert_float_equal(json_number(first_finding(), "slowdown", 0), 0.2, 0.05);
    }
}

static void a_faulty_gpu_is_no_reference(void **unused)
{
    hosts_of(2, 1);
    scale(GPU_TEST_BF16, 0, 1, 0.82);
    accept(COMPUTE);
    assert_findings(result, "slow_gpu fail host 0");
    hosts_of(1, 1);
    scale(GPU_TEST_BF16, 0, 1, 0.82);
    expect_of(COMPUTE, "slow_gpu fail host 0", "n0");
}

static void a_gpu_is_not_held_to_its_luck_nor_to_faster_chips(void **unused)
{
    hosts_from(7, 2, 8, 0);
    scale(GPU_TEST_BF16, 0, 1, 0.94);
    accept(COMPUTE);
    hosts_from(7, 1, 1, 0);
    scale(GPU_TEST_BF16, 0, 1, 0.86);
    expect_of(COMPUTE, "", "");

    hosts_from(7, 2, 8, 0);
    scale(GPU_TEST_BF16, 0, 1, 1.06);
    accept(COMPUTE);
    hosts_from(7, 1, 1, 0);
    scale(GPU_TEST_BF16, 0, 1, 0.91);
    expect_of(COMPUTE, "", "");
}

static void only_like_is_held_against_like(void **unused)
{
    hosts_of(2, 8);
    accept(PLAN("{\"probe\": \"compute\", \"name\": \"products\", \"duration\": \"2s\"}"));
    hosts_of(1, 1);
    expect_of(COMPUTE, "", "");
    assert_true(json_flag(step_of(0), "by_baseline"));

    run_gpus(PLAN("{\"probe\": \"compute\", \"size\": 1024}"));
    assert_false(json_flag(step_of(0), "by_baseline"));
    sim->cluster.ranks[0].shares_gpu = true;
    run_gpus(COMPUTE);
    assert_false(json_flag(step_of(0), "by_baseline"));
    hosts_of(1, 1);
    gpus.at[0].model = "Another GPU";
    scale(GPU_TEST_BF16, 0, 1, 0.5);
    expect_of(COMPUTE, "unjudged warn job", "");
}

static void a_variable_of_nccl_matters_only_to_the_all_reduce(void **unused)
{
    const char *tuned = PLAN("{\"probe\": \"copies\", \"env\": {\"NCCL_ALGO\": \"Tree\"}}");
    accept_hosts(2);
    hosts_of(1, 8);
    scale(GPU_TEST_ALL_REDUCE, 0, 8, 0.7);
    expect_of(tuned, "", "");
    scale(GPU_TEST_PEER, 0, 8, 0.7);
    run_gpus(tuned);
    assert_string_equal(finding_text(result, 0, "cause"), "peer_copies");
    assert_rests_on_baseline(0.3);
}

static void logging_does_not_hide_a_slow_all_reduce(void **unused)
{
    accept_hosts(2);
    hosts_of(1, 8);
    scale(GPU_TEST_ALL_REDUCE, 0, 8, 0.7);
    expect_of(PLAN("{\"probe\": \"copies\", \"env\": {\"NCCL_DEBUG\": \"INFO\"}}"),
              "slow_host fail host " ALL_OF_N0, "n0");
    assert_rests_on_baseline(0.3);
}

static void threads_on_shared_cores_must_be_far_slower(void **unused)
{
    hosts_of(2, 2);
    sim->cluster.on_gpus = false;
    accept(COMPUTE);
    const struct {
        double speed;
        const char *findings, *exclude;
    } cases[] = {{0.6, "", ""},
                 {0.45, "slow_host warn host 0,1", ""},
                 {0.2, "slow_host fail host 0,1", "n0"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        hosts_of(1, 2);
        sim->cluster.on_gpus = false;
        scale(GPU_TEST_BF16, 0, 2, cases[i].speed);
        expect_of(COMPUTE, cases[i].findings, cases[i].exclude);
    }
    assert_int_equal(gpus.tasks[0], 5);
}

static void a_burn_is_judged_and_excludes_nobody(void **unused)
{
    hosts_of(2, 8);
    accept(PLAN(STEP("burn")));
    hosts_of(1, 8);
    expect_of(PLAN(STEP("burn")), "", "");
    scale(GPU_TEST_BF16, 0, 8, 0.84);
    expect_of(PLAN(STEP("burn")), "slow_host fail host " ALL_OF_N0, "");
    assert_rests_on_baseline(0.16);
}

/* Chips differ by 1.5%, a day's cooling moves all by 1.5%, and each measurement by 1%. */
static int count_exclusions(uint64_t first_seed, int gpus_per_host, double speed)
{
    int excluded = 0;
    for (uint64_t seed = first_seed; seed < first_seed + 200; seed++) {
        hosts_from(seed % 4 ? seed : 1, 1, gpus_per_host, 0.015);
        sim->random = seed;
        sim->noise = 0.01;
        scale(GPU_TEST_BF16, 0, sim->cluster.size, speed * (1 + 0.015 * sim_normal(sim)));
        run_gpus(COMPUTE);
        excluded += *json_text(result, "exclude", "") != 0;
        assert_true(speed < 1 || !streq(json_text(result, "verdict", ""), "fail"));
    }
    return excluded;
}

static void many_node_checks_accuse_the_slow_and_no_other(void **unused)
{
    for (int accepted = 1; accepted <= 16; accepted *= 16) {
        hosts_from(1, accepted, 8, 0.015);
        accept(COMPUTE);
        for (int gpus_per_host = 1; gpus_per_host <= 8; gpus_per_host *= 8) {
            assert_int_equal(count_exclusions(1000, gpus_per_host, 1), 0);
            assert_in_range(count_exclusions(2000, gpus_per_host, 0.8), 198, 200);
        }
    }
}

int main(void)
{
#define TEST(name) cmocka_unit_test_teardown(name, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_subset_or_a_replacement_passes_at_once),
        TEST(a_lone_gpu_is_judged),
        TEST(a_lone_host_whose_gpus_are_all_slow_is_excluded),
        TEST(what_a_fresh_process_cures_is_no_fault),
        TEST(a_change_that_may_explain_it_excludes_nobody),
        TEST(hosts_that_are_slower_alike_are_a_regression),
        TEST(one_slow_host_is_one_finding),
        TEST(a_faulty_gpu_is_no_reference),
        TEST(a_gpu_is_not_held_to_its_luck_nor_to_faster_chips),
        TEST(only_like_is_held_against_like),
        TEST(a_variable_of_nccl_matters_only_to_the_all_reduce),
        TEST(logging_does_not_hide_a_slow_all_reduce),
        TEST(threads_on_shared_cores_must_be_far_slower),
        TEST(a_burn_is_judged_and_excludes_nobody),
        TEST(many_node_checks_accuse_the_slow_and_no_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
