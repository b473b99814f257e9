/* The tests of the GPUs themselves, from simulated measurements to the verdict. */
#include "daemon/analysis/gpu_peaks.h"
#include "tests/sim/gpus.h"
#include "tests/unit/simulated.h"

#define STEP(probe) "{\"probe\": \"" probe "\"}"
#define PLAN(steps) "{\"steps\": [" steps "]}"
#define COMPUTE PLAN(STEP("compute"))
#define MEMORY PLAN(STEP("memory"))
#define COPIES PLAN(STEP("copies"))
#define BURN PLAN(STEP("burn"))
#define NODE PLAN(STEP("compute") "," STEP("memory") "," STEP("copies"))

static struct sim_gpus gpus;

static int tear_down(void **state)
{
    sim_gpus_free(&gpus);
    return clean_up(state);
}

static void hosts_of(int hosts, int ranks_per_host)
{
    sim_gpus_free(&gpus);
    cluster(hosts, ranks_per_host);
    sim->noise = 0.005;
    gpus = sim_gpus_create(sim, 0.012);
}

static void expect_of(const char *plan_text, const char *findings, const char *exclude)
{
    struct plan *plan = sim_plan(plan_text);
    cJSON_Delete(result);
    result = sim_gpus_run(&gpus, plan);
    plan_destroy(plan);
    assert_findings(result, findings);
    assert_string_equal(json_text(result, "exclude", NULL), exclude);
}

static void set_all(enum gpu_test test, double speed)
{
    for (size_t rank = 0; rank < sim->cluster.size; rank++)
        gpus.at[rank].speeds[test] = speed;
}

static double sensitivity(int step)
{
    return json_number(cJSON_GetArrayItem(json_get(result, "steps"), step), "sensitivity", 0);
}

static void healthy_gpus_pass_at_once(void **unused)
{
    hosts_of(512, 8);
    expect_of(COMPUTE, "", "");
    assert_int_equal(gpus.most_busy, 4096);
    hosts_of(16, 8);
    expect_of(NODE, "", "");
    assert_string_equal(json_text(result, "verdict", NULL), "pass");
    assert_int_equal(sim->rounds, 1 + 1 + 8 + 1);
    for (int rank = 0; rank < 128; rank++)
        gpus.at[rank].speeds[GPU_TEST_BF16] = rank % 16 ? 1 : 0.95;
    expect_of(COMPUTE, "", "");
}

static void a_slow_gpu_is_retested_and_named(void **unused)
{
    hosts_of(4, 8);
    gpus.at[5].speeds[GPU_TEST_BF16] = 0.75;
    gpus.at[9].speeds[GPU_TEST_BF16] = 0.905;
    gpus.at[17].speeds[GPU_TEST_MEMORY] = 0.8;
    gpus.at[25].first_speed = 0.7;
    expect_of(NODE, "slow_gpu fail host 5; slow_gpu warn host 9; slow_gpu fail host 17", "n[0,2]");
    assert_string_equal(finding_text(result, 0, "cause"), "compute");
    assert_string_equal(finding_text(result, 2, "cause"), "memory");
    assert_int_equal(gpus.tasks[5], 2);
    assert_in_range(sensitivity(0) * 100, 7, 12);
}

static void half_of_a_host_or_all_of_one_may_be_slow(void **unused)
{
    hosts_of(1, 4);
    gpus.at[0].speeds[GPU_TEST_BF16] = gpus.at[1].speeds[GPU_TEST_BF16] = 0.75;
    expect_of(COMPUTE, "slow_gpu fail host 0; slow_gpu fail host 1", "n0");
    hosts_of(3, 2);
    gpus.at[2].speeds[GPU_TEST_BF16] = gpus.at[3].speeds[GPU_TEST_BF16] = 0.75;
    expect_of(COMPUTE, "slow_host fail host 2,3", "n1");
}

