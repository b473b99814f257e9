/* Short stories of a watched job of four ranks, one on each host, on a simulated clock. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/watch/job.h"
#include "tests/unit/unit.h"

enum {
    SIZE = 4,
    WARM = 1000, /* calls, after which a job is no longer starting */
};

struct story_rank {
    int64_t calls;  /* that it has launched */
    bool open;      /* the last of them */
    bool queued;    /* and the GPU has not started it */
    int64_t since;  /* when it last moved */
    int generation; /* of its process */
    enum rank_life life;
    int exit_status, signal, xid;
    bool working, silent, signalled;
    bool unstarted; /* its watcher has no rank to report yet */
};

struct story {
    struct job *job;
    struct story_rank ranks[SIZE];
    int64_t now, hang_after;
    bool ended, unnumbered, calls_only, uncounted;
    int size, exit_status;
    struct result result;
};

static struct rank_state *state_of(const struct story_rank *own, int rank, int size)
{
    struct rank_state *state = xcalloc(1, sizeof *state);
    struct call call = {own->calls, own->calls, OP_ALL_REDUCE,
                        TYPE_FLOAT, 256,        .queued = own->queued};
    struct group_state *group = ARRAY_PUSH(state->groups, state->group_count);
    *group = (struct group_state){xstrdup(own->generation ? "again" : "world"),
                                  size,
                                  own->calls - own->open,
                                  call,
                                  .rank = rank,
                                  .queued = own->queued};
    if (own->open)
        *ARRAY_PUSH(group->pending, group->pending_count) = call;
    return state;
}

static void report(struct story *story, int rank)
{
    const struct story_rank *own = &story->ranks[rank];
    struct job_report report = {"train",
                                .clock = story->now,
                                .hang_after = story->hang_after,
                                .signalled = own->signalled,
                                .ended = story->ended,
                                .exit_status = story->exit_status};
    struct watched_rank *seen = ARRAY_PUSH(report.ranks, report.rank_count);
    *seen = (struct watched_rank){.pid = 100,
                                  .launcher_rank = story->unnumbered ? -1 : rank,
                                  .pci = "0000:1A:00.0",
                                  .life = own->life,
                                  .exit_status = own->exit_status,
                                  .signal = own->signal,
                                  .still_for = story->now - own->since,
                                  .working = own->working};
    snprintf(seen->id, sizeof seen->id, "%d", own->generation);
    seen->gone_for = watched_rank_is_gone(seen) ? seen->still_for : 0;
    *ARRAY_PUSH(seen->communicators, seen->communicator_count) = (struct communicator_use){
        "world", story->size, rank, .collectives = own->calls, .started = own->calls - own->queued};
    seen->communicators->uncounted = story->uncounted;
    if (story->calls_only)
        seen->sight = SIGHT_CALLS;
    if (own->generation)
        strcpy(seen->communicators->name, "again");
    if (seen->still_for >= JOB_STILL_AFTER || watched_rank_is_gone(seen))
        seen->state = state_of(own, rank, story->size);
    if (own->xid)
        *ARRAY_PUSH(report.xids, report.xid_count) = (struct xid){"0000:1a:00", own->xid, 1};
    if (own->unstarted)
        watched_rank_free(&report.ranks[--report.rank_count]);
    char host[16];
    snprintf(host, sizeof host, "gpu%d", rank);
    job_take_report(story->job, job_part(story->job, host, host, story->now), &report, story->now);
}

static void describe(struct story *story, enum result_state state)
{
    result_free(&story->result);
    story->result.state = state;
    job_describe(story->job, &story->result);
}

static void stand_still(struct story *story, int seconds)
{
    for (int second = 0; second < seconds; second++) {
        story->now += SECONDS(1);
        for (int rank = 0; rank < SIZE; rank++)
            if (!story->ranks[rank].silent)
                report(story, rank);
        job_review(story->job, story->now);
    }
    describe(story, RESULT_RUNNING);
}

static void run(struct story *story, int seconds)
{
    for (int second = 0; second < seconds; second++) {
        int64_t calls = MAX_OF(story->ranks[0].calls, story->ranks[1].calls) + WARM;
        for (struct story_rank *rank = story->ranks; rank < story->ranks + SIZE; rank++) {
            rank->calls = calls;
            rank->open = rank->queued = false;
            rank->since = story->now + SECONDS(1);
        }
        stand_still(story, 1);
    }
}

