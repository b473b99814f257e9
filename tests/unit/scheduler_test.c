/* Who gets into a run, in which order runs go, and what a request is answered. */
#include "tests/unit/scheduler_fixture.h"

static const char *evidence_of(const char *run)
{
    return json_text(cJSON_GetArrayItem(json_get(status_of(run), "findings"), 0), "evidence", NULL);
}

static void ranks_follow_host_names_in_natural_order(void **state)
{
    struct peer *ten = join("gpu10"), *two = join_with("gpu2", "'ranks':3,");
    const char *run = submit("");
    assert_int_equal(rank_of(two), 0);
    assert_int_equal(rank_of(ten), 3);
    assert_int_equal(json_int(heard(ten, "task"), "host_index", -1), 1);
    assert_int_equal(json_int(heard(ten, "task"), "size", -1), 4);
    assert_string_equal(field_of(run, "state"), "running");
}

static void ranks_follow_a_launcher_and_a_host_waits_for_all_its_workers(void **state)
{
    struct peer *a = join_with("a", "'launcher':{'rank':2,'size':3},");
    struct peer *b1 = join_with("b1", "'host':'b','launcher':{'rank':1,'size':3,'local_rank':1},");
    const char *run = submit("'expect':['a','b'],");
    assert_contains(field_of(run, "reason"), "2 of the launcher's 3");
    struct peer *b0 = join_with("b0", "'host':'b','launcher':{'rank':0,'size':3},");
    settle();
    assert_int_equal(rank_of(b0), 0);
    assert_int_equal(rank_of(b1), 1);
    assert_int_equal(rank_of(a), 2);
    assert_int_equal(json_int(heard(b1, "task"), "host_count", -1), 2);
    assert_int_equal(json_int(json_get(heard(b1, "task"), "ranks")->child, "rail", -1), 1);
    assert_string_equal(findings_of(run), "");
}

static void conflicting_rank_numbers_fail_the_job_and_exclude_nobody(void **state)
{
    struct peer *a = join_with("a", "'launcher':{'name':'torchrun','rank':1,'size':3},");
    join_with("b", "'launcher':{'name':'torchrun','rank':0,'size':3},");
    join_with("c", "'launcher':{'name':'torchrun','rank':1,'size':3},");
    const char *run = submit("");
    assert_string_equal(findings_of(run), "config fail job: a c");
    assert_contains(evidence_of(run), "torchrun gave rank 1 to more than one worker");
    assert_string_equal(field_of(run, "exclude"), "");
    assert_int_equal(rank_of(a), 0);
}

static void workers_that_were_each_launched_alone_do_not_conflict(void **state)
{
    join_with("a", "'launcher':{'rank':0,'size':1},");
    join_with("b", "'launcher':{'rank':0,'size':1},");
    assert_string_equal(findings_of(submit("")), "");
}

static void an_absent_host_is_named_and_the_run_goes_on_without_it(void **state)
{
    struct peer *one = join("n1"), *three = join("n3"), *unasked = join("n4");
    const char *run = submit("'expect':['n1','n2','n3'],");
    pass_time(SECONDS(19));
    assert_string_equal(field_of(run, "state"), "waiting");
    assert_string_equal(field_of(run, "reason"), "waiting for n2");
    pass_time(SECONDS(2));
    succeed(one);
    succeed(three);
    settle();
    assert_string_equal(findings_of(run), "absent fail host: n2");
    assert_string_equal(json_text(json_get(status_of(run), "findings")->child, "waiting", ""), "");
    assert_string_equal(field_of(run, "verdict"), "fail");
    assert_string_equal(field_of(run, "exclude"), "");
    assert_string_equal(field_of(run, "avoid"), "n2");
    assert_string_equal(field_of(run, "untested"), "n2");
    assert_string_equal(field_of(run, "tested"), "n[1,3]");
    assert_null(heard(unasked, "task"));
}

static void a_rank_that_ends_without_its_rows_spoils_the_pass(void **state)
{
    struct peer *a = join("a"), *b = join("b");
    const char *run = submit("");
    succeed(a);
    end_task(b, "ok");
    settle();
    assert_string_equal(field_of(run, "verdict"), "inconclusive");
    assert_contains(field_of(run, "reason"), "without sending a measurement");
    assert_string_equal(field_of(run, "tested"), "");
}

