#include <unistd.h>

#include "proto/board/reader.h"
#include "proto/plan/collective.h"
#include "proto/util/clock.h"
#include "tests/unit/unit.h"
#include "worker/agent/board_state.h"

/* Two mappings of one board, as a rank and its agent have. */
struct sides {
    struct board *rank, *agent;
    cJSON *state;
};

static const struct board_call small = {.op = OP_ALL_REDUCE, .count = 4, .type = TYPE_FLOAT};
static const struct board_call large = {.op = OP_ALL_GATHER, .count = 99, .type = TYPE_HALF};

static int open_sides(void **fixture)
{
    static struct sides sides;
    int fd;
    sides = (struct sides){.agent = board_create(&fd)};
    sides.rank = board_attach(fd);
    close(fd);
    *fixture = &sides;
    return sides.rank ? 0 : -1;
}

static int close_sides(void **fixture)
{
    struct sides *sides = *fixture;
    board_detach(sides->rank);
    board_detach(sides->agent);
    cJSON_Delete(sides->state);
    return 0;
}

static const cJSON *look(struct sides *sides)
{
    cJSON_Delete(sides->state);
    struct rank_state state = {.pid = 1};
    board_state_fill(sides->agent, &state);
    sides->state = rank_state_to_json(&state);
    rank_state_free(&state);
    return sides->state;
}

static void expect_pending(struct sides *sides, const char *expected)
{
    struct buf numbers = {0};
    const cJSON *call, *pending = json_get(json_get(look(sides), "groups")->child, "pending");
    cJSON_ArrayForEach(call, pending)
        buf_printf(&numbers, "%d:%d ", json_int(call, "number", 0), json_int(call, "count", 0));
    assert_string_equal(buf_text(&numbers), expected);
    buf_free(&numbers);
}

static void only_getting_somewhere_is_progress(void **fixture)
{
    struct sides *sides = *fixture;
    struct board_group *group = board_open_group(sides->rank, "0/0", 2);
    board_phase(sides->rank, "size %d", 8);
    board_progress(sides->rank, 1, 3);
    board_enqueued(group, 1, &small);
    board_beat(sides->rank);
    assert_int_equal(json_int(look(sides), "progress", 0), 2);
    assert_string_equal(json_text(sides->state, "phase", ""), "size 8");
    assert_int_equal(board_beats(sides->agent), 1);

    board_completed(group, 1);
    board_completed(group, 1);
    assert_int_equal(json_int(look(sides), "progress", 0), 3);
    expect_pending(sides, "");
}

static void the_odd_call_shows_among_thousands(void **fixture)
{
    struct sides *sides = *fixture;
    struct board_group *group = board_open_group(sides->rank, "0/0", 2);
    for (uint64_t number = 1; number <= 5000; number++)
        board_enqueued(group, number, number == 3000 ? &large : &small);
    board_completed(group, 10);
    expect_pending(sides, "11:4 12:4 13:4 14:4 15:4 16:4 17:4 18:4 3000:99 3001:4 ");
}

static void the_oldest_calls_outlast_a_flood(void **fixture)
{
    struct sides *sides = *fixture;
    struct board_group *group = board_open_group(sides->rank, "0/0", 2);
    for (uint64_t number = 1; number <= 1000; number++)
        board_enqueued(group, number, number % 2 ? &small : &large);
    const cJSON *described = json_get(look(sides), "groups")->child;
    assert_int_equal(json_int(json_get(described, "pending")->child, "number", 0), 1);
    assert_int_equal(json_int(json_get(described, "enqueued"), "number", 0), 1000);

    board_completed(group, 1000);
    board_enqueued(group, 1001, &small);
    expect_pending(sides, "1001:4 ");
}

static void closed_groups_stay_until_their_room_is_needed(void **fixture)
{
    struct sides *sides = *fixture;
    struct board_group *first = board_open_group(sides->rank, "first", 2);
    board_close_group(first);
    assert_ptr_not_equal(board_open_group(sides->rank, "second", 2), first);
    assert_int_equal(cJSON_GetArraySize(json_get(look(sides), "groups")), 2);
    while (board_open_group(sides->rank, "more", 2))
        continue;
    assert_string_equal(json_text(json_get(look(sides), "groups")->child, "name", ""), "more");

    board_reset(sides->agent, 0);
    assert_int_equal(cJSON_GetArraySize(json_get(look(sides), "groups")), 0);
}

static const char *activity(struct sides *sides)
{
    return json_text(look(sides), "activity", "");
}

static int64_t time_of(struct sides *sides, const char *field)
{
    return from_seconds(json_number(look(sides), field, 0));
}

