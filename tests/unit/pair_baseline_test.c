/* Pairs against an accepted run, on simulated clusters and fabrics. */
#include "daemon/analysis/reconcile.h"
#include "tests/sim/fabric_trials.h"
#include "tests/unit/accepted.h"

static int tear_down(void **state)
{
    forget_baseline();
    return clean_up(state);
}

static void hosts_of(int hosts, int ranks_per_host)
{
    cluster(hosts, ranks_per_host);
    sim->baseline = baseline;
}

static void accept(void)
{
    sim->baseline = NULL;
    run(PAIRS);
    accept_result(sim, PAIRS);
}

static void expect_all(const char *findings, const char *exclude)
{
    run(PAIRS);
    assert_findings(result, findings);
    assert_string_equal(json_text(result, "exclude", NULL), exclude);
}

static void a_sound_pair_passes_judged(void **unused)
{
    for (int ranks = 1; ranks <= 4; ranks *= 4) {
        hosts_of(8, ranks);
        accept();
        hosts_of(2, ranks);
        expect_all("", "");
        assert_true(json_flag(step_of(0), "by_baseline"));
        assert_in_range(100 * json_number(step_of(0), "sensitivity", 0), 14, 25);
        assert_string_equal(step_text(result, 0, "reason"), "");
    }
}

static void a_slow_pair_fails_and_excludes_neither_end(void **unused)
{
    hosts_of(8, 1);
    accept();
    hosts_of(2, 1);
    sim_set_host_speed(sim, 0, 0.7);
    expect_all("regression fail path 0,1", "");
    assert_rests_on_baseline(0.3);
    assert_non_null(strstr(finding_text(result, 0, "advice"), "third"));

    /* It is no reference for the next. */
    accept_result(sim, PAIRS);
    sim->baseline = baseline;
    expect_all("unjudged warn job", "");
}

static void what_fresh_processes_cure_is_no_fault(void **unused)
{
    hosts_of(8, 1);
    accept();
    hosts_of(2, 1);
    sim->ranks[0] = (struct sim_rank){.speed = 0.3, .slow_once = true};
    expect_all("", "");
}

static void a_third_host_names_the_slow_one(void **unused)
{
    hosts_of(64, 1);
    accept();
    const int sizes[] = {3, 8, 63};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        hosts_of(sizes[i], 1);
        expect_all("", "");
        sim_set_host_speed(sim, 1, 0.4);
        expect_all("slow_host fail host 1", "n1");
        assert_float_equal(json_number(first_finding(), "slowdown", 0), 0.6, 0.05);
        assert_null(json_get(first_finding(), "baseline"));
        for (int host = 0; host < sizes[i]; host++)
            sim_set_host_speed(sim, host, 0.7);
        expect_all("regression fail job", "");
        assert_string_equal(json_text(result, "avoid", NULL), "");
    }
}

static void a_slow_host_of_the_accepted_run_is_no_reference(void **unused)
{
    hosts_of(3, 1);
    sim_set_host_speed(sim, 1, 0.4);
    accept();
    hosts_of(2, 1);
    sim_set_host_speed(sim, 1, 0.4);
    expect_all("regression fail path 0,1", "");
}

static void unlike_or_noisy_pairs_stay_unjudged(void **unused)
{
    hosts_of(8, 1);
    accept();
    hosts_of(2, 1);
    for (int rank = 0; rank < 2; rank++) {
        cluster_learn_wiring(&sim->cluster, rank, &(struct wiring){.nic_model = "older"});
        sim->ranks[rank].speed = 0.5;
    }
    run(PAIRS);
    assert_string_equal(take_unjudged(), "warn no_peers");
    assert_findings(result, "");

    hosts_of(16, 1);
    sim->cluster.on_gpus = false;
    sim->noise = 0.3;
    accept();
    hosts_of(2, 1);
    sim->cluster.on_gpus = false;
    run(PAIRS);
    assert_string_equal(take_unjudged(), "warn noise");
}

static void evidence_of_one_end_names_it(void **unused)
{
    hosts_of(2, 1);
    for (enum severity severity = SEVERITY_WARN; severity <= SEVERITY_FAIL; severity++) {
        struct findings findings = {&sim->cluster};
        findings_add(&findings,
                     &(struct finding_draft){FINDING_HARDWARE, severity, SCOPE_HOST,
                                             &sim->cluster.parts[0].ranks,
                                             .cause = CAUSE_RDMA_PORT},
                     "a port trained low");
        findings_add(&findings,
                     &(struct finding_draft){FINDING_REGRESSION, SEVERITY_FAIL, SCOPE_PATH,
                                             &(struct ranks){(int[]){0, 1}, 2}},
                     "the pair is slow");
        reconcile_findings(&findings);
        const struct finding *last = &findings.at[findings.count - 1];
        assert_int_equal(findings.count, severity == SEVERITY_FAIL ? 1 : 2);
        assert_int_equal(last->severity, SEVERITY_FAIL);
        assert_int_equal(last->hosts.count, 1);
        assert_string_equal(last->hosts.at[0], "n0");
        assert_non_null(strstr(last->evidence, "trained low"));
        assert_non_null(strstr(last->evidence, "is slow"));
        findings_free(&findings);
    }
}