static void only_like_gpus_are_compared(void **unused)
{
    hosts_of(1, 8);
    gpus.at[0].model = "NVIDIA H100 PCIe";
    gpus.at[1].load.power_limit = 500;
    gpus.at[1].load.sm_clock = 1200;
    gpus.at[2].library = "cuBLASLt 120103";
    for (int rank = 0; rank < 3; rank++) {
        gpus.at[rank].speeds[GPU_TEST_BF16] = 0.8;
        gpus.at[rank].products = rank == 1 ? SIM_RIGHT : SIM_ODD_DIGEST;
    }
    expect_of(COMPUTE, "config warn host 1", "");
    assert_contains(finding_text(result, 0, "evidence"), "limit is 500 W");
}

static void the_load_gives_the_cause(void **unused)
{
    static const char *const causes[] = {"thermal", "power_brake", "multiprocessors",
                                         "other_process", "clock_setting"};
    hosts_of(12, 1);
    for (int rank = 0; rank < 5; rank++)
        gpus.at[rank].speeds[GPU_TEST_BF16] = 0.7;
    gpus.at[0].load.throttled[THROTTLE_SOFTWARE_THERMAL] = 0.9;
    gpus.at[0].load.temperature = 88;
    gpus.at[1].load.throttled[THROTTLE_POWER_BRAKE] = 1;
    gpus.at[2].multiprocessors = 92;
    gpus.at[3].load.processes = 2;
    gpus.at[4].load.throttled[THROTTLE_CLOCK_SETTING] = 1;
    expect_of(COMPUTE,
              "slow_gpu fail host 0; slow_gpu fail host 1; slow_gpu fail host 2; "
              "slow_gpu fail host 3; slow_gpu fail host 4",
              "n[0-1]");
    for (int i = 0; i < 5; i++)
        assert_string_equal(finding_text(result, i, "cause"), causes[i]);
    assert_contains(finding_text(result, 0, "evidence"), "1460 of 1980 MHz, 690 of 700 W, 88 C");
    assert_string_equal(json_text(result, "avoid", NULL), "n[0-4]");
}

static void one_gpu_alone_is_held_against_its_hardware(void **unused)
{
    hosts_of(1, 1);
    expect_of(NODE, "", "");
    for (int step = 0; step < 3; step++)
        assert_in_range(sensitivity(step) * 100, 25, 50);
    set_all(GPU_TEST_BF16, 0.5);
    set_all(GPU_TEST_MEMORY, 0.5);
    expect_of(NODE, "underspeed fail host 0; underspeed fail host 0", "");
    gpus.at[0].load.throttled[THROTTLE_HARDWARE_THERMAL] = 1;
    expect_of(COMPUTE, "slow_gpu fail host 0", "n0");

    hosts_of(1, 1);
    gpus.at[0].model = "NVIDIA H20";
    expect_of(COMPUTE, "unjudged warn job", "");
}

static void what_slows_every_host_is_no_hosts_fault(void **unused)
{
    hosts_of(3, 1);
    set_all(GPU_TEST_BF16, 0.5);
    expect_of(COMPUTE, "underspeed fail job 0,1,2", "");
    for (int rank = 0; rank < 3; rank++)
        gpus.at[rank].load.throttled[THROTTLE_HARDWARE_THERMAL] = 1;
    expect_of(COMPUTE, "slow_gpu fail job 0,1,2", "");
}

