/* One thread drives all the ranks: each has a stream, and calls only enqueue. */
#include <pthread.h>
#include <stdlib.h>

#include "proto/util/clock.h"
#include "tests/unit/collective_case.h"
#include "tests/unit/unit.h"
#include "worker/backend/interface.h"

enum {
    MAX_RANKS = 5,
    BUFFER_BYTES = 8 << 20
};

static const struct backend *cpu;
static struct error err;

struct member {
    struct tester tester;
    const unsigned char *id;
};

struct world {
    int size;
    struct member at[MAX_RANKS];
};

static int64_t soon(void)
{
    return clock_now() + SECONDS(30);
}

static void *join(void *arg)
{
    struct member *member = arg;
    struct tester *tester = &member->tester;
    tester->comm = cpu->comm_create(member->id, tester->rank, tester->size, soon(), &tester->err);
    return NULL;
}

static struct world world_create(int size)
{
    struct world world = {.size = size};
    unsigned char id[COMM_ID_SIZE];
    pthread_t threads[MAX_RANKS];
    assert_int_equal(cpu->comm_make_id(id, &err), 0);
    for (int rank = 0; rank < size; rank++) {
        world.at[rank].id = id;
        assert_true(tester_open(&world.at[rank].tester, cpu, rank, size, BUFFER_BYTES));
        pthread_create(&threads[rank], NULL, join, &world.at[rank]);
    }
    for (int rank = 0; rank < size; rank++) {
        pthread_join(threads[rank], NULL);
        assert_non_null(world.at[rank].tester.comm);
    }
    return world;
}

static void world_destroy(struct world *world)
{
    for (int rank = 0; rank < world->size; rank++)
        cpu->comm_abort(world->at[rank].tester.comm);
    for (int rank = 0; rank < world->size; rank++)
        tester_close(&world->at[rank].tester);
}

static void expect_wrong(struct world *world, struct collective_case test, uint64_t expected)
{
    for (int rank = 0; rank < world->size; rank++)
        assert_true(tester_enqueue(&world->at[rank].tester, &test));
    uint64_t wrong = 0;
    for (int rank = 0; rank < world->size; rank++)
        wrong += tester_take_wrong(&world->at[rank].tester);
    if (wrong != expected)
        fail_msg("%s of %zu %s (%s) on %d ranks: %ju wrong", collective_op_names[test.op],
                 test.count, data_type_names[test.type], reduction_names[test.reduction],
                 world->size, (uintmax_t)wrong);
}

static void await_failure(struct comm *comm)
{
    for (int64_t deadline = soon(); cpu->comm_check(comm, &err) == 0; cpu->pause())
        assert_true(clock_now() < deadline);
}

static void every_collective_type_and_reduction_is_right(void **state)
{
    struct world world = world_create(3);
    for (int op = 0; op < OP_SEND; op++)
        for (int type = 0; data_type_names[type]; type++)
            for (int how = 0; how <= (collective_reduces(op) ? REDUCE_AVG : REDUCE_SUM); how++)
                expect_wrong(&world, (struct collective_case){op, type, how, 131, type % 3}, 0);
    world_destroy(&world);
}

static void awkward_lengths_work_in_and_out_of_place(void **state)
{
    static const size_t counts[] = {0, 1, 2, 7, 300001};
    for (int size = 1; size <= MAX_RANKS; size++) {
        struct world world = world_create(size);
        for (int op = 0; op < OP_SEND; op++) {
            for (size_t i = 0; i < COUNT_OF(counts) * 2; i++) {
                struct collective_case test = {op, TYPE_FLOAT, REDUCE_SUM, counts[i / 2], size - 1};
                test.in_place = i % 2;
                expect_wrong(&world, test, 0);
            }
        }
        world_destroy(&world);
    }
}

static void a_planted_error_is_found_in_every_collective(void **state)
{
    struct world world = world_create(4);
    for (int op = 0; op < OP_SEND; op++)
        expect_wrong(&world, (struct collective_case){op, TYPE_HALF, .count = 99, .planted = true},
                     1);
    world_destroy(&world);
}

static void batched_sends_and_receives_do_not_block_one_another(void **state)
{
    struct world world = world_create(2);
    size_t count = BUFFER_BYTES / sizeof(float);
    for (int rank = 0; rank < 2; rank++) {
        struct tester *t = &world.at[rank].tester;
        struct pattern own = {TYPE_FLOAT, .size = 2, .rank = rank}, theirs = own;
        theirs.rank = !rank;
        cpu->fill(t->send, count, &own, t->stream, &err);
        cpu->comm_batch_begin();
        for (enum collective_op op = OP_RECV; op >= OP_SEND; op--) {
            struct collective call = {op, t->send, t->recv, count, TYPE_FLOAT, .root = !rank};
            assert_int_equal(cpu->comm_enqueue(t->comm, &call, t->stream, &err), 0);
        }
        assert_int_equal(cpu->comm_batch_end(&err), 0);
        cpu->verify(t->recv, count, &theirs, t->found, t->stream, &err);
    }
    for (int rank = 0; rank < 2; rank++)
        assert_int_equal(tester_take_wrong(&world.at[rank].tester), 0);
    world_destroy(&world);
}

