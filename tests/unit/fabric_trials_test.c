/* The planner on whole designs, in the simulator whose flows share links. */
#include "tests/sim/fabric_trials.h"
#include "tests/unit/verdict.h"

static void the_rates_hold_where_pairs_share_links(void **state)
{
    enum {
        TRIALS = 4
    };
    struct fabric_score healthy = {0}, faulty = {0};
    for (int number = 0; number < 4; number++) {
        struct fabric_case what = {.hosts = 64, .routing = number & 1, .topology = number / 2};
        for (what.design = fabric_designs; what.design->name; what.design++)
            fabric_run_trials(&what, TRIALS, 1, NULL, &healthy);
        what.design = fabric_find_design("2:1");
        for (what.fault = 1; what.fault <= FABRIC_LOST_UPLINKS; what.fault++)
            if (fabric_can_be_named(&what))
                fabric_run_trials(&what, TRIALS, 1, NULL, &faulty);
    }
    assert_in_range(healthy.failed, 0, 1);
    assert_in_range(faulty.exact, faulty.trials - 1, faulty.trials);
    assert_in_range(faulty.in_time, faulty.trials * 9 / 10, faulty.trials);
    assert_int_equal(healthy.excluded_healthy + faulty.excluded_healthy, 0);
}

static void a_full_leaf_among_emptier_ones_is_not_taken_for_lost_uplinks(void **state)
{
    static const uint64_t seeds[] = {452, 459};
    const struct fabric_case what = {fabric_find_design("partial"), 64, .topology = FABRIC_UNTOLD};
    struct fabric_score score = {0};
    for (size_t i = 0; i < COUNT_OF(seeds); i++)
        fabric_run_trials(&what, 1, seeds[i], NULL, &score);
    assert_int_equal(score.failed, 0);
}

static void the_slowest_of_512_healthy_nics_is_not_excluded(void **state)
{
    const struct fabric_case what = {.design = fabric_find_design("fat-tree"), .hosts = 64};
    struct fabric_score score = {0};
    fabric_run_trials(&what, 1, 5089, NULL, &score);
    assert_int_equal(score.failed, 0);
}

static void the_rounds_do_not_grow_with_the_hosts(void **state)
{
    struct fabric_score score = {0};
    const struct fabric_case what = {fabric_find_design("rail"), 2048, FABRIC_LOST_UPLINKS};
    fabric_run_trials(&what, 1, 1, NULL, &score);
    assert_int_equal(score.in_time, 1);
}

static void the_tails_of_thousands_of_timings_mislead_no_fit(void **state)
{
    const struct fabric_design *halved = fabric_find_design("2:1"),
                               *full = fabric_find_design("fat-tree");
    const struct {
        struct fabric_case what;
        uint64_t seed;
    } cases[] = {
        {{halved, 2048, FABRIC_BAD_RAIL}, 7003},
        {{halved, 2048, FABRIC_BAD_NIC, .topology = FABRIC_UNTOLD}, 7012},
        {{full, 2048, FABRIC_LOST_UPLINKS, .topology = FABRIC_UNTOLD}, 7002},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct fabric_score score = {0};
        fabric_run_trials(&cases[i].what, 1, cases[i].seed, NULL, &score);
        assert_int_equal(score.exact, 1);
    }
}

struct seeded_trials {
    const char *design;
    struct fabric_case what;
    uint64_t seed;
    int trials;
};

static struct fabric_score score_trials(struct seeded_trials trials)
{
    struct fabric_score score = {0};
    trials.what.design = fabric_find_design(trials.design);
    fabric_run_trials(&trials.what, trials.trials, trials.seed, NULL, &score);
    if (score.excluded_healthy > 0)
        fail_msg("%s, %d hosts: a healthy host is excluded", trials.design, trials.what.hosts);
    return score;
}

#define HASHED .routing = FABRIC_HASHED
#define UNTOLD .topology = FABRIC_UNTOLD

static void healthy_fabrics_with_ragged_leaves_do_not_fail(void **state)
{
    static const struct seeded_trials cases[] = {
        {"4:1", {.hosts = 17, HASHED}, 1, 20},              /* a lone host's NICs collide */
        {"4:1", {.hosts = 9, HASHED, UNTOLD}, 40, 12},      /* the same, untold */
        {"partial", {.hosts = 10, HASHED, UNTOLD}, 36, 1},  /* a whole host's flows do */
        {"fat-tree", {.hosts = 10, HASHED, UNTOLD}, 1, 12}, /* and those of retested paths */
        {"4:1", {.hosts = 64, UNTOLD}, 9388, 1},            /* other rails load the uplinks */
        {"4:1", {.hosts = 12, UNTOLD}, 1, 4},               /* two unequal leaves */
        {"2:1", {.hosts = 36, UNTOLD}, 33, 7},              /* one rail fits a cut by chance */
        {"partial", {.hosts = 17}, 52, 1},                  /* one leaf is a little fuller */
        {"partial", {.hosts = 2048, HASHED}, 9011, 1},      /* a spine has two leaves */
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        if (score_trials(cases[i]).failed > 0)
            fail_msg("%s, %d hosts: it failed", cases[i].design, cases[i].what.hosts);
}

static void a_slow_switch_drains_none_of_its_odd_hosts(void **state)
{
    static const struct seeded_trials cases[] = {
        {"mixed", {.hosts = 17, .fault = FABRIC_BAD_LEAF}, 201, 20},
        {"mixed", {.hosts = 21, .fault = FABRIC_BAD_LEAF}, 10, 1},
        {"4:1", {.hosts = 33, .fault = FABRIC_BAD_LEAF}, 31, 1},
        {"4:1", {.hosts = 33, .fault = FABRIC_LOST_UPLINKS, HASHED}, 230, 1},
        {"partial", {.hosts = 64, .fault = FABRIC_LOST_UPLINKS, HASHED}, 150, 1},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(score_trials(cases[i]).excluded_healthy, 0);
}

static void faults_are_named_among_mixed_models_and_inside_hosts(void **state)
{
    static const struct seeded_trials cases[] = {
        {"mixed", {.hosts = 64, .fault = FABRIC_BAD_HOST, UNTOLD}, 1, 6},
        {"mixed", {.hosts = 64, .fault = FABRIC_BAD_HOST, HASHED, UNTOLD}, 101, 2},
        {"mixed", {.hosts = 64, .fault = FABRIC_BAD_LEAF}, 124, 1},
        {"fat-tree", {.hosts = 64, .fault = FABRIC_BAD_NVLINK, UNTOLD}, 1, 3},
        {"2:1", {.hosts = 64, .fault = FABRIC_BAD_NVLINK, HASHED}, 1, 3},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_int_equal(score_trials(cases[i]).exact, cases[i].trials);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_rates_hold_where_pairs_share_links),
        cmocka_unit_test(a_full_leaf_among_emptier_ones_is_not_taken_for_lost_uplinks),
        cmocka_unit_test(the_slowest_of_512_healthy_nics_is_not_excluded),
        cmocka_unit_test(the_rounds_do_not_grow_with_the_hosts),
        cmocka_unit_test(the_tails_of_thousands_of_timings_mislead_no_fit),
        cmocka_unit_test(healthy_fabrics_with_ragged_leaves_do_not_fail),
        cmocka_unit_test(a_slow_switch_drains_none_of_its_odd_hosts),
        cmocka_unit_test(faults_are_named_among_mixed_models_and_inside_hosts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