/* All but that rank enter the next call. */
static void wait_for(struct story *story, int awaited)
{
    for (int rank = 0; rank < SIZE; rank++) {
        story->ranks[rank].calls += rank != awaited;
        story->ranks[rank].open = rank != awaited;
    }
}

static void end(struct story *story, int rank, enum rank_life life, int code)
{
    struct story_rank *own = &story->ranks[rank];
    own->life = life;
    own->since = story->now;
    *(life == LIFE_KILLED ? &own->signal : &own->exit_status) = code;
}

static void conclude(struct story *story, int exit_status)
{
    story->ended = true;
    story->exit_status = exit_status;
    stand_still(story, 1);
    assert_true(job_is_over(story->job, story->now + SECONDS(10)));
    job_conclude(story->job, -1, story->now);
    describe(story, RESULT_DONE);
}

static const struct finding *expect_only(const struct story *story, enum finding_kind kind,
                                         int rank)
{
    const struct findings *findings = &story->result.findings;
    assert_int_equal(findings->count, 1);
    assert_string_equal(finding_kind_name(findings->at), finding_kinds[kind].name);
    assert_int_equal(findings->at->ranks.count, 1);
    assert_int_equal(findings->at->ranks.at[0], rank);
    return findings->at;
}

static int begin(void **state)
{
    struct story *story = *state = xcalloc(1, sizeof *story);
    story->now = SECONDS(100);
    story->size = SIZE;
    story->job = job_create(NULL, story->now);
    return 0;
}

static int finish(void **state)
{
    struct story *story = *state;
    job_destroy(story->job);
    result_free(&story->result);
    free(story);
    return 0;
}

static void a_wait_is_a_fact_within_seconds_and_a_failure_after_a_minute(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 2);
    stand_still(story, 3);
    assert_contains(story->result.watch->waiting, "waiting for rank 2 on gpu2 in all_reduce 3001");
    stand_still(story, 56);
    assert_int_equal(story->result.findings.count, 0);
    assert_false(job_must_stop(story->job));
    stand_still(story, 1);
    assert_int_equal(expect_only(story, FINDING_BEHIND, 2)->waiting.count, 3);
    assert_true(job_must_stop(story->job));
}

static void the_limit_is_learnt_from_the_waits_that_ended(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 2);
    stand_still(story, 70);
    run(story, 2);
    assert_int_equal(story->result.findings.count, 0);
    wait_for(story, 3);
    stand_still(story, 209);
    assert_int_equal(story->result.findings.count, 0);
    stand_still(story, 1);
    expect_only(story, FINDING_BEHIND, 3);
}

static void a_rank_that_writes_gets_longer_unless_the_user_set_the_limit(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 2);
    story->ranks[2].working = true;
    stand_still(story, 1000);
    assert_int_equal(story->result.findings.count, 0);
    story->hang_after = SECONDS(600);
    stand_still(story, 1);
    expect_only(story, FINDING_BEHIND, 2);
}

static void a_job_that_is_starting_gets_longer(void **state)
{
    struct story *story = *state;
    for (int rank = 0; rank < SIZE; rank++)
        story->ranks[rank].since = story->now;
    wait_for(story, 2);
    stand_still(story, 299);
    assert_int_equal(story->result.findings.count, 0);
    stand_still(story, 1);
    expect_only(story, FINDING_BEHIND, 2);
}

static void a_victim_that_times_out_is_not_the_cause(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 2);
    stand_still(story, 30);
    /* An aborted kernel looks finished. */
    story->ranks[0].open = false;
    story->ranks[0].since = story->now;
    stand_still(story, 3);
    end(story, 0, LIFE_KILLED, 6);
    stand_still(story, 2);
    end(story, 2, LIFE_KILLED, 15);
    conclude(story, 1);
    assert_contains(expect_only(story, FINDING_BEHIND, 2)->evidence,
                    "Then rank 0 was ended by signal 6");
}

static void a_rank_that_is_killed_during_anothers_checkpoint_is_the_cause(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 2);
    stand_still(story, 30);
    end(story, 0, LIFE_KILLED, 9);
    stand_still(story, 2);
    expect_only(story, FINDING_DEAD, 0);
}