/* Hosts differ by 2%, and each timing by the noise. */
static int count_failures(double noise, double speed)
{
    int failed = 0;
    for (uint64_t seed = 1; seed <= 200; seed++) {
        int hosts = seed % 2 ? 2 : 8;
        for (int turn = 0; turn < 2; turn++, hosts = 2) {
            hosts_of(hosts, 1);
            sim->random = 2 * seed + (uint64_t)turn;
            sim->noise = noise;
            for (int host = 0; host < hosts; host++)
                sim_set_host_speed(sim, host,
                                   (1 + 0.02 * sim_normal(sim)) * (turn && host ? speed : 1));
            if (turn == 0)
                accept();
        }
        run(PAIRS);
        failed += streq(json_text(result, "verdict", ""), "fail");
        assert_string_equal(json_text(result, "exclude", NULL), "");
    }
    return failed;
}

static void many_pairs_fail_if_slow_and_only_then(void **unused)
{
    assert_int_equal(count_failures(0.02, 1), 0);
    assert_in_range(count_failures(0.05, 1), 0, 1);
    assert_in_range(count_failures(0.02, 0.75), 195, 200);
    assert_int_equal(count_failures(0.05, 0.5), 200);
}

static void run_fabric(const struct fabric_case *what, uint64_t seed)
{
    struct fabric *fabric = fabric_create(what, seed);
    struct plan *plan = sim_plan(PAIRS);
    struct buf log = {0};
    fabric->sim.baseline = baseline;
    cJSON_Delete(result);
    result = fabric_run(fabric, plan, &log);
    if (!baseline)
        accept_result(&fabric->sim, PAIRS);
    buf_free(&log);
    plan_destroy(plan);
    fabric_destroy(fabric);
}

/* Flows that collide make a fabric `uneven`, which is true of it, and no failure. */
static void expect_faults(const struct fabric_case *what, uint64_t seed, int expected)
{
    run_fabric(what, seed);
    int count = 0;
    const cJSON *finding;
    cJSON_ArrayForEach(finding, json_get(result, "findings"))
        count += !streq(json_text(finding, "kind", ""), "uneven");
    bool failed = streq(json_text(result, "verdict", ""), "fail");
    if (count == expected && failed == (expected > 0) && !*json_text(result, "exclude", ""))
        return;
    cJSON_ArrayForEach(finding, json_get(result, "findings"))
        print_error("%s: %s\n", json_text(finding, "kind", ""), json_text(finding, "evidence", ""));
    fail_msg("%s, %s, topology %s, seed %d: %d faults, not %d", what->design->name,
             fabric_routing_names[what->routing], fabric_topology_names[what->topology], (int)seed,
             count, expected);
}

/* With a neighbour, and with a host of another rack. */
static void requalify(struct fabric_case what)
{
    forget_baseline();
    run_fabric(&what, 1);
    for (uint64_t seed = 2; seed < 8; seed++) {
        what.subset = 1 | (uint64_t)1 << (seed % 2 ? 1 : 20);
        what.fault = FABRIC_HEALTHY;
        expect_faults(&what, seed, 0);
        what.fault = FABRIC_BAD_HOST;
        expect_faults(&what, seed, 1);
    }
}

static void a_host_is_requalified_on_any_fabric(void **unused)
{
    const char *const designs[] = {"fat-tree", "4:1", "rail", "nvl72", "pcie"};
    for (size_t i = 0; i < COUNT_OF(designs); i++)
        for (enum fabric_routing routing = 0; routing <= FABRIC_HASHED; routing++)
            for (enum fabric_topology topology = 0; topology <= FABRIC_BY_HOST; topology++)
                requalify((struct fabric_case){fabric_find_design(designs[i]), 32,
                                               .routing = routing, .topology = topology,
                                               .names_in_order = true});
}

int main(void)
{
#define TEST(name) cmocka_unit_test_teardown(name, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(a_sound_pair_passes_judged),
        TEST(a_slow_pair_fails_and_excludes_neither_end),
        TEST(what_fresh_processes_cure_is_no_fault),
        TEST(a_third_host_names_the_slow_one),
        TEST(a_slow_host_of_the_accepted_run_is_no_reference),
        TEST(unlike_or_noisy_pairs_stay_unjudged),
        TEST(evidence_of_one_end_names_it),
        TEST(many_pairs_fail_if_slow_and_only_then),
        TEST(a_host_is_requalified_on_any_fabric),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
