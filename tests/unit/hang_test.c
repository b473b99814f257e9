/* Who is named when a task stops, given what the agents saw. */
#include <stdio.h>

#include "proto/util/clock.h"
#include "tests/sim/sim.h"
#include "tests/unit/verdict.h"

enum {
    SIZE = 4
};

static struct rank_outcome ranks[SIZE];
static cJSON *states[SIZE];
static cJSON *result;
static char next_probe[32];
static size_t next_size;

static void set_warning(cJSON *state, const char *text)
{
    json_add_text(json_set(state, "warnings", json_array()), NULL, text);
}

static int clean_up(void **state)
{
    for (int rank = 0; rank < SIZE; rank++)
        cJSON_Delete(states[rank]);
    cJSON_Delete(result);
    result = NULL;
    memset(states, 0, sizeof states);
    memset(ranks, 0, sizeof ranks);
    return 0;
}

static void describe_call(cJSON *call, int number, int count)
{
    json_add_integer(call, "number", number);
    json_add_text(call, "op", "all_reduce");
    json_add_integer(call, "count", count);
    json_add_text(call, "type", "float");
}

static cJSON *set_phase(int rank, const char *activity, const char *phase)
{
    cJSON_Delete(states[rank]);
    states[rank] = json_object();
    json_add_text(states[rank], "activity", activity);
    json_add_text(states[rank], "phase", phase);
    return states[rank];
}

/* The rank has entered calls up to `entered`, each of `count` elements. Returns its group. */
static cJSON *set_calls(int rank, int completed, int entered, int count)
{
    cJSON *group =
        json_add_object(json_add_array(set_phase(rank, "working", "busy"), "groups"), NULL);
    json_add_text(group, "name", "0/0");
    json_add_integer(group, "size", SIZE);
    json_add_integer(group, "completed", completed);
    describe_call(json_add_object(group, "enqueued"), entered, count);
    cJSON *pending = json_add_array(group, "pending");
    for (int number = completed + 1; number <= entered; number++)
        describe_call(json_add_object(pending, NULL), number, count);
    return group;
}

static void all_enter(int completed, int entered)
{
    for (int rank = 0; rank < SIZE; rank++)
        set_calls(rank, completed, entered, 256);
}

static void set_fate(int rank, enum rank_fate fate, const char *reason)
{
    ranks[rank].fate = fate;
    ranks[rank].reason = reason;
}

/* Ends the first task of a run on four hosts so, and notes what the planner wants next. */
static void expect(bool timed_out, const char *findings)
{
    struct sim *sim = sim_create(SIZE, 1, 1);
    struct plan *plan = sim_plan("{\"timeout\": 60, \"steps\": [{\"probe\": \"soak\"}]}");
    struct planner *planner = planner_create(&sim->cluster, plan, false, NULL);
    planner_next_round(planner);
    for (int rank = 0; rank < SIZE; rank++)
        ranks[rank].state = rank_state_from_json(states[rank]);
    planner_task_ended(planner, 0, &(struct task_outcome){timed_out ? SECONDS(60) : 0, ranks});
    for (int rank = 0; rank < SIZE; rank++)
        rank_state_free(&ranks[rank].state);
    const struct round *round = planner_next_round(planner);
    snprintf(next_probe, sizeof next_probe, "%s", round ? round->tasks->probe->name : "");
    next_size = round ? round->tasks->ranks.count : 0;
    cJSON_Delete(result);
    result = sim_result(planner);
    planner_destroy(planner);
    plan_destroy(plan);
    sim_destroy(sim);
    assert_findings(result, findings);
}

static void survivors_errors_accuse_nobody(void **state)
{
    all_enter(411, 412);
    set_fate(0, FATE_ERROR, "remote process exited or there was a network error");
    set_fate(1, FATE_ERROR, "something unheard of");
    set_fate(2, FATE_DIED, "killed by SIGKILL");
    set_warning(states[0], "socketProgress: Connection closed by remote peer n2");
    expect(false, "dead fail host 2");
    assert_contains(finding_text(result, 0, "evidence"), "all_reduce 412");
    assert_contains(finding_text(result, 0, "evidence"), "SIGKILL");
    assert_string_equal(finding_text(result, 0, "waiting"), "0-1,3");
    assert_int_equal(next_size, 3);
}

static void each_loss_is_named_by_its_kind(void **state)
{
    all_enter(1, 2);
    set_fate(0, FATE_FROZEN, NULL);
    set_fate(1, FATE_SILENT, NULL);
    set_fate(3, FATE_LOST, NULL);
    expect(false, "dead fail host 3; silent fail host 1; frozen fail host 0");
    assert_string_equal(finding_text(result, 2, "waiting"), "2");
}