static void a_death_stays_a_finding_after_a_restart_and_stops_nothing(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 1);
    end(story, 1, LIFE_EXITED, 1);
    stand_still(story, 10);
    assert_false(job_must_stop(story->job));
    for (int rank = 0; rank < SIZE; rank++)
        story->ranks[rank] = (struct story_rank){.generation = 1};
    run(story, 3);
    expect_only(story, FINDING_DEAD, 1);
    wait_for(story, 3);
    stand_still(story, 61);
    assert_int_equal(story->result.findings.count, 2);
    assert_int_equal(story->result.findings.at[1].kind, FINDING_BEHIND);
}

static void a_rank_that_leaves_early_with_status_0_is_dead_to_those_who_wait(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 1);
    end(story, 1, LIFE_EXITED, 0);
    stand_still(story, 3);
    assert_contains(expect_only(story, FINDING_DEAD, 1)->evidence, "exited with status 0");
}

static void ranks_that_skip_their_exit_handlers_have_not_died(void **state)
{
    struct story *story = *state;
    run(story, 3);
    for (int rank = 0; rank < SIZE; rank++) {
        end(story, rank, LIFE_KILLED, 0);
        stand_still(story, 2);
    }
    conclude(story, 0);
    assert_int_equal(story->result.verdict, VERDICT_PASS);
}

static void a_job_that_is_cancelled_in_a_pause_says_whom_it_waited_for(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 2);
    stand_still(story, 20);
    for (int rank = 0; rank < SIZE; rank++)
        end(story, rank, LIFE_KILLED, 15);
    stand_still(story, 2);
    conclude(story, 143);
    assert_int_equal(story->result.findings.count, 0);
    assert_int_equal(story->result.verdict, VERDICT_INCONCLUSIVE);
    assert_contains(story->result.reason, "ended from outside; it had been waiting for rank 2");
}

static void a_host_that_fell_silent_is_why_its_peers_died(void **state)
{
    struct story *story = *state;
    run(story, 3);
    story->ranks[3].silent = true;
    wait_for(story, 3);
    end(story, 0, LIFE_EXITED, 1);
    stand_still(story, 5);
    expect_only(story, FINDING_SILENT, 3);
}

static void a_watcher_that_was_lost_long_ago_is_not_blamed_for_a_stall(void **state)
{
    struct story *story = *state;
    run(story, 3);
    story->ranks[3].silent = true;
    run(story, 100);
    wait_for(story, -1);
    stand_still(story, 61);
    assert_int_equal(story->result.findings.count, 1);
    assert_int_equal(story->result.findings.at->kind, FINDING_STALLED);
    assert_int_equal(story->result.findings.at->hosts.count, 0);
}

static void a_fatal_xid_is_proof_and_makes_the_hang_the_hosts(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, -1);
    story->ranks[1].queued = true;
    story->ranks[1].xid = XID_OFF_THE_BUS;
    stand_still(story, 4);
    assert_contains(expect_only(story, FINDING_STUCK, 1)->evidence, "Xid 79");
    assert_int_equal(story->result.exclude.count, 1);
    assert_string_equal(story->result.exclude.at[0], "gpu1");
}

static void a_programs_xid_is_only_attached(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 1);
    story->ranks[1].xid = 13;
    stand_still(story, 61);
    assert_contains(json_text(expect_only(story, FINDING_BEHIND, 1)->details, "xids", NULL),
                    "Xid 13");
    assert_int_equal(story->result.avoid.count, 0);
}

static void one_error_on_every_host_excludes_none(void **state)
{
    struct story *story = *state;
    for (int rank = 0; rank < SIZE; rank++)
        story->ranks[rank].xid = XID_OFF_THE_BUS;
    run(story, 3);
    assert_int_equal(story->result.findings.count, SIZE);
    assert_int_equal(story->result.exclude.count, 0);
}

static void a_lull_in_a_checkpoint_does_not_end_its_allowance(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 0);
    story->ranks[0].working = true;
    stand_still(story, 120);
    story->ranks[0].working = false;
    stand_still(story, 59);
    assert_int_equal(story->result.findings.count, 0);
    stand_still(story, 2);
    expect_only(story, FINDING_BEHIND, 0);
}

static void an_error_during_anothers_short_pause_is_the_cause(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 0);
    stand_still(story, 4);
    end(story, 2, LIFE_EXITED, 1);
    stand_still(story, 2);
    assert_contains(expect_only(story, FINDING_DEAD, 2)->evidence, "If that was a timeout");
}