/* Sustained speeds that have been published, or measured, and half of each. */
static void known_gpus_lie_above_their_least_speed_and_half_below(void **unused)
{
    static const struct {
        char *model;
        int multiprocessors;
        double speed, clock, max_clock, watts;
    } known[] = {
        {"NVIDIA A100-SXM4-80GB", 108, 271, 1410, 1410, 400},
        {"NVIDIA H100 80GB HBM3", 132, 618, 1400, 1980, 700},
        {"NVIDIA H200", 132, 795, 1800, 1980, 700},
        {"NVIDIA B200", 148, 1745, 1700, 1965, 1000},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        struct gpu_measurement measurement = {.model = known[i].model,
                                              .bytes = 128 << 20,
                                              .multiprocessors = known[i].multiprocessors,
                                              .load = {1, known[i].clock, known[i].max_clock,
                                                       .power_limit = known[i].watts,
                                                       .throttled = {[THROTTLE_POWER_CAP] = 1}}};
        double least = gpu_peak_of(&measurement).least;
        assert_true(least < 0.8 * known[i].speed && least > 0.5 * known[i].speed);
    }
    static char *const parts[] = {"NVIDIA H100 80GB HBM3 MIG 1g.10gb", "GRID A100-4C",
                                  "NVIDIA A10-24Q"};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        struct gpu_measurement measurement = {GPU_TEST_MEMORY, .model = parts[i], .bytes = 1 << 30,
                                              .memory_peak = 3000};
        assert_true(gpu_peak_of(&measurement).least == 0);
    }
}

static void a_wrong_product_fails_and_drains_once_it_recurs(void **unused)
{
    hosts_of(8, 1);
    gpus.at[1].products = SIM_WRONG_ONCE;
    gpus.at[2].products = SIM_WRONG_ALWAYS;
    gpus.at[3].products = SIM_ODD_DIGEST;
    expect_of(COMPUTE, "corrupt fail host 1; corrupt fail host 2; corrupt fail host 3", "n[2-3]");
    assert_string_equal(json_text(result, "avoid", NULL), "n[1-3]");
}

static void a_wrong_product_outlasts_a_job_that_takes_its_gpu(void **unused)
{
    hosts_of(4, 1);
    gpus.at[1].products = SIM_WRONG_ONCE;
    struct plan *plan = sim_plan(COMPUTE);
    struct planner *planner = planner_create(&sim->cluster, plan, false, NULL);
    sim_gpus_play(&gpus, planner, planner_next_round(planner));
    assert_non_null(planner_next_round(planner));

    planner_give_up(planner, &sim->cluster.parts[1].ranks);
    cJSON *checkpoint = planner_checkpoint(planner);
    planner_destroy(planner);
    planner = planner_create(&sim->cluster, plan, false, checkpoint);
    for (const struct round *round; (round = planner_next_round(planner));)
        sim_gpus_play(&gpus, planner, round);

    result = sim_result(planner);
    assert_findings(result, "corrupt fail host 1");
    assert_string_equal(json_text(result, "avoid", NULL), "n1");
    assert_string_equal(json_text(result, "exclude", NULL), "");
    planner_destroy(planner);
    cJSON_Delete(checkpoint);
    plan_destroy(plan);
}

static void digests_name_only_one_that_stands_alone(void **unused)
{
    hosts_of(2, 1);
    gpus.at[1].products = SIM_ODD_DIGEST;
    expect_of(COMPUTE, "corrupt fail job", "");
    hosts_of(6, 1);
    gpus.at[1].products = gpus.at[2].products = SIM_ODD_DIGEST;
    expect_of(COMPUTE, "corrupt warn job", "");
    hosts_of(3, 1);
    for (int rank = 0; rank < 3; rank++)
        gpus.at[rank].products = SIM_WRONG_ALWAYS;
    expect_of(COMPUTE, "corrupt fail job 0,1,2", "");
}

static void without_cublas_compute_goes_untested(void **unused)
{
    hosts_of(2, 2);
    gpus.at[2].lacks_cublas = gpus.at[3].lacks_cublas = true;
    expect_of(COMPUTE, "unjudged warn job 2,3", "");
    assert_contains(finding_text(result, 0, "evidence"), "compute went untested: cuBLAS was not");
    gpus.at[0].lacks_cublas = gpus.at[1].lacks_cublas = true;
    expect_of(NODE, "unjudged warn job 0,1,2,3", "");
    assert_string_equal(step_text(result, 0, "verdict"), "skipped");
    assert_string_equal(json_text(result, "verdict", NULL), "warn");
}