static void what_happens_to_every_host_excludes_none(void **state)
{
    for (int rank = 0; rank < SIZE; rank++)
        set_fate(rank, FATE_SILENT, NULL);
    expect(false, "silent fail job 0,1,2,3");
    assert_string_equal(json_text(result, "exclude", NULL), "");
}

static void an_error_of_all_ends_the_run_with_its_text(void **state)
{
    for (int rank = 0; rank < SIZE; rank++)
        set_fate(rank, FATE_ERROR, "cannot load libnccl.so.2");
    expect(false, "config fail job 0,1,2,3");
    assert_string_equal(finding_text(result, 0, "evidence"), "cannot load libnccl.so.2");
    assert_string_equal(next_probe, "");
}

static void a_warning_says_whose_error_it_is(void **state)
{
    all_enter(1, 2);
    set_fate(0, FATE_ERROR, "remote process exited");
    set_fate(1, FATE_ERROR, "unhandled cuda error");
    set_warning(states[1], "Cuda failure 'uncorrectable ECC error encountered'");
    expect(false, "hardware fail host 1");
    assert_contains(finding_text(result, 0, "evidence"), "uncorrectable ECC");

    set_warning(states[1], "Error while creating shared memory segment");
    expect(false, "config fail job 1");
    assert_contains(finding_text(result, 0, "advice"), "--shm-size");

    set_warning(states[1], "NET/IB: Got completion from peer n3");
    expect(false, "");
    assert_string_equal(next_probe, "pairs");
}

static void a_rank_that_never_entered_is_behind(void **state)
{
    all_enter(6, 7);
    set_calls(1, 6, 6, 256);
    set_phase(3, "starting", "opening device 0");
    expect(true, "behind fail host 1");

    all_enter(0, 1);
    set_phase(3, "starting", "opening device 0");
    expect(true, "behind fail host 3");
    assert_contains(finding_text(result, 0, "evidence"), "all_reduce 1");
    assert_contains(finding_text(result, 0, "evidence"), "opening device 0");
}

static void a_rank_that_stopped_within_a_batch_is_behind(void **state)
{
    all_enter(10, 30);
    cJSON *group = set_calls(2, 10, 14, 256);
    expect(true, "behind fail host 2");
    assert_contains(finding_text(result, 0, "evidence"), "all_reduce 15");

    json_add_flag(group, "in_call", true);
    expect(true, "");
}

static void a_rank_that_waits_in_an_earlier_call_is_not_behind(void **state)
{
    all_enter(7, 8);
    set_calls(2, 6, 7, 256);
    expect(true, "");
    assert_string_equal(next_probe, "pairs");
}

static void a_rank_stuck_before_any_call_is_behind(void **state)
{
    for (int rank = 0; rank < SIZE; rank++)
        set_phase(rank, "working", "asking the driver about the GPU");
    expect(true, "");
    set_fate(0, FATE_FINISHED, NULL);
    set_fate(1, FATE_FINISHED, NULL);
    set_phase(2, "waiting", "meeting the other ranks");
    expect(true, "behind fail host 3");
}

static void the_minority_is_the_mismatch(void **state)
{
    all_enter(4, 5);
    set_calls(0, 4, 5, 128);
    expect(true, "mismatch fail job 0");
    assert_contains(finding_text(result, 0, "evidence"), "entered all_reduce of 128 float");
    assert_contains(finding_text(result, 0, "evidence"), "entered all_reduce of 256 float");

    set_calls(3, 4, 5, 128);
    expect(true, "");
    assert_string_equal(next_probe, "pairs");
    assert_int_equal(next_size, SIZE);
}

static void a_mismatch_is_found_in_a_call_that_the_culprit_finished(void **state)
{
    all_enter(4, 5);
    cJSON *group = set_calls(1, 5, 6, 256);
    describe_call(json_add_object(json_add_array(group, "finished"), NULL), 5, 128);
    expect(true, "mismatch fail job 1");
}

static void a_mismatch_is_the_programs_and_each_odd_call_is_told(void **state)
{
    all_enter(4, 5);
    set_calls(0, 4, 5, 128);
    expect(true, "mismatch fail job 0");
    assert_string_equal(json_text(result, "exclude", NULL), "");
    assert_string_equal(json_text(result, "avoid", NULL), "");

    struct sim *sim = sim_create(5, 1, 1);
    struct rank_outcome outcomes[5] = {0};
    for (int rank = 0; rank < 5; rank++) {
        set_calls(0, 4, 5, rank < 2 ? 64 << rank : 256);
        outcomes[rank].state = rank_state_from_json(states[0]);
    }
    struct findings found = {&sim->cluster};
    struct symptom symptom = {0};
    const struct ranks *everyone = &cluster_rail_of(&sim->cluster, 0)->ranks;
    hang_explain(&(struct hang_evidence){everyone, outcomes, "soak", SECONDS(5)}, &found, &symptom);
    assert_int_equal(found.count, 1);
    assert_string_equal(found.at->evidence,
                        "as call 5, rank 0 entered all_reduce of 64 float, rank 1 entered "
                        "all_reduce of 128 float, but ranks 2-4 entered all_reduce of 256 float");
    for (int rank = 0; rank < 5; rank++)
        rank_state_free(&outcomes[rank].state);
    findings_free(&found);
    symptom_free(&symptom);
    sim_destroy(sim);
}

