/* When a task ends and with what evidence, and what the storage must have before anyone is told. */
#include "tests/unit/scheduler_fixture.h"

static struct peer *a, *b, *c;

static const char *start_three(void)
{
    a = join("a");
    b = join("b");
    c = join("c");
    const char *run = submit("");
    pass_time(SECONDS(2));
    return run;
}

static void a_death_is_reported_within_a_second_even_if_a_victim_is_slow(void **state)
{
    const char *run = start_three();
    int task = task_of(a);
    c->mute = true;
    end_task(a, "error");
    end_task(b, "died");
    pass_time(MILLISECONDS(500));
    assert_string_equal(findings_of(run), "dead fail host: b");
    assert_int_equal(json_int(heard(c, "stop"), "task", -1), task);
}

static void a_lost_agent_is_dead_and_the_rest_go_on(void **state)
{
    const char *run = start_three();
    hang_up(b);
    pass_time(MILLISECONDS(500));
    assert_string_equal(findings_of(run), "dead fail host: b");
    assert_int_equal(json_int(heard(a, "task"), "size", -1), 2);
    assert_int_equal(json_int(heard(a, "task"), "attempt", -1), 2);
    assert_int_equal(sim.superseded, 1);
    succeed(a);
    succeed(c);
    settle();
    assert_string_equal(field_of(run, "state"), "done");
    assert_string_equal(field_of(run, "avoid"), "b");
    assert_string_equal(field_of(run, "exclude"), "");
}

static void a_silent_host_is_blamed_rather_than_the_victims_who_complained_first(void **state)
{
    const char *run = start_three();
    b->mute = true;
    end_task(a, "error");
    end_task(c, "error");
    pass_time(SECONDS(5));
    assert_string_equal(findings_of(run), "silent fail host: b");
}

static void so_is_a_frozen_rank(void **state)
{
    const char *run = start_three();
    b->stuck = true;
    end_task(a, "error");
    end_task(c, "error");
    pass_time(SECONDS(3));
    assert_string_equal(findings_of(run), "");
    b->frozen = true;
    beat(b);
    pass_time(MILLISECONDS(500));
    assert_string_equal(findings_of(run), "frozen fail host: b");
}

static void a_suspicion_that_the_poll_takes_back_accuses_nobody(void **state)
{
    const char *run = start_three();
    b->frozen = true;
    beat(b);
    b->frozen = false;
    pass_time(SECONDS(2));

    beat(c);
    c->mute = true;
    pass_time(MILLISECONDS(4100));
    c->mute = false;
    pass_time(SECONDS(5));
    assert_null(heard(a, "stop"));
    assert_string_equal(findings_of(run), "");
}

static void an_error_alone_ends_the_task_even_while_the_others_move(void **state)
{
    start_three();
    end_task(a, "error");
    pass_time(SECONDS(5));
    assert_non_null(heard(b, "stop"));
}

static void the_timeout_counts_from_the_last_progress_of_any_rank(void **state)
{
    start_three();
    a->stuck = b->stuck = true;
    pass_time(SECONDS(60));
    beat(c);
    c->stuck = true;
    pass_time(MILLISECONDS(9900));
    assert_null(heard(a, "stop"));
    pass_time(MILLISECONDS(200));
    assert_non_null(heard(a, "stop"));
}

static void a_stall_of_the_daemon_makes_nobody_late(void **state)
{
    const char *run = start_three();
    sim.now += SECONDS(9);
    for (int i = 0; i < 4; i++)
        scheduler_tick(sim.scheduler, sim.now += MILLISECONDS(25));
    assert_string_equal(json_text(json_get(status_of(run), "workers")->child, "state", ""),
                        "running");
    pass_time(SECONDS(2));
    assert_null(heard(a, "stop"));
}

static void workers_that_hang_up_on_a_long_stall_are_not_dead(void **state)
{
    const char *run = start_three();
    sim.now += SECONDS(600);
    hang_up(a);
    settle();
    hang_up(b);
    pass_time(SECONDS(5));
    a = join("a");
    b = join("b");
    settle();
    assert_int_equal(json_int(heard(c, "task"), "attempt", -1), 2);
    succeed(a);
    succeed(b);
    succeed(c);
    settle();
    assert_string_equal(field_of(run, "verdict"), "pass");
}

