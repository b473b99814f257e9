/* Trends over simulated nights: the part that loses speed is flagged, and no other. */
#include <math.h>
#include <stdlib.h>

#include "daemon/fleet/fleet.h"
#include "tests/sim/nights.h"
#include "tests/unit/unit.h"

static struct fleet *fleet;
static struct map ever_flagged;

static int set_up(void **state)
{
    fleet = fleet_create();
    return 0;
}

static int tear_down(void **state)
{
    fleet_destroy(fleet);
    map_clear(&ever_flagged, NULL);
    return 0;
}

static void pass_nights(const struct nights *nights, int from, int until)
{
    for (int night = from; night < until; night++) {
        for (int host = 0; host < (nights->alone ? nights->hosts : 1); host++) {
            struct result result = nights_result(nights, night, host);
            fleet_record(fleet, &result);
            result_free(&result);
        }
        struct fleet_status status = fleet_describe(fleet, NULL);
        for (size_t i = 0; i < status.host_count; i++)
            if (status.hosts[i].state != HOST_HEALTHY)
                map_put_text(&ever_flagged, status.hosts[i].host, fleet);
        fleet_status_free(&status);
    }
}

/* Those that are suspect now, who must be all that ever were. */
static void expect_flagged(const char *hosts, const char *reason)
{
    struct fleet_status status = fleet_describe(fleet, NULL);
    struct strings names = {0};
    struct buf list = {0};
    for (size_t i = 0; i < status.host_count; i++) {
        if (status.hosts[i].state == HOST_HEALTHY)
            continue;
        assert_int_equal(status.hosts[i].state, HOST_SUSPECT);
        assert_contains(status.hosts[i].reason, reason);
        assert_non_null(status.hosts[i].since);
        strings_add(&names, status.hosts[i].host);
    }
    hostlist_mention(&list, &names);
    assert_string_equal(buf_text(&list), hosts);
    assert_int_equal(map_count(&ever_flagged), names.count);
    buf_free(&list);
    strings_free(&names);
    fleet_status_free(&status);
}

static void one_host_of_512_that_loses_2_percent_a_week_is_flagged_within_a_month(void **state)
{
    const struct nights nights = {512, 1, 0.01, DRIFT_HOST, 316, 0, 0.02, .seed = 1};
    pass_nights(&nights, 0, 30);
    expect_flagged("gpu317", "drift: GPU 0 in bf16 has lost");

    struct hostlist one;
    assert_int_equal(hostlist_parse("GPU317", &one, &(struct error){0}), 0);
    struct fleet_status status = fleet_describe(fleet, &one);
    assert_int_equal(status.hosts->trend_count, 7);
    for (const struct part_trend *trend = status.hosts->trends; trend < status.hosts->trends + 7;
         trend++) {
        assert_int_equal(trend->drifting, streq(trend->test, "bf16"));
        assert_true(fabs(trend->weekly + (trend->drifting ? 0.02 : 0)) < 0.012);
        assert_in_range(trend->history_count, 28, 30);
    }
    fleet_status_free(&status);
    hostlist_free(&one);
}

static void what_all_lose_together_is_no_hosts_drift(void **state)
{
    const struct nights nights = {24, 4, 0.005, .upgrade_night = 15, .seed = 2};
    pass_nights(&nights, 0, 30);
    expect_flagged("", "");
}

static void hosts_that_are_checked_alone_are_held_against_each_other(void **state)
{
    const struct nights nights = {12, 4, 0.005, DRIFT_GPU, 4, 0, 0.02, 15, true, 3};
    pass_nights(&nights, 0, 30);
    expect_flagged("gpu005", "GPU 3 in memory");
}

static void a_host_between_two_slowing_networks_is_not_flagged(void **state)
{
    const struct nights nights = {24, 1, 0.005, DRIFT_NETWORK, 9, 0, 0.02, .seed = 4};
    pass_nights(&nights, 0, 30);
    expect_flagged("gpu[010,012]", "its network has lost");
}

static void a_repair_ends_the_drift_with_the_next_check(void **state)
{
    struct nights nights = {8, 2, 0.005, DRIFT_HOST, 0, 0, 0.02, .alone = true, 5};
    pass_nights(&nights, 0, 30);
    expect_flagged("gpu001", "bf16");
    map_clear(&ever_flagged, NULL);
    nights.drift = DRIFT_NONE;
    pass_nights(&nights, 30, 70);
    expect_flagged("", "");
}

static void drift_in_a_test_that_is_no_longer_run_so_gives_way(void **state)
{
    struct nights nights = {8, 2, 0.005, DRIFT_HOST, 0, 0, 0.02, .alone = true, 5};
    pass_nights(&nights, 0, 30);
    nights.drift = DRIFT_NONE;
    for (int night = 30; night < 40; night++) {
        struct result result = nights_result(&nights, night, 0);
        json_add_integer(json_get(result.plan, "steps")->child, "size", 4096);
        fleet_record(fleet, &result);
        result_free(&result);
    }
    map_clear(&ever_flagged, NULL);
    expect_flagged("", "");
}

static void noise_in_the_first_weeks_is_no_drift(void **state)
{
    pass_nights(&(struct nights){128, 8, 0.02, .seed = 101}, 0, 16);
    expect_flagged("", "");
}

static void restore(void *arg, const char *name, const cJSON *record)
{
    fleet_restore(arg, name, record);
}

static void trends_go_on_from_their_stored_form(void **state)
{
    const struct nights nights = {8, 2, 0.005, DRIFT_HOST, 2, 0, 0.02, .seed = 6};
    for (int night = 0; night < 30; night += 5) {
        pass_nights(&nights, night, night + 5);
        struct fleet *restored = fleet_create();
        fleet_save(fleet, restore, restored);
        fleet_destroy(fleet);
        fleet = restored;
    }
    expect_flagged("gpu003", "bf16");
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(one_host_of_512_that_loses_2_percent_a_week_is_flagged_within_a_month),
        TEST(what_all_lose_together_is_no_hosts_drift),
        TEST(hosts_that_are_checked_alone_are_held_against_each_other),
        TEST(a_host_between_two_slowing_networks_is_not_flagged),
        TEST(a_repair_ends_the_drift_with_the_next_check),
        TEST(drift_in_a_test_that_is_no_longer_run_so_gives_way),
        TEST(noise_in_the_first_weeks_is_no_drift),
        TEST(trends_go_on_from_their_stored_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