static void only_the_activity_says_who_waits(void **state)
{
    all_enter(0, 1);
    set_phase(3, "connecting", "anything at all");
    expect(true, "");
    set_phase(3, "waiting", "anything at all");
    expect(true, "");
    set_phase(3, "working", "waiting for nothing");
    expect(true, "behind fail host 3");
}

static void a_limit_is_the_jobs_however_it_ends_the_rank(void **state)
{
    all_enter(1, 2);
    set_fate(0, FATE_ERROR, "the peer is gone");
    for (enum rank_fate fate = FATE_ERROR; fate <= FATE_DIED; fate++) {
        set_fate(1, fate, "something unheard of");
        ranks[1].code = ERROR_LIMIT;
        expect(false, "config fail job 1");
        assert_string_equal(finding_text(result, 0, "cause"), "limit");
        assert_string_equal(json_text(result, "avoid", NULL), "");
    }
}

static void an_nvlink_error_of_several_hosts_is_located_first(void **state)
{
    static const char error[] = "uncorrectable NVLink error detected during the execution";
    all_enter(1, 2);
    set_fate(1, FATE_ERROR, error);
    expect(false, "hardware fail host 1");
    assert_string_equal(json_text(result, "exclude", NULL), "n1");

    set_fate(2, FATE_ERROR, error);
    expect(false, "");
    assert_string_equal(next_probe, "pairs");
}

static void a_harmless_warning_hides_no_later_one(void **state)
{
    all_enter(1, 2);
    set_fate(1, FATE_ERROR, "unhandled cuda error");
    cJSON *warnings = json_add_array(states[1], "warnings");
    json_add_text(warnings, NULL, "something harmless");
    json_add_text(warnings, NULL, "Cuda failure 'uncorrectable ECC error encountered'");
    expect(false, "hardware fail host 1");
    assert_string_equal(json_text(result, "exclude", NULL), "n1");
}

static void nonsense_from_an_agent_names_nobody(void **state)
{
    static const char *const texts[SIZE] = {
        "{\"groups\": 3, \"warnings\": 3}",
        "{\"groups\": [1, {\"pending\": {\"a\": 1}, \"name\": 2}]}",
        "{\"groups\": [{\"pending\": [null, {\"number\": -9e18}], \"enqueued\": 1}]}",
        "[]",
    };
    struct error err;
    for (int rank = 0; rank < SIZE; rank++)
        states[rank] = json_parse(texts[rank], strlen(texts[rank]), &err);
    expect(true, "");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(survivors_errors_accuse_nobody, clean_up),
        cmocka_unit_test_teardown(each_loss_is_named_by_its_kind, clean_up),
        cmocka_unit_test_teardown(what_happens_to_every_host_excludes_none, clean_up),
        cmocka_unit_test_teardown(an_error_of_all_ends_the_run_with_its_text, clean_up),
        cmocka_unit_test_teardown(a_warning_says_whose_error_it_is, clean_up),
        cmocka_unit_test_teardown(a_rank_that_never_entered_is_behind, clean_up),
        cmocka_unit_test_teardown(a_rank_that_stopped_within_a_batch_is_behind, clean_up),
        cmocka_unit_test_teardown(a_rank_that_waits_in_an_earlier_call_is_not_behind, clean_up),
        cmocka_unit_test_teardown(a_rank_stuck_before_any_call_is_behind, clean_up),
        cmocka_unit_test_teardown(the_minority_is_the_mismatch, clean_up),
        cmocka_unit_test_teardown(a_mismatch_is_found_in_a_call_that_the_culprit_finished,
                                  clean_up),
        cmocka_unit_test_teardown(a_mismatch_is_the_programs_and_each_odd_call_is_told, clean_up),
        cmocka_unit_test_teardown(only_the_activity_says_who_waits, clean_up),
        cmocka_unit_test_teardown(a_limit_is_the_jobs_however_it_ends_the_rank, clean_up),
        cmocka_unit_test_teardown(an_nvlink_error_of_several_hosts_is_located_first, clean_up),
        cmocka_unit_test_teardown(a_harmless_warning_hides_no_later_one, clean_up),
        cmocka_unit_test_teardown(nonsense_from_an_agent_names_nobody, clean_up),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
