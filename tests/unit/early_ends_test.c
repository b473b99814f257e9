/* Who is blamed where NCCL reported the end of a call that still waits. */
#include "daemon/analysis/waits.h"
#include "tests/unit/unit.h"

enum {
    RANKS = 3
};

static struct waits follow(struct group_state groups[RANKS])
{
    static struct rank_state states[RANKS];
    static struct waiting_rank ranks[RANKS];
    for (int i = 0; i < RANKS; i++) {
        groups[i].name = "world";
        groups[i].size = RANKS;
        groups[i].rank = i;
        states[i] = (struct rank_state){.groups = &groups[i], .group_count = 1};
        ranks[i] = (struct waiting_rank){STANDING_STILL, &states[i], SECONDS(9), .ends_early = true,
                                         .number = i};
    }
    return waits_follow(ranks, RANKS);
}

static void assert_only_end(struct waits waits, enum wait_end_kind kind, size_t count, int first)
{
    assert_int_equal(waits.end_count, 1);
    assert_int_equal(waits.ends->kind, kind);
    assert_int_equal(waits.ends->ranks.count, count);
    assert_int_equal(waits.ends->ranks.at[0], first);
    waits_free(&waits);
}

static struct group_state having_finished(int64_t number, int op)
{
    return (struct group_state){.completed = number, .enqueued = {number, number, op, .count = 8}};
}

static void a_trees_leaves_wait_for_its_absent_root(void **state)
{
    struct group_state groups[] = {having_finished(4, OP_ALL_REDUCE),
                                   having_finished(5, OP_ALL_REDUCE),
                                   having_finished(5, OP_ALL_REDUCE)};
    assert_only_end(follow(groups), END_BEHIND, 1, 0);
}

static void a_leaf_is_in_a_stall_with_the_others(void **state)
{
    struct group_state groups[] = {having_finished(5, OP_ALL_REDUCE),
                                   having_finished(5, OP_ALL_REDUCE),
                                   having_finished(5, OP_ALL_REDUCE)};
    groups[0].completed = 4;
    groups[0].pending = &groups[0].enqueued;
    groups[0].pending_count = 1;
    assert_only_end(follow(groups), END_STALLED, RANKS, 0);
}

static void a_broadcast_may_end_before_others_begin(void **state)
{
    struct group_state groups[] = {having_finished(5, OP_BROADCAST),
                                   having_finished(4, OP_BROADCAST),
                                   having_finished(4, OP_BROADCAST)};
    struct waits waits = follow(groups);
    assert_int_equal(waits.end_count, 0);
    waits_free(&waits);
}

/* Rank 1's third receive from rank 2 was reported as ended, and its send to rank 0 is behind it. */
static void a_receive_that_was_never_answered_still_waits(void **state)
{
    struct call receive = {4, 4, OP_RECV, .peer = 1};
    struct call send = {4, 4, OP_SEND, .peer = 0, .queued = true};
    struct peer_calls first[] = {{1, .receives = 4}}, last[] = {{1, .sends = 2}};
    struct peer_calls middle[] = {{0, .sends = 4}, {2, .receives = 3}};
    struct group_state groups[] = {
        {.pending = &receive, .pending_count = 1, .peers = first, .peer_count = 1},
        {.pending = &send, .pending_count = 1, .peers = middle, .peer_count = 2},
        {.peers = last, .peer_count = 1},
    };
    assert_only_end(follow(groups), END_BEHIND, 1, 2);
    last->sends = 3;
    assert_only_end(follow(groups), END_STUCK, 1, 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_trees_leaves_wait_for_its_absent_root),
        cmocka_unit_test(a_leaf_is_in_a_stall_with_the_others),
        cmocka_unit_test(a_broadcast_may_end_before_others_begin),
        cmocka_unit_test(a_receive_that_was_never_answered_still_waits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