static void one_bad_gpu_does_not_restart_the_others(void **unused)
{
    hosts_of(1, 4);
    gpus.at[1].hangs = 9;
    expect_of(COMPUTE, "broken_host fail host 1", "n0");
    assert_memory_equal(gpus.tasks, ((int[]){1, 2, 1, 1}), 4 * sizeof(int));
    hosts_of(1, 4);
    gpus.at[2].crashes = true;
    expect_of(MEMORY, "dead fail host 2", "n0");
    assert_int_equal(gpus.tasks[3], 1);
    hosts_of(2, 4);
    gpus.at[5].faults = true;
    expect_of(NODE, "hardware fail host 5", "n1");
    assert_int_equal(gpus.tasks[6], 4);
}

static void a_hang_is_told_even_once_and_one_between_gpus_drains_nobody(void **unused)
{
    hosts_of(2, 4);
    gpus.at[1].hangs = 1;
    expect_of(COMPUTE, "stalled warn job 1", "");
    gpus.at[1].hangs = 9;
    expect_of(COPIES, "broken_host fail host 1", "n0");
    hosts_of(2, 2);
    gpus.at[0].links_hang = true;
    expect_of(COPIES, "broken_host fail host 0,1", "");
}

static void a_library_that_fails_everywhere_is_no_gpus_fault(void **unused)
{
    hosts_of(128, 8);
    for (int rank = 0; rank < 1024; rank++)
        gpus.at[rank].crashes = true;
    struct plan *plan = sim_plan(COMPUTE);
    result = sim_gpus_run(&gpus, plan);
    plan_destroy(plan);
    assert_int_equal(cJSON_GetArraySize(json_get(result, "findings")), 1);
    assert_string_equal(json_text(result, "avoid", NULL), "");

    hosts_of(4, 1);
    for (int rank = 2; rank < 4; rank++) {
        gpus.at[rank].model = "NVIDIA H200";
        gpus.at[rank].products = SIM_WRONG_ALWAYS;
    }
    expect_of(COMPUTE, "corrupt fail job 2,3", "");

    hosts_of(1, 4);
    gpus.at[0].products = SIM_WRONG_ALWAYS;
    expect_of(BURN, "corrupt fail host 0", "n0");
    for (int rank = 0; rank < 4; rank++)
        gpus.at[rank].products = SIM_WRONG_ALWAYS;
    expect_of(BURN, "corrupt fail job 0,1,2,3", "");
}

static void what_another_job_may_have_slowed_only_warns(void **unused)
{
    hosts_of(4, 2);
    gpus.allow_busy = true;
    gpus.at[0].speeds[GPU_TEST_BF16] = gpus.at[2].speeds[GPU_TEST_ALL_REDUCE] = 0.5;
    expect_of(NODE, "slow_gpu warn host 0; slow_host warn host 2,3", "");
    hosts_of(4, 1);
    for (int rank = 0; rank < 4; rank++)
        gpus.at[rank].model = "NVIDIA H100 80GB HBM3 MIG 1g.10gb";
    gpus.at[3].speeds[GPU_TEST_BF16] = 0.7;
    expect_of(COMPUTE, "slow_gpu warn host 3", "");
}

static void narrow(int rank)
{
    gpus.at[rank].load.link.width = 8;
    gpus.at[rank].speeds[GPU_TEST_TO_DEVICE] = 0.5;
}

static void lanes_are_lost_only_where_other_hosts_have_them(void **unused)
{
    hosts_of(4, 2);
    for (int rank = 1; rank < 8; rank += 2)
        narrow(rank);
    expect_of(COPIES, "", "");
    hosts_of(4, 2);
    narrow(6);
    expect_of(COPIES, "hardware fail host 6", "n3");
    narrow(7);
    expect_of(COPIES, "hardware warn host 6,7", "");
    hosts_of(1, 4);
    narrow(3);
    expect_of(COPIES, "hardware warn host 3", "");
    hosts_of(2, 2);
    set_all(GPU_TEST_TO_DEVICE, 0.3);
    expect_of(COPIES, "", "");
}