static void when_nobody_comes_nobody_is_excluded(void **state)
{
    const char *named = submit("'expect':['a','b'],"), *counted = submit("'expect':2,");
    const char *open = submit("");
    pass_time(SECONDS(21));
    assert_string_equal(findings_of(named), "absent fail job: a b");
    assert_string_equal(field_of(named, "exclude"), "");
    assert_contains(evidence_of(counted), "only 0 of 2 ranks");
    assert_string_equal(field_of(open, "verdict"), "inconclusive");
    assert_contains(field_of(open, "reason"), "no worker joined");
}

static void a_run_on_an_empty_pool_does_not_start_with_the_first_worker_alone(void **state)
{
    submit("");
    struct peer *first = join("a");
    pass_time(SECONDS(1));
    join("b");
    pass_time(SECONDS(3));
    assert_int_equal(json_int(heard(first, "task"), "size", -1), 2);
}

static void a_lost_worker_is_warned_of_until_it_is_replaced(void **state)
{
    struct peer *a = join("a");
    hang_up(join("b"));
    const char *run = submit("");
    succeed(a);
    settle();
    assert_string_equal(findings_of(run), "unjudged note job:; absent warn host: b");
    assert_string_equal(field_of(run, "verdict"), "warn");
    assert_string_equal(field_of(run, "exclude"), "");
    join_with("b again", "'host':'b',");
    assert_string_equal(findings_of(submit("")), "");
}

static void a_host_that_lost_one_of_its_workers_is_not_called_tested(void **state)
{
    struct peer *a = join("a"), *b = join("b");
    hang_up(join_with("b2", "'host':'b',"));
    const char *run = submit("'expect':['a','b'],");
    succeed(a);
    succeed(b);
    settle();
    assert_string_equal(findings_of(run), "absent warn host: b");
    assert_string_equal(field_of(run, "tested"), "a");
    assert_string_equal(field_of(run, "untested"), "b");
}

static void unusable_workers_and_other_backends_fail_the_run_and_are_released(void **state)
{
    struct peer *stray = join("a"), *good = join_with("b", "'backend':'cuda',");
    struct peer *bad = join_with("c", "'backend':'cuda','ranks':0,'error':'no driver',");
    const char *run = submit("'expect':3,");
    assert_string_equal(findings_of(run), "config fail host: c; config fail job: a");
    assert_contains(evidence_of(run), "no driver");
    assert_string_equal(field_of(run, "backend"), "cuda");
    succeed(good);
    settle();
    assert_string_equal(field_of(run, "untested"), "a,c");
    assert_null(heard(stray, "task"));
    assert_int_equal(json_int(heard(bad, "release"), "exit_status", -1), EXIT_FAIL);
}

static void a_lost_worker_is_reported_beside_an_absent_host_or_a_shortfall(void **state)
{
    join("a");
    hang_up(join_with("a2", "'host':'a',"));
    const char *named = submit("'expect':['a','b'],'wait':0,");
    assert_string_equal(findings_of(named), "absent fail host: b; absent warn host: a");

    join_with("c", "'pool':'p',");
    hang_up(join_with("d", "'pool':'p',"));
    const char *counted = submit("'pool':'p','expect':3,'wait':0,");
    assert_string_equal(findings_of(counted), "absent fail job:; absent warn host: d");
}

#define STARTING "'starting':true,'ranks':0,"
#define UNREADY "'ranks':0,'error':'no usable GPU: system not yet initialized',"

static void without_a_wait_a_run_waits_while_workers_arrive_or_count(void **state)
{
    const char *run = submit("'expect':['a','b','c'],'wait':null,");
    pass_time(SECONDS(50));
    join("a");
    pass_time(SECONDS(50));
    struct peer *slow = join_with("b", STARTING);
    pass_time(SECONDS(100));
    assert_string_equal(field_of(run, "state"), "waiting");
    say(slow, "{'type':'devices','ranks':2}");
    settle();
    assert_string_equal(findings_of(run), "absent fail host: c");
    assert_int_equal(json_int(status_of(run), "world_size", 0), 3);
}

static void the_wait_for_a_worker_that_never_counts_has_a_limit(void **state)
{
    struct peer *a = join("a");
    join_with("b", STARTING);
    const char *run = submit("'wait':null,'waited':1790,");
    assert_string_equal(field_of(run, "state"), "waiting");
    pass_time(SECONDS(11));
    assert_string_equal(findings_of(run), "absent warn job: b");
    succeed(a);
    settle();
    assert_string_equal(field_of(run, "untested"), "b");
}

