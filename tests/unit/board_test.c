#include <unistd.h>

#include "proto/plan/collective.h"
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
    sides->state = json_object();
    board_state_describe(sides->agent, sides->state);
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

    board_reset(sides->agent);
    assert_int_equal(cJSON_GetArraySize(json_get(look(sides), "groups")), 0);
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
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