static void a_lost_peer_is_an_asynchronous_error(void **state)
{
    struct collective_case test = {OP_ALL_REDUCE, TYPE_FLOAT, .count = 1};
    for (int connected = 0; connected < 2; connected++) {
        struct world world = world_create(2);
        if (connected)
            expect_wrong(&world, test, 0);
        struct tester *survivor = &world.at[0].tester;
        cpu->comm_abort(world.at[1].tester.comm);
        world.at[1].tester.comm = NULL;

        assert_true(tester_enqueue(survivor, &test));
        await_failure(survivor->comm);
        assert_contains(err.text, "rank 1 at 127.0.0.1:");
        assert_int_equal(cpu->stream_query(survivor->stream, &err), READY_NOT_YET);
        world_destroy(&world);
    }
}

static void differing_calls_fail_by_name(void **state)
{
    struct world world = world_create(2);
    for (int rank = 0; rank < 2; rank++)
        tester_enqueue(&world.at[rank].tester,
                       &(struct collective_case){OP_ALL_REDUCE, TYPE_FLOAT, .count = 10 << rank});
    await_failure(world.at[0].tester.comm);
    assert_contains(err.text, "it is in all_reduce of 20 float, and this rank in all_reduce of 10");
    world_destroy(&world);
}

static void an_event_holds_another_stream_until_the_abort(void **state)
{
    struct world world = world_create(2);
    struct tester *stuck = &world.at[0].tester;
    struct stream *follower = world.at[1].tester.stream;
    struct event *event = cpu->event_create(false, &err);
    assert_int_equal(cpu->event_query(event, &err), READY);

    tester_enqueue(stuck, &(struct collective_case){OP_ALL_REDUCE, TYPE_FLOAT, .count = 8});
    cpu->event_record(event, stuck->stream, &err);
    cpu->stream_wait(follower, event, &err);
    assert_int_equal(cpu->event_query(event, &err), READY_NOT_YET);
    cpu->event_destroy(event);
    cpu->pause();
    assert_int_equal(cpu->stream_query(follower, &err), READY_NOT_YET);

    cpu->comm_abort(stuck->comm);
    stuck->comm = NULL;
    assert_int_equal(cpu->stream_synchronize(follower, &err), 0);
    world_destroy(&world);
}

static void events_time_a_spin(void **state)
{
    struct stream *stream = cpu->stream_create(false, &err);
    struct event *start = cpu->event_create(true, &err), *end = cpu->event_create(true, &err);
    cpu->event_record(start, stream, &err);
    cpu->spin(MILLISECONDS(5), stream, &err);
    cpu->event_record(end, stream, &err);
    cpu->synchronize(&err);
    int64_t elapsed;
    assert_int_equal(cpu->event_elapsed(start, end, &elapsed, &err), 0);
    assert_true(elapsed >= MILLISECONDS(5));
    cpu->event_destroy(start);
    cpu->event_destroy(end);
    cpu->stream_destroy(stream);
}

static void creation_gives_up_on_an_absent_rank(void **state)
{
    unsigned char id[COMM_ID_SIZE];
    assert_int_equal(cpu->comm_make_id(id, &err), 0);
    assert_null(cpu->comm_create(id, 0, 2, clock_now() + MILLISECONDS(10), &err));
    assert_contains(err.text, "rank 1");
    assert_null(cpu->comm_create(id, 1, 2, soon(), &err));
    assert_contains(err.text, "refused");
}

static void interfaces_are_selected_as_nccl_does(void **state)
{
    assert_true(interface_matches("ib,eth", "eth1"));
    assert_true(interface_matches("=eth1:80,lo", "eth1"));
    assert_false(interface_matches("=eth1", "eth10"));
    assert_false(interface_matches("^docker,lo", "docker0"));
    assert_true(interface_matches("^=eth1", "eth10"));

    struct interface chosen;
    assert_int_equal(interface_select("=lo", &chosen, &err), 0);
    assert_string_equal(chosen.address, "127.0.0.1");
    assert_int_equal(interface_select("nosuch", &chosen, &err), -1);
    assert_contains(err.text, "NCCL_SOCKET_IFNAME=nosuch");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_collective_type_and_reduction_is_right),
        cmocka_unit_test(awkward_lengths_work_in_and_out_of_place),
        cmocka_unit_test(a_planted_error_is_found_in_every_collective),
        cmocka_unit_test(batched_sends_and_receives_do_not_block_one_another),
        cmocka_unit_test(a_lost_peer_is_an_asynchronous_error),
        cmocka_unit_test(differing_calls_fail_by_name),
        cmocka_unit_test(an_event_holds_another_stream_until_the_abort),
        cmocka_unit_test(events_time_a_spin),
        cmocka_unit_test(creation_gives_up_on_an_absent_rank),
        cmocka_unit_test(interfaces_are_selected_as_nccl_does),
    };
    unsetenv("NCCL_SOCKET_IFNAME");
    cpu = backend_find("cpu", &err);
    cpu->load(&(struct backend_config){.local_address = "127.0.0.1"}, &err);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