static void when_all_fall_silent_together_nobody_is_accused(void **state)
{
    const char *run = start_three();
    a->mute = true;
    pass_time(MILLISECONDS(900));
    b->mute = c->mute = true;
    pass_time(SECONDS(5));
    assert_string_equal(field_of(run, "verdict"), "inconclusive");
    assert_string_equal(findings_of(run), "");
}

static void but_all_except_one_are(void **state)
{
    const char *run = start_three();
    a->mute = b->mute = true;
    pass_time(SECONDS(6));
    assert_string_equal(field_of(run, "avoid"), "a,b");
    assert_string_equal(field_of(run, "exclude"), "");
}

static void a_task_on_a_worker_that_is_gone_ends_without_being_ordered(void **state)
{
    a = join("a");
    b = join("b");
    const char *run = submit("'plan':{'steps':[{'probe':'collective'},{'probe':'soak'}]},");
    succeed(b);
    hang_up(b);
    succeed(a);
    settle();
    assert_string_equal(findings_of(run), "dead fail host: b");
    assert_null(heard(a, "stop"));
}

static void a_worker_cannot_speak_for_another(void **state)
{
    const char *run = start_three();
    say(a, "{'type':'end','seq':1,'run':'%s','task':%d,'rank':%d,'status':'died'}", run, task_of(b),
        rank_of(b));
    pass_time(SECONDS(2));
    assert_string_equal(findings_of(run), "");
}

static void nothing_is_promised_before_it_is_committed(void **state)
{
    a = join("a");
    sim.disk_stalled = true;
    say(sim.client, "{'type':'submit','plan':{'steps':[{'probe':'collective'}]}}");
    settle();
    assert_null(heard(sim.client, "reply"));
    assert_null(heard(a, "task"));
    commit_storage();
    assert_string_equal(json_text(heard(sim.client, "reply"), "run", ""), run_of(a));

    succeed(a);
    settle();
    assert_null(heard(a, "ack"));
    assert_null(heard(a, "release"));
    assert_string_equal(field_of(run_of(a), "state"), "running");
    commit_storage();
    assert_int_equal(json_int(heard(a, "ack"), "seq", -1), 2);
    assert_string_equal(field_of(run_of(a), "verdict"), "pass");
}

static void a_repeat_is_dropped_and_a_stale_connection_closed(void **state)
{
    start_three();
    send_row(a);
    settle();
    sim.disk_stalled = true;
    send_row(a);
    struct peer *again = join("a");
    assert_true(a->closed);
    assert_int_equal(json_int(heard(again, "ack"), "seq", -1), 1);
    for (int seq = 2; seq <= 3; seq++)
        say(again, "{'type':'row','seq':%d,'run':'%s','task':1,'rank':0,'table':'t','data':{}}",
            seq, run_of(a));
    assert_int_equal(sim.rows, 3);
}

static void a_worker_that_is_held_back_is_neither_silent_nor_stalled(void **state)
{
    a = join("a");
    const char *run = submit("");
    sim.disk_stalled = sim.disk_congested = true;
    send_row(a);
    assert_true(a->paused);
    pass_time(SECONDS(25));
    sim.disk_stalled = sim.disk_congested = false;
    pass_time(SECONDS(2));
    assert_false(a->paused);
    assert_null(heard(a, "stop"));
    assert_string_equal(findings_of(run), "");
}

static void a_disk_that_stays_full_ends_the_run_and_blames_no_host(void **state)
{
    const char *run = start_three();
    sim.disk_stalled = true;
    scheduler_storage_failed(sim.scheduler, "the disk is full", sim.now);
    say(sim.client, "{'type':'submit','plan':{'steps':[{'probe':'collective'}]}}");
    assert_contains(json_text(heard(sim.client, "error"), "error", NULL), "the disk is full");
    pass_time(SECONDS(29));
    assert_string_equal(field_of(run, "state"), "running");
    assert_string_equal(field_of(run, "reason"), "the disk is full");
    pass_time(SECONDS(2));
    assert_string_equal(field_of(run, "verdict"), "inconclusive");
    assert_string_equal(findings_of(run), "");
    assert_non_null(heard(a, "release"));
}

static void so_does_a_disk_that_hangs(void **state)
{
    a = join("a");
    const char *run = submit("");
    sim.disk_stalled = sim.disk_congested = true;
    send_row(a);
    pass_time(SECONDS(91));
    assert_string_equal(field_of(run, "verdict"), "inconclusive");
    assert_contains(field_of(run, "reason"), "hangs");
}