static void a_wait_is_part_of_starting_or_connecting(void **fixture)
{
    struct sides *sides = *fixture;
    board_set_waiting(sides->rank, true);
    assert_string_equal(activity(sides), "starting");
    board_set_activity(sides->rank, BOARD_CONNECTING);
    board_set_waiting(sides->rank, true);
    board_set_waiting(sides->rank, false);
    assert_string_equal(activity(sides), "connecting");

    uint64_t progress = board_progress_count(sides->rank);
    board_end_connecting(sides->rank);
    assert_int_equal(board_progress_count(sides->rank), progress + 1);
    board_set_waiting(sides->rank, true);
    assert_string_equal(activity(sides), "waiting");
    board_set_waiting(sides->rank, false);
    assert_string_equal(activity(sides), "working");
}

static void setup_time_is_the_longest_stretch_that_has_ended(void **fixture)
{
    struct sides *sides = *fixture;
    int64_t assigned = clock_now() - SECONDS(5);
    board_reset(sides->agent, assigned);
    board_set_activity(sides->rank, BOARD_STARTING);
    assert_int_equal(time_of(sides, "setup_time"), 0);
    board_set_activity(sides->rank, BOARD_CONNECTING);
    int64_t at_most = clock_now() - assigned;
    board_set_connected(sides->rank);
    board_end_connecting(sides->rank);
    assert_in_range(time_of(sides, "setup_time"), SECONDS(5), at_most + MICROSECONDS(1));

    board_reset(sides->agent, clock_now());
    assert_int_equal(time_of(sides, "setup_time"), 0);
    assert_true(json_flag(sides->state, "connected"));
}

/* Completes calls up to `number`, of which `calls` are new, and holds their time against that
 * since `start`. */
static void expect_timed(struct sides *sides, struct board_group *group, uint64_t number, int calls,
                         int64_t start)
{
    clock_sleep(MILLISECONDS(8));
    board_completed_calls(group, number, 100 * number);
    int64_t at_most = (clock_now() - start) / calls + MICROSECONDS(1);
    assert_in_range(time_of(sides, "call_time"), MILLISECONDS(8) / calls, at_most);
    assert_int_equal(json_int(sides->state, "call_bytes", 0), 100 * number);
}

static void calls_are_timed_without_connecting_or_idling(void **fixture)
{
    struct sides *sides = *fixture;
    struct board_group *group = board_open_group(sides->rank, "0/0", 2);
    struct board_group *barriers = board_open_group(sides->rank, "0/0/store", 2);
    board_set_activity(sides->rank, BOARD_CONNECTING);
    board_enqueued(group, 1, &small);
    clock_sleep(MILLISECONDS(20));
    assert_null(json_get(look(sides), "call_time"));
    int64_t start = clock_now();
    board_end_connecting(sides->rank);
    expect_timed(sides, group, 1, 1, start);

    clock_sleep(MILLISECONDS(20));
    start = clock_now();
    for (uint64_t number = 2; number <= 7; number++)
        board_enqueued(group, number, &small);
    expect_timed(sides, group, 2, 1, start);
    start = clock_now();
    board_completed_calls(group, 3, 1);
    expect_timed(sides, group, 7, 4, start);

    board_enqueued(barriers, 1, &(struct board_call){0});
    board_completed(barriers, 1);
    assert_int_equal(json_int(look(sides), "call_bytes", 0), 700);
    board_reset(sides->agent, 0);
    assert_null(json_get(look(sides), "call_time"));
}

static void a_scribbled_board_can_be_read(void **unused)
{
    int fd;
    struct sides sides = {.agent = board_create(&fd)};
    memset(sides.agent, 0x7e, (size_t)lseek(fd, 0, SEEK_END));
    assert_int_equal(strlen(json_text(look(&sides), "phase", "")), BOARD_PHASE_SIZE - 1);
    assert_string_equal(activity(&sides), "working");
    close(fd);
    close_sides(&(void *){&sides});
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(only_getting_somewhere_is_progress, open_sides,
                                        close_sides),
        cmocka_unit_test_setup_teardown(the_odd_call_shows_among_thousands, open_sides,
                                        close_sides),
        cmocka_unit_test_setup_teardown(the_oldest_calls_outlast_a_flood, open_sides, close_sides),
        cmocka_unit_test_setup_teardown(closed_groups_stay_until_their_room_is_needed, open_sides,
                                        close_sides),
        cmocka_unit_test_setup_teardown(a_wait_is_part_of_starting_or_connecting, open_sides,
                                        close_sides),
        cmocka_unit_test_setup_teardown(setup_time_is_the_longest_stretch_that_has_ended,
                                        open_sides, close_sides),
        cmocka_unit_test_setup_teardown(calls_are_timed_without_connecting_or_idling, open_sides,
                                        close_sides),
        cmocka_unit_test(a_scribbled_board_can_be_read),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