static void an_unusable_worker_counts_again_once_for_each_run(void **state)
{
    struct peer *a = join_with("a", UNREADY "'recounts':true,");
    settle();
    const char *first = submit("");
    assert_non_null(heard(a, "count"));
    say(a, "{" UNREADY "'type':'devices'}");
    settle();
    assert_string_equal(field_of(first, "verdict"), "fail");
    const char *second = submit("");
    say(a, "{'type':'devices','ranks':1}");
    settle();
    assert_string_equal(run_of(a), second);
}

static void submit_pairs(void)
{
    say(sim.client, "{'type':'submit','plan':{'timeout':10,'steps':[{'probe':'pairs'}]}}");
    settle();
}

static void send_inventory(struct peer *host)
{
    say(host, "{'type':'inventory','seq':%d,'run':'%s','data':{}}", (int)++host->seq,
        json_text(heard(host, "begin"), "run", ""));
    settle();
}

static void a_run_that_opens_with_pairs_waits_for_the_wiring(void **state)
{
    struct peer *a = join_with("a", "'begins':true,"), *b = join_with("b", "'begins':true,");
    struct peer *old = join("c");
    submit_pairs();
    assert_null(heard(old, "begin"));
    send_inventory(a);
    assert_true(!run_of(a) && !run_of(b));
    send_inventory(b);
    assert_non_null(run_of(b));
}

static void the_wait_for_the_wiring_ends(void **state)
{
    struct peer *a = join_with("a", "'begins':true,");
    join_with("b", "'begins':true,");
    submit_pairs();
    pass_time(SECONDS(9));
    assert_null(run_of(a));
    pass_time(SECONDS(2));
    assert_non_null(run_of(a));
}

static void the_wait_for_the_wiring_outlasts_a_restart(void **state)
{
    join_with("a", "'begins':true,");
    join("b");
    submit_pairs();
    restart_scheduler();
    struct peer *a = join_with("a", "'begins':true,");
    join("b");
    settle();
    assert_null(run_of(a));
    send_inventory(a);
    assert_non_null(run_of(a));
}

static void other_runs_do_not_wait_for_the_wiring(void **state)
{
    struct peer *a = join_with("a", "'begins':true,");
    submit("");
    assert_true(run_of(a) && !heard(a, "begin"));
}

static const char *cause_of(const char *run, int index)
{
    return json_text(cJSON_GetArrayItem(json_get(status_of(run), "findings"), index), "cause", "");
}

static void a_fault_of_one_host_is_avoided_and_one_of_all_is_not(void **state)
{
    join_with("a", UNREADY);
    join_with("b", UNREADY);
    const char *all = submit("");
    assert_string_equal(findings_of(all), "config fail job: a b");
    assert_string_equal(field_of(all, "avoid"), "");

    join_with("c", "'ranks':8,");
    const char *some = submit("'expect':24,");
    assert_string_equal(findings_of(some), "config fail host: a b");
    assert_string_equal(cause_of(some, 0), "fabric_manager");
    assert_string_equal(field_of(some, "avoid"), "a,b");
    assert_string_equal(field_of(some, "exclude"), "");
}

static void a_limit_or_a_missing_backend_gets_its_own_advice(void **state)
{
    join("a");
    join_with("b", "'error':'x','code':'limit',");
    join_with("c", "'error':'y','lacks_backend':true,");
    const char *run = submit("");
    assert_string_equal(findings_of(run), "config fail job: b; config fail host: c");
    assert_string_equal(cause_of(run, 0), "limit");
    assert_string_equal(cause_of(run, 1), "not_built");
}

static void a_host_that_was_not_started_spoils_the_pass_across_a_restart(void **state)
{
    join("a");
    const char *run = submit("'expect':['a'],'launch_errors':{'b':{'reason':'no','status':127}},");
    restart_scheduler();
    struct peer *a = join("a");
    settle();
    succeed(a);
    settle();
    assert_string_equal(findings_of(run), "unjudged note job:; absent warn job: b");
    assert_string_equal(field_of(run, "verdict"), "inconclusive");
    assert_string_equal(field_of(run, "reason"), "b could not be started: no");
}

