/* Known leaves of two or three hosts, where a few faults spoil most of the pairs inside them. */
#include "tests/unit/simulated.h"

static const double SLOW = 0.4;

/* Returns the plan for that way. */
static const char *small_leaves(int hosts, int leaf_hosts, int way)
{
    cluster(hosts, 1);
    leaves_in_order(leaf_hosts);
    sim->cluster.on_gpus = way & 1;
    sim->random = (uint64_t)way / 4;
    return way & 2 ? LOCATE : PAIRS;
}

#define FOR_EACH_WAY for (int way = 0; way < 40; way++)

static void every_leaf_may_have_a_slow_host(void **state)
{
    FOR_EACH_WAY
    {
        const char *plan = small_leaves(4, 2, way);
        sim->ranks[0].speed = sim->ranks[2].speed = SLOW;
        expect(plan, "slow_host fail host 0; slow_host fail host 2", "n[0,2]");
    }
}

static void every_leaf_may_have_only_one_fast_host(void **state)
{
    FOR_EACH_WAY
    {
        const char *plan = small_leaves(6, 3, way);
        sim->ranks[0].speed = sim->ranks[1].speed = SLOW;
        sim->ranks[3].speed = sim->ranks[4].speed = SLOW;
        expect(plan,
               "slow_host fail host 0; slow_host fail host 1; slow_host fail host 3; "
               "slow_host fail host 4",
               "n[0-1,3-4]");
    }
}

static void every_path_inside_a_leaf_may_be_slow(void **state)
{
    FOR_EACH_WAY
    {
        const char *plan = small_leaves(4, 2, way);
        sim_add_path(sim, 0, 1, SLOW);
        sim_add_path(sim, 2, 3, SLOW);
        expect(plan, "slow_path fail path 0,1; slow_path fail path 2,3", "");
    }
}

static void one_of_two_leaves_is_named_with_its_true_speed(void **state)
{
    FOR_EACH_WAY
    {
        const char *plan = small_leaves(4, 2, way);
        sim->ranks[0].speed = sim->ranks[1].speed = SLOW;
        expect(plan, "slow_fabric fail fabric", "");
        assert_string_equal(finding_text(result, 0, "cause"), "ports");
        assert_string_equal(finding_text(result, 0, "affected"), "n[0-1]");
        assert_float_equal(json_number(json_get(result, "findings")->child, "relative_speed", 0),
                           SLOW, 0.03);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_leaf_may_have_a_slow_host),
        cmocka_unit_test(every_leaf_may_have_only_one_fast_host),
        cmocka_unit_test(every_path_inside_a_leaf_may_be_slow),
        cmocka_unit_test(one_of_two_leaves_is_named_with_its_true_speed),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