static void a_hang_is_named_in_a_job_that_came_back_smaller(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 3);
    end(story, 3, LIFE_EXITED, 1);
    stand_still(story, 3);
    story->ranks[3].silent = true;
    story->size = 3;
    for (int rank = 0; rank < story->size; rank++)
        story->ranks[rank] = (struct story_rank){.generation = 1};
    run(story, 3);
    assert_int_equal(story->result.world_size, 3);
    wait_for(story, 1);
    stand_still(story, 61);
    assert_int_equal(story->result.findings.count, 2);
    assert_int_equal(story->result.findings.at[1].ranks.at[0], 1);
}

static void ranks_that_are_asked_to_end_one_by_one_do_not_pass(void **state)
{
    struct story *story = *state;
    run(story, 3);
    for (int rank = 0; rank < SIZE; rank++) {
        end(story, rank, LIFE_EXITED, 143);
        stand_still(story, 1);
    }
    conclude(story, -1);
    assert_int_equal(story->result.verdict, VERDICT_INCONCLUSIVE);
}

static void a_host_that_alone_is_cancelled_is_dead_at_the_limit(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 3);
    story->ranks[3].signalled = true;
    end(story, 3, LIFE_KILLED, 15);
    stand_still(story, 59);
    assert_int_equal(story->result.findings.count, 0);
    stand_still(story, 2);
    expect_only(story, FINDING_DEAD, 3);
    assert_true(job_must_stop(story->job));
}

static void a_host_whose_peers_went_on_after_its_watcher_is_not_silent(void **state)
{
    struct story *story = *state;
    run(story, 3);
    story->ranks[3].silent = true;
    run(story, 4);
    wait_for(story, -1);
    stand_still(story, 61);
    assert_int_equal(story->result.findings.at->kind, FINDING_STALLED);
    assert_int_equal(story->result.findings.at->hosts.count, 0);
}

static void a_restarted_daemon_keeps_the_limit_and_drops_a_hang_that_it_cannot_confirm(void **state)
{
    struct story *story = *state;
    run(story, 3);
    wait_for(story, 2);
    stand_still(story, 50);
    run(story, 2);
    wait_for(story, 2);
    stand_still(story, 151);
    expect_only(story, FINDING_BEHIND, 2);
    job_destroy(story->job);
    story->job = job_create(NULL, story->now);
    job_restore(story->job, &story->result);
    job_conclude(story->job, -1, story->now);
    describe(story, RESULT_DONE);
    assert_int_equal((int)story->result.watch->hang_after, 150);
    assert_int_equal(story->result.findings.count, 0);
    assert_int_equal(story->result.world_size, SIZE);
    assert_contains(story->result.reason, "while the daemon was away");
}

/* The job starts and ends between two of its watchers' reports. */
static void run_unseen(struct story *story)
{
    for (int rank = 0; rank < SIZE; rank++)
        story->ranks[rank].unstarted = true;
    stand_still(story, 1);
    story->now += MILLISECONDS(500);
    for (int rank = 0; rank < SIZE; rank++) {
        story->ranks[rank] = (struct story_rank){.calls = WARM};
        end(story, rank, LIFE_EXITED, 0);
    }
}

static void report_ends_in_turn(struct story *story, int exit_status)
{
    story->ended = true;
    story->exit_status = exit_status;
    for (int rank = 0; rank < SIZE; rank++) {
        story->now += MILLISECONDS(10);
        report(story, rank);
    }
    job_conclude(story->job, -1, story->now);
    describe(story, RESULT_DONE);
}

static void hosts_that_report_a_short_job_in_turn_are_no_restart(void **state)
{
    struct story *story = *state;
    run_unseen(story);
    report_ends_in_turn(story, 0);
    assert_int_equal(story->result.watch->rank_count, SIZE);
    assert_int_equal(story->result.verdict, VERDICT_PASS);
}

static void a_short_job_needs_no_numbers_from_its_launcher(void **state)
{
    struct story *story = *state;
    story->unnumbered = true;
    run_unseen(story);
    report_ends_in_turn(story, 0);
    assert_int_equal(story->result.watch->rank_count, SIZE);
    assert_int_equal(story->result.verdict, VERDICT_PASS);
}

static void the_first_to_die_in_a_short_job_is_named_though_it_is_reported_last(void **state)
{
    struct story *story = *state;
    run_unseen(story);
    end(story, 3, LIFE_KILLED, 11);
    story->now += MILLISECONDS(400);
    for (int rank = 0; rank < 3; rank++)
        end(story, rank, LIFE_EXITED, 1);
    report_ends_in_turn(story, 1);
    expect_only(story, FINDING_DEAD, 3);
}