static void runs_on_disjoint_workers_go_at_once_and_others_in_turn(void **state)
{
    struct peer *a = join("a"), *b = join("b"), *c = join("c");
    struct peer *other = join_with("other", "'host':'a','pool':'other',");
    const char *first = submit("'expect':['a'],"), *second = submit("'expect':['a','b'],");
    const char *third = submit("'expect':['b'],"), *fourth = submit("'expect':['c'],");
    const char *apart = submit("'pool':'other',");
    assert_string_equal(run_of(c), fourth);
    assert_string_equal(run_of(other), apart);
    assert_contains(field_of(second, "reason"), first);
    assert_contains(field_of(third, "reason"), second);
    pass_time(SECONDS(30));
    assert_null(heard(b, "task"));

    succeed(a);
    settle();
    assert_string_equal(run_of(a), second);
    assert_string_equal(run_of(b), second);
    succeed(a);
    succeed(b);
    settle();
    assert_string_equal(run_of(b), third);
    assert_string_equal(field_of(second, "verdict"), "pass");
}

static void a_worker_with_once_serves_one_run_and_is_not_missed(void **state)
{
    struct peer *once = join_with("a", "'once':true,"), *lasting = join("b");
    const char *first = submit(""), *second = submit("");
    succeed(once);
    succeed(lasting);
    settle();
    hang_up(once);
    assert_string_equal(run_of(once), first);
    assert_string_equal(run_of(lasting), second);
    assert_string_equal(findings_of(second), "");
    assert_int_equal(cJSON_GetArraySize(json_get(status_of(second), "workers")), 1);
}

static void cancelling_stops_the_ranks_and_is_inconclusive(void **state)
{
    struct peer *a = join("a");
    const char *run = submit(""), *queued = submit("");
    say(sim.client, "{'type':'cancel','run':'%s'}", queued);
    settle();
    assert_null(heard(a, "stop"));
    say(sim.client, "{'type':'cancel','run':'%s'}", run);
    settle();
    assert_non_null(heard(a, "stop"));
    assert_int_equal(json_int(heard(a, "release"), "exit_status", -1), EXIT_INCONCLUSIVE);
    assert_string_equal(field_of(run, "reason"), "cancelled");
    assert_string_equal(field_of(queued, "verdict"), "inconclusive");
}

static void a_repeated_token_is_the_same_run(void **state)
{
    const char *first = submit("'token':'t',");
    assert_string_equal(submit("'token':'t',"), first);
    assert_string_not_equal(submit("'token':'u',"), first);
}

static void a_held_status_waits_for_the_end_or_its_time_or_the_next_request(void **state)
{
    struct peer *a = join("a"), *patient = connect_peer(), *setup = connect_peer();
    struct peer *restless = connect_peer();
    submit("");
    say(patient, "{'type':'status','hold':60}");
    say(setup, "{'type':'status','hold':1}");
    say(restless, "{'type':'status','hold':60}");
    say(restless, "{'type':'stats'}");
    assert_non_null(json_get(restless->inbox->child, "result"));
    assert_contains(json_text(restless->inbox->child->next, "error", NULL), "status");
    pass_time(SECONDS(2));
    assert_non_null(heard(setup, "reply"));
    assert_null(heard(patient, "reply"));
    succeed(a);
    settle();
    assert_string_equal(json_text(json_get(heard(patient, "reply"), "result"), "state", ""),
                        "done");
}

static void a_baseline_that_cannot_be_compared_is_inconclusive(void **state)
{
    struct peer *a = join("a");
    const char *run = submit("'baseline':{'backend':'cuda','world_size':8,'steps':[]},");
    succeed(a);
    settle();
    assert_string_equal(field_of(run, "verdict"), "inconclusive");
    assert_contains(field_of(run, "reason"), "8 cuda ranks");
}