static void after_a_restart_only_the_interrupted_step_is_run_again(void **state)
{
    a = join("a");
    b = join("b");
    const char *run =
        submit("'plan':{'steps':[{'probe':'collective'},{'name':'two','probe':'collective'}]},");
    succeed(a);
    succeed(b);
    settle();
    for (int attempt = 2; attempt <= 3; attempt++) {
        int last_task = task_of(a);
        restart_scheduler();
        b = join("b");
        pass_time(SECONDS(10));
        assert_string_equal(field_of(run, "state"), "waiting");
        a = join("a");
        settle();
        assert_string_equal(json_text(heard(a, "welcome"), "run", ""), run);
        assert_string_equal(json_text(heard(a, "task"), "step", ""), "two");
        assert_int_equal(json_int(heard(a, "task"), "attempt", -1), attempt);
        assert_int_equal(task_of(a), last_task + 1);
        assert_int_equal(sim.superseded, attempt - 1);
    }
    succeed(a);
    succeed(b);
    settle();
    assert_string_equal(field_of(run, "verdict"), "pass");
}

static void a_restart_keeps_the_findings_and_the_queue(void **state)
{
    const char *run = start_three(), *queued = submit("'expect':['a'],");
    end_task(c, "died");
    settle();
    restart_scheduler();
    a = join("a");
    b = join("b");
    join("c");
    settle();
    succeed(a);
    succeed(b);
    settle();
    assert_string_equal(findings_of(run), "dead fail host: c");
    assert_string_equal(json_text(json_get(status_of(run), "steps")->child, "verdict", ""), "fail");
    assert_string_equal(run_of(a), queued);
}

static void if_no_worker_comes_back_nobody_is_accused(void **state)
{
    const char *run = start_three();
    restart_scheduler();
    pass_time(SECONDS(31));
    assert_string_equal(field_of(run, "verdict"), "inconclusive");
    assert_string_equal(findings_of(run), "");
}

static void a_worker_that_missed_the_end_gets_its_exit_status(void **state)
{
    a = join("a");
    const char *run = submit("'strict':true,'expect':2,'wait':0,");
    succeed(a);
    settle();
    restart_scheduler();
    char *fields = xasprintf("'once':true,'run':'%s',", run);
    a = join_with("a", fields);
    free(fields);
    assert_int_equal(json_int(heard(a, "release"), "exit_status", -1), EXIT_FAIL);
}

static void one_of_2048_hosts_is_singled_out(void **state)
{
    for (int i = 1; i <= 2048; i++) {
        char name[16];
        snprintf(name, sizeof name, "n%d", i);
        join(name);
    }
    const char *run = submit("");
    sim.peers[1500].mute = true;
    pass_time(SECONDS(5));
    assert_string_equal(findings_of(run), "silent fail host: n1500");
    assert_string_equal(field_of(run, "avoid"), "n1500");
    assert_string_equal(field_of(run, "exclude"), "");
}

/* Deadlines that the daemon derives, where the plan sets no timeout. */

#define ONE_STEP "'plan':{'steps':[{'probe':'collective'}]},"
#define TWO_STEPS "'plan':{'steps':[{'probe':'collective'},{'name':'two','probe':'collective'}]},"

#define ALIVE "'pid':42,'beating':true,"
#define CONNECTING ALIVE "'activity':'connecting',"
#define WORKING ALIVE "'activity':'working','connected':true,"
#define ALL_REDUCE(number, floats) \
    "{'number':" #number ",'op':'all_reduce','type':'float','count':" #floats "}"
/* Calls 1 to `last` are pending. */
#define IN_CALLS(last, floats)                                       \
    WORKING "'groups':[{'name':'g','size':3,'enqueued':" ALL_REDUCE( \
        last, floats) ",'pending':[" ALL_REDUCE(1, floats) "]}],"
/* What a call of a million floats has taken. */
#define TIMED(seconds) "'call_time':" #seconds ",'call_bytes':4000000,"

/* Every host reports this from now on, and gets no further. */
static void all_stay(const char *doing)
{
    for (struct peer *peer = sim.peers; peer < sim.peers + sim.peer_count; peer++) {
        if (!peer->is_host)
            continue;
        peer->doing = doing;
        peer->stuck = true;
        peer->progress++;
        beat(peer);
    }
}

static const char *start_three_with(const char *plan, const char *doing)
{
    a = join("a");
    b = join("b");
    c = join("c");
    const char *run = submit(plan);
    all_stay(doing);
    return run;
}

