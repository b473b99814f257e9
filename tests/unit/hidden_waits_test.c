#include <stdlib.h>

#include "tests/unit/unit.h"
#include "worker/watch/hidden_waits.h"

enum {
    MEMBERS = 3,
    LATE = 1,
    CALLS = 10,
};

#define STEP MILLISECONDS(100)
#define LATENESS MILLISECONDS(20)
#define SENDING MILLISECONDS(1)

struct tree_member {
    struct communicator_use use;
    struct hidden_wait hidden;
    struct timed_call traced;
};

/* Each GPU has a clock of its own, and every kernel is reported as ended once it has sent. */
static void report(struct tree_member *members, int size, uint64_t calls)
{
    struct early_call_lists lists = {0};
    for (int rank = 0; rank < MEMBERS; rank++) {
        struct tree_member *own = &members[rank];
        own->traced = (struct timed_call){.call.number = 3};
        own->use =
            (struct communicator_use){"tree", size, rank, .trace = &own->traced, .trace_count = 1};
        struct early_calls *early = ARRAY_PUSH(lists.at, lists.count);
        *early = (struct early_calls){&own->use, &own->hidden, .dominate = true};
        for (uint64_t number = 1; number <= calls; number++) {
            int64_t start = (int64_t)number * STEP + (rank == LATE ? LATENESS : 0);
            int64_t noticed_after = (int64_t)(number + (uint64_t)rank) % 4 * MILLISECONDS(3);
            *ARRAY_PUSH(early->calls, early->count) = (struct board_timed_call){
                number, .start = start + SECONDS(1000000) * rank, .duration = SENDING,
                .noticed_at = start + noticed_after, .ends_early = true};
        }
    }
    hidden_waits_reveal(&lists);
}

static void the_others_are_seen_to_wait_for_the_last(void **state)
{
    struct tree_member members[MEMBERS] = {0};
    report(members, MEMBERS, CALLS / 2);
    report(members, MEMBERS, CALLS);
    for (int rank = 0; rank < MEMBERS; rank++) {
        int64_t wait = rank == LATE ? 0 : LATENESS;
        assert_int_equal(members[rank].use.busy, CALLS * wait);
        assert_int_equal(members[rank].traced.duration, SENDING + wait);
        assert_false(members[rank].use.local_waits);
    }
}

static void with_members_elsewhere_the_waits_are_marked_as_local(void **state)
{
    struct tree_member members[MEMBERS] = {0};
    report(members, 2 * MEMBERS, CALLS);
    assert_true(members[0].use.local_waits);
    assert_int_equal(members[0].use.busy, CALLS * LATENESS);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_others_are_seen_to_wait_for_the_last),
        cmocka_unit_test(with_members_elsewhere_the_waits_are_marked_as_local),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