static void ranks_on_one_gpu_take_turns(void **unused)
{
    hosts_of(4, 1);
    for (int rank = 0; rank < 4; rank++) {
        cluster_learn_endpoint(&sim->cluster, &(struct endpoint){.rank = rank, .uuid = "one"});
        gpus.at[rank].load.processes = 4;
    }
    gpus.at[2].speeds[GPU_TEST_MEMORY] = 0.78;
    expect_of(MEMORY, "slow_gpu fail host 2", "n2");
    assert_int_equal(gpus.most_busy, 1);
}

static void a_link_that_trained_low_is_named(void **unused)
{
    hosts_of(1, 4);
    gpus.at[1].load.link.generation = 4;
    gpus.at[1].speeds[GPU_TEST_TO_DEVICE] = 0.5;
    /* A narrower slot, and a reading that the copies outran. */
    gpus.at[2].load.link.width = gpus.at[2].load.max_link.width = 8;
    gpus.at[2].speeds[GPU_TEST_TO_DEVICE] = 0.5;
    gpus.at[3].load.link.generation = 1;
    expect_of(COPIES, "hardware fail host 1", "n0");
    assert_contains(finding_text(result, 0, "evidence"), "Gen4 x16 under load");

    hosts_of(2, 1);
    set_all(GPU_TEST_TO_DEVICE, 0.5);
    gpus.at[0].load.link.generation = gpus.at[1].load.link.generation = 4;
    expect_of(COPIES, "underspeed warn job 0,1", "");
}

static void slow_copies_may_be_the_hosts_memory(void **unused)
{
    hosts_of(1, 4);
    gpus.at[3].speeds[GPU_TEST_TO_DEVICE] = 0.4;
    expect_of(COPIES, "slow_gpu warn host 3", "");
    for (int rank = 0; rank < 4; rank++)
        sim->cluster.ranks[rank].wiring.socket = 1 + rank / 2;
    expect_of(COPIES, "slow_gpu fail host 3", "");
}

static void the_peer_matrix_names_a_gpu_a_path_or_a_host(void **unused)
{
    hosts_of(8, 4);
    gpus.at[1].speeds[GPU_TEST_PEER] = 0.6;
    gpus.at[4].slow_peer = 6;
    for (int rank = 8; rank < 12; rank++)
        gpus.at[rank].speeds[GPU_TEST_PEER] = 0.6;
    gpus.at[13].wrong_peer_copies = true;
    expect_of(COPIES,
              "corrupt fail host 13; slow_gpu fail host 1; slow_host fail host 8,9,10,11; "
              "slow_path fail path 4,6",
              "n[0,2-3]");
}

static void pairs_without_a_switch_differ_by_design(void **unused)
{
    hosts_of(3, 4);
    for (int rank = 0; rank < 12; rank++) {
        sim->cluster.ranks[rank].wiring = (struct wiring){.pcie_rate = 63};
        gpus.at[rank].slow_peer = rank ^ 2;
    }
    expect_of(COPIES, "", "");
    for (int rank = 8; rank < 12; rank++) {
        sim->cluster.ranks[rank].wiring.pcie_rate = 31.5;
        gpus.at[rank].speeds[GPU_TEST_PEER] = 0.5;
    }
    expect_of(COPIES, "", "");
}

static void a_hosts_own_all_reduce_is_held_against_other_hosts(void **unused)
{
    hosts_of(4, 8);
    gpus.at[8].speeds[GPU_TEST_ALL_REDUCE] = 0.7;
    expect_of(COPIES, "slow_host fail host 8,9,10,11,12,13,14,15", "n1");
    assert_string_equal(finding_text(result, 0, "cause"), "all_reduce");
    hosts_of(1, 8);
    set_all(GPU_TEST_ALL_REDUCE, 0.3);
    expect_of(COPIES, "underspeed fail job", "");
}

