/* Clusters whose pairs all share one bottleneck, as hosts do that are really guests of one machine.
 * A pair is then fast only beside one that is held back, and two suspects slow each other. */
#include "tests/unit/simulated.h"

enum {
    SEEDS = 6,
};

static const double THROTTLED = 0.01;

static void guests(int hosts, int way)
{
    cluster(hosts, 1);
    sim->cluster.on_gpus = way % 2;
    sim->random = (uint64_t)way / 2;
    sim->capacity = 1;
}

#define FOR_EACH_WAY for (int way = 0; way < 2 * SEEDS; way++)

static int drop_findings(const char *kind)
{
    int count = 0;
    cJSON *findings = json_get(result, "findings");
    for (int i = cJSON_GetArraySize(findings) - 1; i >= 0; i--) {
        if (!streq(finding_text(result, i, "kind"), kind))
            continue;
        cJSON_DeleteItemFromArray(findings, i);
        count++;
    }
    return count;
}

/* The bottleneck itself may get a note. */
static void run_without_notes(const char *plan)
{
    run(plan);
    take_unjudged();
    drop_findings("uneven");
}

static void expect_only(const char *plan, const char *finding, const char *exclude)
{
    run_without_notes(plan);
    assert_findings(result, finding);
    assert_string_equal(json_text(result, "exclude", NULL), exclude);
}

static void a_slow_host_makes_no_other_host_or_path_look_slow(void **state)
{
    for (int hosts = 4; hosts <= 9; hosts++) {
        for (int bad = 0; bad < hosts; bad++) {
            char finding[64], name[16];
            snprintf(finding, sizeof finding, "slow_host fail host %d", bad);
            snprintf(name, sizeof name, "n%d", bad);
            FOR_EACH_WAY
            {
                guests(hosts, way);
                sim_set_host_speed(sim, bad, THROTTLED);
                expect_only(PAIRS, finding, name);
            }
        }
    }
}

static void a_slow_path_is_named_and_its_ends_are_not(void **state)
{
    for (int hosts = 4; hosts <= 7; hosts++) {
        for (int pair = 0; pair < hosts * hosts; pair++) {
            int a = pair / hosts, b = pair % hosts;
            if (a >= b)
                continue;
            char finding[64];
            snprintf(finding, sizeof finding, "slow_path fail path %d,%d", a, b);
            FOR_EACH_WAY
            {
                guests(hosts, way);
                sim_add_path(sim, a, b, THROTTLED);
                expect_only(LOCATE, finding, "");
            }
        }
    }
}

/* Such a topology is wrong, so now and then a leaf is doubted or blamed, and hides the path. */
static void a_topology_that_hides_the_bottleneck_costs_no_host_or_path(void **state)
{
    int runs = 0, inexact = 0;
    for (int other = 1; other < 12; other++) {
        char finding[64];
        snprintf(finding, sizeof finding, "slow_path fail path 0,%d", other);
        FOR_EACH_WAY
        {
            guests(12, way);
            leaves_in_order(4);
            sim_add_path(sim, 0, other, THROTTLED);
            run_without_notes(LOCATE);
            int leaves = drop_findings("slow_fabric");
            bool named = json_get(result, "findings")->child;
            assert_findings(result, named ? finding : "");
            inexact += leaves > 0 || !named;
            runs++;
        }
    }
    assert_in_range(inexact, 0, runs / 10);
}

/* Inside the leaves too, a sound pair under load may then get less than the slow host. */
static void with_such_a_topology_a_slow_host_is_named_by_pairs_alone(void **state)
{
    int named = 0, trials = 160;
    for (int way = 0; way < trials; way++) {
        guests(8, way);
        leaves_in_order(4);
        sim->capacity = 1.5;
        sim->unfairness = 0.3;
        sim->ranks[6].spared = sim->ranks[7].spared = true;
        int bad = way / 2 % 8;
        sim_set_host_speed(sim, bad, 0.28);
        run_without_notes(PAIRS);
        char name[16];
        snprintf(name, sizeof name, "n%d", bad);
        const char *exclude = json_text(result, "exclude", NULL);
        assert_string_equal(exclude, *exclude ? name : "");
        named += *exclude != '\0';
    }
    assert_in_range(named, trials * 75 / 100, trials);
}

static void pairs_alone_clear_sound_hosts_and_do_not_vouch_for_the_switches(void **state)
{
    int unjudged = 0, trials = 2000;
    for (int way = 0; way < trials; way++) {
        guests(6, way);
        leaves_in_order(2);
        sim->unfairness = 0.4;
        sim->ranks[4].spared = sim->ranks[5].spared = true;
        run(PAIRS);
        unjudged += streq(take_unjudged(), "warn noise");
        assert_int_equal(drop_findings("slow_host"), 0);
    }
    assert_in_range(unjudged, trials * 70 / 100, trials);
}

/* Everyone is slow under load here, and the noise hides that the path is slower still. */
static void a_slow_path_is_not_lost_in_the_load_nor_laid_on_its_end(void **state)
{
    int named = 0, trials = 400;
    for (int way = 0; way < trials; way++) {
        guests(8, way);
        sim->noise = way < trials / 2 ? 0.12 : 0.18;
        sim->random %= (uint64_t)trials / 4;
        sim_add_path(sim, 1, 6, 0.1);
        run_without_notes(way < trials / 2 ? PAIRS : LOCATE);
        named += drop_findings("slow_path");
        assert_string_equal(json_text(result, "exclude", NULL), "");
    }
    assert_in_range(named, trials * 95 / 100, trials);
}

/* TCP's shares are so uneven that under load some sound pairs get less than the slow path. */
static void a_slow_path_does_not_stand_for_those_that_recover(void **state)
{
    int named = 0, trials = 200;
    for (int way = 0; way < trials; way++) {
        guests(8, way);
        sim->unfairness = 0.6;
        sim_add_path(sim, 1, 6, 0.1);
        run_without_notes(LOCATE);
        named += drop_findings("slow_path");
        assert_string_equal(json_text(result, "exclude", NULL), "");
    }
    assert_in_range(named, trials * 80 / 100, trials);
}

static void suspects_that_are_as_slow_alone_are_all_named(void **state)
{
    FOR_EACH_WAY
    {
        guests(6, way);
        sim->capacity = 0;
        sim_add_path(sim, 0, 5, 0.45);
        sim_add_path(sim, 1, 4, 0.45);
        expect_only(LOCATE, "slow_path fail path 0,5; slow_path fail path 1,4", "");

        sim->path_count = 0;
        sim_set_host_speed(sim, 0, 0.45);
        sim_set_host_speed(sim, 3, 0.45);
        expect_only(PAIRS, "slow_host fail host 0; slow_host fail host 3", "n[0,3]");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_slow_host_makes_no_other_host_or_path_look_slow),
        cmocka_unit_test(a_slow_path_is_named_and_its_ends_are_not),
        cmocka_unit_test(a_topology_that_hides_the_bottleneck_costs_no_host_or_path),
        cmocka_unit_test(with_such_a_topology_a_slow_host_is_named_by_pairs_alone),
        cmocka_unit_test(pairs_alone_clear_sound_hosts_and_do_not_vouch_for_the_switches),
        cmocka_unit_test(a_slow_path_is_not_lost_in_the_load_nor_laid_on_its_end),
        cmocka_unit_test(a_slow_path_does_not_stand_for_those_that_recover),
        cmocka_unit_test(suspects_that_are_as_slow_alone_are_all_named),
    };
    return cmocka_run_group_tests(tests, NULL, clean_up);
}