static void wrappers_that_a_communicator_lacks_are_awaited_for_a_while(void **state)
{
    struct story *story = *state;
    story->ended = true;
    for (int rank = 0; rank < SIZE; rank++) {
        story->ranks[rank].calls = WARM;
        end(story, rank, LIFE_EXITED, 0);
        report(story, rank);
        assert_int_equal(job_is_over(story->job, story->now), rank == SIZE - 1);
        assert_true(job_is_over(story->job, story->now + SECONDS(10)));
    }
}

static void the_history_covers_a_long_job_in_few_entries(void **state)
{
    struct story *story = *state;
    run(story, 1000);
    const struct job_figures *figures = story->result.watch;
    assert_in_range(figures->history_length, MAX_HISTORY / 2, MAX_HISTORY);
    assert_in_range((int)(figures->history_period * (double)figures->history_length), 970, 1030);
    assert_int_equal((int)(figures->calls_per_second + 0.5), WARM);
}

#define STORY(name) cmocka_unit_test_setup_teardown(name, begin, finish)

static void calls_alone_name_a_rank_unless_graphs_spoil_the_count_which_is_said(void **state)
{
    struct story *story = *state;
    story->calls_only = story->uncounted = true;
    run(story, 3);
    story->ranks[2].calls--;
    stand_still(story, 70);
    assert_int_equal(story->result.findings.count, 0);
    assert_int_equal(story->result.watch->remarks.count, 1);
    assert_contains(story->result.watch->remarks.at[0], "CUDA graphs");

    story->uncounted = false;
    stand_still(story, 3);
    assert_int_equal(story->result.findings.count, 1);
    assert_int_equal(story->result.findings.at->kind, FINDING_BEHIND);
    assert_true(ranks_contain(&story->result.findings.at->ranks, 2));
    assert_int_equal(story->result.watch->remarks.count, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORY(a_wait_is_a_fact_within_seconds_and_a_failure_after_a_minute),
        STORY(the_limit_is_learnt_from_the_waits_that_ended),
        STORY(a_rank_that_writes_gets_longer_unless_the_user_set_the_limit),
        STORY(a_job_that_is_starting_gets_longer),
        STORY(calls_alone_name_a_rank_unless_graphs_spoil_the_count_which_is_said),
        STORY(a_victim_that_times_out_is_not_the_cause),
        STORY(a_rank_that_is_killed_during_anothers_checkpoint_is_the_cause),
        STORY(a_death_stays_a_finding_after_a_restart_and_stops_nothing),
        STORY(a_rank_that_leaves_early_with_status_0_is_dead_to_those_who_wait),
        STORY(ranks_that_skip_their_exit_handlers_have_not_died),
        STORY(a_job_that_is_cancelled_in_a_pause_says_whom_it_waited_for),
        STORY(a_host_that_fell_silent_is_why_its_peers_died),
        STORY(a_watcher_that_was_lost_long_ago_is_not_blamed_for_a_stall),
        STORY(a_fatal_xid_is_proof_and_makes_the_hang_the_hosts),
        STORY(a_programs_xid_is_only_attached),
        STORY(one_error_on_every_host_excludes_none),
        STORY(a_lull_in_a_checkpoint_does_not_end_its_allowance),
        STORY(an_error_during_anothers_short_pause_is_the_cause),
        STORY(a_hang_is_named_in_a_job_that_came_back_smaller),
        STORY(ranks_that_are_asked_to_end_one_by_one_do_not_pass),
        STORY(a_host_that_alone_is_cancelled_is_dead_at_the_limit),
        STORY(a_host_whose_peers_went_on_after_its_watcher_is_not_silent),
        STORY(a_restarted_daemon_keeps_the_limit_and_drops_a_hang_that_it_cannot_confirm),
        STORY(hosts_that_report_a_short_job_in_turn_are_no_restart),
        STORY(a_short_job_needs_no_numbers_from_its_launcher),
        STORY(the_first_to_die_in_a_short_job_is_named_though_it_is_reported_last),
        STORY(wrappers_that_a_communicator_lacks_are_awaited_for_a_while),
        STORY(the_history_covers_a_long_job_in_few_entries),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