static void all_three_succeed(void)
{
    succeed(a);
    succeed(b);
    succeed(c);
    settle();
}

/* Whole seconds until the host's task is stopped, or -1 if it outlasts `most`. */
static int seconds_until_stop(const struct peer *host, int most)
{
    int task = task_of(host);
    for (int64_t start = sim.now; sim.now - start < SECONDS(most);) {
        settle();
        if (json_int(heard(host, "stop"), "task", -1) == task)
            return (int)((sim.now - start) / SECONDS(1));
    }
    return -1;
}

static void start_afresh(void)
{
    assert_int_equal(sim_tear_down(NULL), 0);
    sim_set_up(NULL);
}

static void a_first_communicator_may_take_90_seconds(void **state)
{
    const char *run = start_three_with(ONE_STEP, CONNECTING);
    assert_int_equal(seconds_until_stop(a, 90), -1);
    all_three_succeed();
    assert_string_equal(field_of(run, "verdict"), "pass");
    assert_string_equal(findings_of(run), "");
}

static void its_limit_grows_with_its_size(void **state)
{
    static const int cases[][2] = {{2, 135}, {8, 165}, {32, 195}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start_afresh();
        for (int host = 0; host < cases[i][0]; host++) {
            char name[16];
            snprintf(name, sizeof name, "n%d", host);
            a = join(name);
        }
        submit(ONE_STEP);
        all_stay(CONNECTING);
        assert_int_equal(seconds_until_stop(a, 600), cases[i][1]);
    }
}

static void a_later_communicator_gets_four_times_what_the_first_took(void **state)
{
    start_three_with(TWO_STEPS, WORKING "'setup_time':7,");
    all_three_succeed();
    all_stay(CONNECTING "'connected':true,");
    assert_int_equal(seconds_until_stop(a, 600), 28);
}

static void so_does_the_first_one_of_a_retest(void **state)
{
    start_three_with(ONE_STEP, IN_CALLS(1, 8) "'setup_time':7,");
    assert_int_equal(seconds_until_stop(a, 600), 5);
    struct peer *retested = a->in_task ? a : b;
    assert_string_equal(probe_of(retested), "pairs");
    all_stay(CONNECTING);
    assert_int_equal(seconds_until_stop(retested, 600), 28);
}

static void the_users_timeout_bounds_creation_too(void **state)
{
    start_three_with("", CONNECTING);
    assert_int_equal(seconds_until_stop(a, 600), 10);
}

static void a_call_lives_while_data_arrives_and_not_on_keep_alives(void **state)
{
    start_three_with(ONE_STEP, IN_CALLS(1, 8));
    c->traffic_per_beat = 100000;
    assert_int_equal(seconds_until_stop(a, 300), -1);
    beat(c);
    a->traffic_per_beat = b->traffic_per_beat = c->traffic_per_beat = 1000;
    assert_int_equal(seconds_until_stop(a, 300), 5);
}

static void a_calls_limit_follows_earlier_calls_its_size_and_the_queue(void **state)
{
    static const struct {
        const char *doing;
        int seconds;
    } cases[] = {
        {IN_CALLS(1, 1000000) TIMED(0.001), 5}, {IN_CALLS(1, 1000000) TIMED(3), 12},
        {IN_CALLS(1, 1000000) TIMED(6), 24},    {IN_CALLS(1, 8000000) TIMED(3), 96},
        {IN_CALLS(7, 1000000) TIMED(3), 84},    {IN_CALLS(1, 8) TIMED(3), 12},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start_afresh();
        start_three_with(ONE_STEP, cases[i].doing);
        assert_int_equal(seconds_until_stop(a, 600), cases[i].seconds);
    }
}

static void a_rank_that_is_only_connecting_is_not_behind(void **state)
{
    const char *run = start_three_with(ONE_STEP, IN_CALLS(1, 8));
    c->doing = CONNECTING;
    assert_int_equal(seconds_until_stop(a, 600), 143);
    assert_string_equal(findings_of(run), "");
    assert_string_equal(probe_of(a->in_task ? a : b), "pairs");

    /* At the user's timeout, a rank that could have made the call is named at once. */
    static const char *const cases[][2] = {{CONNECTING, ""}, {WORKING, "behind fail host: c"}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        start_afresh();
        run = start_three_with("", IN_CALLS(1, 8));
        c->doing = cases[i][0];
        assert_int_equal(seconds_until_stop(a, 600), 10);
        assert_string_equal(findings_of(run), cases[i][1]);
    }
}