static void a_burn_drains_a_slow_gpu_only_if_it_was_throttled(void **unused)
{
    hosts_of(8, 1);
    expect_of(BURN, "", "");
    gpus.at[1].speeds[GPU_TEST_BF16] = gpus.at[2].speeds[GPU_TEST_BF16] = 0.85;
    gpus.at[2].load.throttled[THROTTLE_SOFTWARE_THERMAL] = 0.5;
    expect_of(BURN, "slow_gpu fail host 1; slow_gpu fail host 2", "n2");
    sim->cluster.on_gpus = false;
    expect_of(BURN, "unjudged note job", "");
}

static void make_products_wrong(int first, int last)
{
    for (int rank = first; rank <= last; rank++)
        gpus.at[rank].products = SIM_WRONG_ALWAYS;
}

static void a_cancelled_burn_accuses_no_more_than_a_finished_one(void **unused)
{
    for (int cancelled = 0; cancelled <= 1; cancelled++) {
        hosts_of(3, 2);
        gpus.cancelled = cancelled;
        make_products_wrong(0, 1);
        expect_of(BURN, "corrupt fail host 0; corrupt fail host 1", "n0");
        make_products_wrong(2, 5);
        expect_of(BURN, "corrupt fail job 0,1,2,3,4,5", "");
        assert_string_equal(finding_text(result, 0, "cause"), "library");

        gpus.at[3].wrong_memory = true;
        expect_of(BURN, "corrupt fail host 3; corrupt fail job 0,1,2,3,4,5", "n1");
        gpus.at[3].wrong_memory = false;

        gpus.at[4].model = gpus.at[5].model = "another";
        gpus.at[4].products = gpus.at[5].products = SIM_RIGHT;
        expect_of(BURN, "corrupt fail job 0,1,2,3", "");

        hosts_of(3, 1);
        gpus.cancelled = cancelled;
        gpus.at[0].wrong_memory = true;
        expect_of(BURN, "corrupt fail host 0", "n0");
        gpus.at[1].wrong_memory = gpus.at[2].wrong_memory = true;
        expect_of(BURN, "corrupt fail job 0,1,2", "");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(healthy_gpus_pass_at_once),
        cmocka_unit_test(a_slow_gpu_is_retested_and_named),
        cmocka_unit_test(half_of_a_host_or_all_of_one_may_be_slow),
        cmocka_unit_test(only_like_gpus_are_compared),
        cmocka_unit_test(the_load_gives_the_cause),
        cmocka_unit_test(one_gpu_alone_is_held_against_its_hardware),
        cmocka_unit_test(what_slows_every_host_is_no_hosts_fault),
        cmocka_unit_test(known_gpus_lie_above_their_least_speed_and_half_below),
        cmocka_unit_test(a_wrong_product_fails_and_drains_once_it_recurs),
        cmocka_unit_test(a_wrong_product_outlasts_a_job_that_takes_its_gpu),
        cmocka_unit_test(digests_name_only_one_that_stands_alone),
        cmocka_unit_test(without_cublas_compute_goes_untested),
        cmocka_unit_test(one_bad_gpu_does_not_restart_the_others),
        cmocka_unit_test(a_hang_is_told_even_once_and_one_between_gpus_drains_nobody),
        cmocka_unit_test(a_library_that_fails_everywhere_is_no_gpus_fault),
        cmocka_unit_test(what_another_job_may_have_slowed_only_warns),
        cmocka_unit_test(lanes_are_lost_only_where_other_hosts_have_them),
        cmocka_unit_test(ranks_on_one_gpu_take_turns),
        cmocka_unit_test(a_burn_drains_a_slow_gpu_only_if_it_was_throttled),
        cmocka_unit_test(a_cancelled_burn_accuses_no_more_than_a_finished_one),
        cmocka_unit_test(a_link_that_trained_low_is_named),
        cmocka_unit_test(slow_copies_may_be_the_hosts_memory),
        cmocka_unit_test(the_peer_matrix_names_a_gpu_a_path_or_a_host),
        cmocka_unit_test(pairs_without_a_switch_differ_by_design),
        cmocka_unit_test(a_hosts_own_all_reduce_is_held_against_other_hosts),
    };
    return cmocka_run_group_tests(tests, NULL, tear_down);
}