static void bad_requests_are_explained_and_start_nothing(void **state)
{
    static const char *const cases[][2] = {
        {"'type':'submit','plan':7", "\"plan\""},
        {"'type':'submit','plan':{'steps':[{'probe':'maping'}]}", "mapping"},
        {"'type':'submit','expect':0", "\"expect\""},
        {"'type':'submit','expect':[]", "\"expect\""},
        {"'type':'submit','expect':['a b']", "\"expect\""},
        {"'type':'submit','wait':1e99", "\"wait\""},
        {"'type':'submit','launch_errors':[]", "\"launch_errors\""},
        {"'type':'submit','launch_errors':{'a b':{'reason':'x'}}", "\"launch_errors\""},
        {"'type':'submit','launch_errors':{'a':7}", "\"reason\""},
        {"'type':'submit','launch_errors':{'a':{'reason':'x','status':256}}", "\"status\""},
        {"'type':'submit','pool':''", "pool"},
        {"'type':'submit','baseline':{}", "\"baseline\""},
        {"'type':'status','run':'x','hold':5", "no run \"x\""},
        {"'type':'cancel'", "has had no run"},
        {"'type':'runs','limit':0", "\"limit\""},
        {"'type':'prune'", "\"keep\""},
        {"'type':'prune','keep':-1", "\"keep\""},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct peer *client = connect_peer();
        say(client, "{%s}", cases[i][0]);
        assert_contains(json_text(heard(client, "error"), "error", NULL), cases[i][1]);
        assert_false(client->closed);
    }
    assert_int_equal(sim.run_count, 0);
}

static void a_worker_that_breaks_the_protocol_is_refused_alone(void **state)
{
    static const char *const joins[] = {"'ranks':0,", "'ranks':1025,",   "'host':'a;b',",
                                        "'pool':'',", "'worker':'\\n',", "'worker':'good',"};
    struct peer *good = join("good");
    for (size_t i = 0; i < COUNT_OF(joins); i++) {
        struct peer *bad = join_with("bad", joins[i]);
        assert_non_null(heard(bad, "refused"));
        assert_true(bad->closed);
    }
    struct peer *sloppy = join("sloppy");
    say(sloppy, "{'type':'row','seq':1,'run':'r'}");
    assert_contains(json_text(heard(sloppy, "refused"), "error", NULL), "\"data\"");
    say(good, "{'type':'from a later version'}");
    assert_false(good->closed);
    assert_int_equal(sim.rows, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(ranks_follow_host_names_in_natural_order),
        SIM_TEST(ranks_follow_a_launcher_and_a_host_waits_for_all_its_workers),
        SIM_TEST(conflicting_rank_numbers_fail_the_job_and_exclude_nobody),
        SIM_TEST(workers_that_were_each_launched_alone_do_not_conflict),
        SIM_TEST(an_absent_host_is_named_and_the_run_goes_on_without_it),
        SIM_TEST(a_rank_that_ends_without_its_rows_spoils_the_pass),
        SIM_TEST(when_nobody_comes_nobody_is_excluded),
        SIM_TEST(a_run_on_an_empty_pool_does_not_start_with_the_first_worker_alone),
        SIM_TEST(a_lost_worker_is_warned_of_until_it_is_replaced),
        SIM_TEST(a_host_that_lost_one_of_its_workers_is_not_called_tested),
        SIM_TEST(unusable_workers_and_other_backends_fail_the_run_and_are_released),
        SIM_TEST(a_lost_worker_is_reported_beside_an_absent_host_or_a_shortfall),
        SIM_TEST(without_a_wait_a_run_waits_while_workers_arrive_or_count),
        SIM_TEST(the_wait_for_a_worker_that_never_counts_has_a_limit),
        SIM_TEST(an_unusable_worker_counts_again_once_for_each_run),
        SIM_TEST(a_run_that_opens_with_pairs_waits_for_the_wiring),
        SIM_TEST(the_wait_for_the_wiring_ends),
        SIM_TEST(the_wait_for_the_wiring_outlasts_a_restart),
        SIM_TEST(other_runs_do_not_wait_for_the_wiring),
        SIM_TEST(a_fault_of_one_host_is_avoided_and_one_of_all_is_not),
        SIM_TEST(a_limit_or_a_missing_backend_gets_its_own_advice),
        SIM_TEST(a_host_that_was_not_started_spoils_the_pass_across_a_restart),
        SIM_TEST(runs_on_disjoint_workers_go_at_once_and_others_in_turn),
        SIM_TEST(a_worker_with_once_serves_one_run_and_is_not_missed),
        SIM_TEST(cancelling_stops_the_ranks_and_is_inconclusive),
        SIM_TEST(a_repeated_token_is_the_same_run),
        SIM_TEST(a_held_status_waits_for_the_end_or_its_time_or_the_next_request),
        SIM_TEST(a_baseline_that_cannot_be_compared_is_inconclusive),
        SIM_TEST(bad_requests_are_explained_and_start_nothing),
        SIM_TEST(a_worker_that_breaks_the_protocol_is_refused_alone),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