static void crash(struct peer *host)
{
    host->in_task = false;
    say(host, "{'type':'end','seq':%d,'run':'%s','task':%d,'rank':%d,'status':'died','code':'%s'}",
        (int)++host->seq, run_of(host), task_of(host), rank_of(host),
        error_code_names[ERROR_CRASHED]);
    pass_time(MILLISECONDS(500));
}

/* Leaves b doing the step again with a partner, after the others took 10 s over it. */
static const char *start_a_replay(void)
{
    const char *run = start_three_with(ONE_STEP, WORKING);
    a->stuck = b->stuck = c->stuck = false;
    crash(b);
    pass_time(SECONDS(10));
    succeed(a);
    succeed(c);
    settle();
    assert_true(b->in_task);
    assert_string_equal(probe_of(b), "collective");
    return run;
}

static void a_replay_that_keeps_going_is_cut_short_as_passed(void **state)
{
    const char *run = start_a_replay();
    assert_in_range(seconds_until_stop(b, 600), 21, 24);
    settle();
    assert_string_equal(findings_of(run), "dead fail host: b");
    assert_contains(json_text(json_get(status_of(run), "findings")->child, "evidence", NULL),
                    "did not recur");
    assert_string_equal(field_of(run, "exclude"), "");
    assert_string_equal(field_of(run, "avoid"), "b");
}

static void one_that_fails_alike_excludes(void **state)
{
    const char *run = start_a_replay();
    crash(b);
    assert_string_equal(field_of(run, "state"), "done");
    assert_string_equal(field_of(run, "exclude"), "b");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SIM_TEST(a_death_is_reported_within_a_second_even_if_a_victim_is_slow),
        SIM_TEST(a_lost_agent_is_dead_and_the_rest_go_on),
        SIM_TEST(a_silent_host_is_blamed_rather_than_the_victims_who_complained_first),
        SIM_TEST(so_is_a_frozen_rank),
        SIM_TEST(a_suspicion_that_the_poll_takes_back_accuses_nobody),
        SIM_TEST(an_error_alone_ends_the_task_even_while_the_others_move),
        SIM_TEST(the_timeout_counts_from_the_last_progress_of_any_rank),
        SIM_TEST(a_stall_of_the_daemon_makes_nobody_late),
        SIM_TEST(workers_that_hang_up_on_a_long_stall_are_not_dead),
        SIM_TEST(when_all_fall_silent_together_nobody_is_accused),
        SIM_TEST(but_all_except_one_are),
        SIM_TEST(a_task_on_a_worker_that_is_gone_ends_without_being_ordered),
        SIM_TEST(a_worker_cannot_speak_for_another),
        SIM_TEST(nothing_is_promised_before_it_is_committed),
        SIM_TEST(a_repeat_is_dropped_and_a_stale_connection_closed),
        SIM_TEST(a_worker_that_is_held_back_is_neither_silent_nor_stalled),
        SIM_TEST(a_disk_that_stays_full_ends_the_run_and_blames_no_host),
        SIM_TEST(so_does_a_disk_that_hangs),
        SIM_TEST(after_a_restart_only_the_interrupted_step_is_run_again),
        SIM_TEST(a_restart_keeps_the_findings_and_the_queue),
        SIM_TEST(if_no_worker_comes_back_nobody_is_accused),
        SIM_TEST(a_worker_that_missed_the_end_gets_its_exit_status),
        SIM_TEST(one_of_2048_hosts_is_singled_out),
        SIM_TEST(a_first_communicator_may_take_90_seconds),
        SIM_TEST(its_limit_grows_with_its_size),
        SIM_TEST(a_later_communicator_gets_four_times_what_the_first_took),
        SIM_TEST(so_does_the_first_one_of_a_retest),
        SIM_TEST(the_users_timeout_bounds_creation_too),
        SIM_TEST(a_call_lives_while_data_arrives_and_not_on_keep_alives),
        SIM_TEST(a_calls_limit_follows_earlier_calls_its_size_and_the_queue),
        SIM_TEST(a_rank_that_is_only_connecting_is_not_behind),
        SIM_TEST(a_replay_that_keeps_going_is_cut_short_as_passed),
        SIM_TEST(one_that_fails_alike_excludes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
