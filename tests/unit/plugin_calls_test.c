/* What the board shows of a job's calls. */
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "tests/unit/plugin_fixture.h"

static struct board_timed_call timed[BOARD_RECORDS];

static size_t read_timed(void)
{
    return board_read_calls(board, 0, &(uint64_t){0}, false, timed);
}

static void assert_counts(int slot, uint64_t launched, uint64_t started, uint64_t completed)
{
    const struct board_group_snapshot *group = read_slot(slot);
    assert_int_equal(group->enqueued.last, launched);
    assert_int_equal(group->started, started);
    assert_int_equal(group->completed, completed);
}

static void a_collective_is_launched_started_and_finished(void)
{
    struct nccl_communicator world = open_watched();
    struct nccl_task task = task_of(&world, NCCL_ALL_REDUCE, 3);
    void *channels[2] = {0};
    nccl_call(&task);
    assert_counts(0, 1, 0, 0);
    const struct board_group_snapshot *group = read_slot(0);
    assert_string_equal(group->name, "0000000000c0ffee");
    assert_int_equal(group->rank, 1);
    assert_int_equal(group->size, interface == 3 ? 0 : 4);
    assert_int_equal(group->bytes, 4096);
    assert_true(group->pending_count == 1 && group->pending->queued);
    struct board_call call = group->pending->call;
    assert_true(call.op == OP_ALL_REDUCE && call.type == TYPE_FLOAT && call.count == 1024);
    assert_int_equal(call.peer, 0);

    uint64_t progress = board_communicator_progress(board, 0);
    nccl_start_kernel(&task, 5000, channels);
    assert_counts(0, 1, 1, 0);
    assert_int_not_equal(board_communicator_progress(board, 0), progress);
    task.channels = 1;
    nccl_finish_kernel(&task, 7000, channels);
    assert_counts(0, 1, 1, 0);
    assert_int_equal(read_timed(), 0);
    nccl_finish_kernel(&task, 8000, channels + 1);
    assert_counts(0, 1, 1, 1);
    assert_int_equal(read_timed(), 1);
    assert_true(timed->start > 0 && !timed->replayed);
    if (interface > 3)
        assert_true(timed->start == 5000 && timed->duration == 3000 &&
                    read_slot(0)->busy_time == 3000);

    nccl_finalize(&world);
    assert_true(read_slot(0)->closed);
}

static void functions_types_and_roots_are_told_apart(void)
{
    static const struct {
        enum nccl_function function;
        const char *datatype;
        struct board_call call;
    } cases[] = {
        {NCCL_BROADCAST, "ncclInt8", {OP_BROADCAST, TYPE_INT8, 1024, 2}},
        {NCCL_REDUCE, "ncclBfloat16", {OP_REDUCE, TYPE_BFLOAT16, 1024, 2}},
        {NCCL_ALL_GATHER, "Unknown", {OP_ALL_GATHER, TYPE_UINT8, 1024, 0}},
        {NCCL_REDUCE_SCATTER, "ncclFloat8e5m2", {OP_REDUCE_SCATTER, TYPE_F8E5M2, 1024, 0}},
        {NCCL_ALL_REDUCE, "ncclFloat4", {OP_ALL_REDUCE, UINT8_MAX, 1024, 0}},
        {NCCL_ALL_REDUCE, NULL, {OP_ALL_REDUCE, UINT8_MAX, 1024, 0}},
    };
    struct nccl_communicator world = open_watched();
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct nccl_task task = task_of(&world, cases[i].function, 2);
        task.datatype = cases[i].datatype;
        complete_call(task);
        struct board_call call = read_slot(0)->enqueued.call;
        assert_int_equal(call.op, cases[i].call.op);
        assert_int_equal(call.type, cases[i].call.type);
        assert_int_equal(call.peer, cases[i].call.peer);
    }
    assert_int_equal(sight(), BOARD_SEES_KERNELS);
}

static void digests_differ_from_the_first_call_that_does(void)
{
    struct nccl_communicator members[] = {open_watched(), open_communicator(2),
                                          open_communicator(3)};
    struct board_mark marks[COUNT_OF(members)][2];
    for (int slot = 0; slot < 3; slot++) {
        for (int number = 1; number <= 6; number++)
            complete_call(task_of(&members[slot], NCCL_REDUCE, slot == 2 && number == 5));
        memcpy(marks[slot], read_slot(slot)->marks, sizeof marks[slot]);
        assert_true(marks[slot][0].number == 4 && marks[slot][1].number == 6);
    }
    assert_int_equal(marks[0][0].digest, marks[2][0].digest);
    assert_int_equal(marks[0][1].digest, marks[1][1].digest);
    assert_int_not_equal(marks[0][1].digest, marks[2][1].digest);
}

static void transfers_are_numbered_for_each_peer_and_direction(void)
{
    struct nccl_communicator world = open_watched();
    complete_call(task_of(&world, NCCL_SEND, 2));
    complete_call(task_of(&world, NCCL_RECV, 0));
    struct nccl_task empty = task_of(&world, NCCL_SEND, 2);
    empty.count = 0; /* it waits for its peer all the same */
    nccl_call(&empty);
    const struct board_group_snapshot *group = read_slot(0);
    assert_true(group->transfers == 3 && group->enqueued.last == 0 && group->peer_count == 2);
    assert_true(group->peers[0].peer == 0 && group->peers[0].receives == 1);
    assert_true(group->peers[1].peer == 2 && group->peers[1].sends == 2);
    assert_true(group->pending_count == 1 && group->pending->first == 2);
    assert_true(group->pending->call.op == OP_SEND && group->pending->call.peer == 2);
}

static void a_full_ring_keeps_the_oldest_unfinished_calls(void)
{
    enum {
        BEFORE = BOARD_RECORDS + 7,
        QUEUED = 3 * BOARD_RECORDS
    };
    static struct nccl_task tasks[QUEUED];
    struct nccl_communicator world = open_watched();
    for (int i = 0; i < BEFORE; i++)
        complete_call(task_of(&world, NCCL_ALL_REDUCE, 0));
    assert_int_equal(read_timed(), BOARD_RECORDS);
    assert_int_equal(timed->number, 8);
    for (int i = 0; i < QUEUED; i++) {
        tasks[i] = task_of(&world, NCCL_ALL_REDUCE, 0);
        nccl_call(&tasks[i]);
    }
    void *channels[2] = {0};
    nccl_start_kernel(tasks, 1, channels);
    assert_counts(0, BEFORE + QUEUED, BEFORE + 1, BEFORE);
    const struct board_series *oldest = read_slot(0)->pending;
    assert_true(oldest[0].first == BEFORE + 1 && !oldest[0].queued && oldest[1].queued);

    nccl_finish_kernel(tasks, 2, channels);
    for (int i = 1; i < QUEUED; i++) {
        run_kernel(&tasks[i], 3, 4);
        if (i == 2 * BOARD_RECORDS)
            assert_counts(0, BEFORE + QUEUED, BEFORE + i + 1, BEFORE + i + 1);
    }
    assert_counts(0, BEFORE + QUEUED, BEFORE + QUEUED, BEFORE + QUEUED);
    assert_int_equal(read_slot(0)->pending_count, 0);
    nccl_call(tasks);
    assert_int_equal(read_slot(0)->pending->first, BEFORE + QUEUED + 1);
}

static void stale_and_foreign_handles_change_nothing(void)
{
    struct nccl_communicator old = open_watched();
    struct nccl_task stale = task_of(&old, NCCL_ALL_REDUCE, 0);
    nccl_call(&stale);
    for (int i = 1; i < BOARD_GROUPS; i++)
        open_communicator(1);
    nccl_finalize(&old);
    struct nccl_communicator fresh = open_communicator(0xf00d);
    struct nccl_task task = task_of(&fresh, NCCL_ALL_REDUCE, 0);
    nccl_call(&task);
    run_kernel(&stale, 1, 2);

    void *const made_up[] = {NULL, &stale, (char *)task.handle + BOARD_GROUPS, (void *)UINTPTR_MAX};
    for (size_t i = 0; i < COUNT_OF(made_up); i++) {
        stale.handle = made_up[i];
        run_kernel(&stale, 1, 2);
        old.context = i == 0 ? NULL : &task;
        complete_call(task_of(&old, NCCL_ALL_REDUCE, 0));
        nccl_finalize(&old);
    }
    assert_string_equal(read_slot(0)->name, "000000000000f00d");
    assert_counts(0, 1, 0, 0);
    assert_false(read_slot(0)->closed);
}

static void a_batch_shows_on_its_communicators_until_it_returns(void)
{
    struct nccl_communicator first = open_watched(), second = open_communicator(2);
    struct nccl_task tasks[] = {task_of(&second, NCCL_RECV, 0), task_of(&first, NCCL_ALL_GATHER, 0),
                                task_of(&first, NCCL_ALL_REDUCE, 0)};
    void *batch = nccl_enter(tasks, COUNT_OF(tasks));
    assert_int_equal(read_slot(0)->calling, BOARD_CALLING_COLLECTIVE);
    assert_int_equal(read_slot(1)->calling, BOARD_CALLING_TRANSFER);
    nccl_leave(batch);
    assert_false(read_slot(0)->in_call || read_slot(1)->in_call);
    /* As for a communicator that does not block. */
    for (size_t i = 0; i < COUNT_OF(tasks); i++)
        nccl_launch(&tasks[i]);
    complete_call(tasks[1]);
    assert_int_equal(sight(), BOARD_SEES_KERNELS);
}

static void a_trees_end_is_marked_as_early(void)
{
    struct nccl_communicator world = open_watched();
    struct nccl_task task = task_of(&world, NCCL_ALL_REDUCE, 0);
    task.tree = true;
    complete_call(task);
    assert_counts(0, 1, 1, 1);
    assert_true(read_timed() == 1 && timed->start > 0 && timed->ends_early);
}

static void *launch_and_run(void *task)
{
    nccl_launch(task);
    run_kernel(task, 1000, 2000);
    return NULL;
}

/* On another thread, as CUDA does. */
static void replay(struct nccl_task *task)
{
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, launch_and_run, task), 0);
    pthread_join(thread, NULL);
}

static struct nccl_task capture(struct nccl_communicator *communicator)
{
    struct nccl_task task = task_of(communicator, NCCL_ALL_REDUCE, 0);
    task.captured = true;
    void *batch = nccl_enter(&task, 1);
    assert_false(read_slot(0)->in_call);
    nccl_leave(batch);
    return task;
}

static struct nccl_task warm_up_and_replay_twice(struct nccl_communicator *communicator)
{
    complete_call(task_of(communicator, NCCL_ALL_REDUCE, 0));
    struct nccl_task task = capture(communicator);
    replay(&task);
    replay(&task);
    return task;
}

static void replays_are_counted_and_marked(void)
{
    struct nccl_communicator world = open_watched();
    warm_up_and_replay_twice(&world);
    assert_int_equal(read_timed(), 3);
    assert_true(!timed[0].replayed && timed[2].replayed && !read_slot(0)->uncounted);
    assert_int_equal(sight(), interface == 5 ? BOARD_SEES_KERNELS : BOARD_SEES_CALLS);
}

static void replays_without_kernel_events_are_uncounted(void)
{
    setenv("PGSTORE_WATCH_EVENTS", "calls", 1);
    struct nccl_communicator world = open_watched(), eager = open_communicator(2);
    warm_up_and_replay_twice(&world);
    complete_call(task_of(&eager, NCCL_ALL_REDUCE, 0));
    complete_call(task_of(&eager, NCCL_ALL_REDUCE, 0));
    assert_true(read_slot(0)->uncounted);
    assert_false(read_slot(1)->uncounted);
    assert_counts(1, 2, 2, 2);
}

static void a_replay_after_an_eager_call_is_not_believed(void)
{
    struct nccl_communicator world = open_watched();
    struct nccl_task task = warm_up_and_replay_twice(&world);
    complete_call(task_of(&world, NCCL_ALL_REDUCE, 0));
    assert_int_equal(sight(), BOARD_SEES_KERNELS);
    replay(&task);
    assert_int_equal(sight(), BOARD_SEES_CALLS);
    assert_true(asks_for_kernels() && !read_slot(0)->uncounted);
}

static void a_launch_that_is_reported_at_capture_is_left_out(void)
{
    struct nccl_communicator world = open_watched();
    struct nccl_task task = capture(&world);
    nccl_launch(&task);
    assert_counts(0, 0, 0, 0);
    assert_true(read_slot(0)->uncounted);
}

static void a_send_to_oneself_puts_older_releases_out_of_count(void)
{
    struct nccl_communicator older = open_watched();
    nccl_release = 23207;
    struct nccl_communicator newer = open_communicator(2);
    complete_call(task_of(&newer, NCCL_SEND, newer.rank));
    assert_true(read_slot(1)->transfers == 0 && sight() == BOARD_SEES_KERNELS);
    complete_call(task_of(&older, NCCL_SEND, older.rank));
    assert_true(read_slot(0)->transfers == 0 && sight() == BOARD_SEES_CALLS);
}

static void a_call_without_events_ends_belief_in_kernels(void)
{
    struct nccl_communicator world = open_watched();
    struct nccl_task symmetric = task_of(&world, NCCL_ALL_REDUCE, 0);
    nccl_leave(nccl_enter(&symmetric, 1));
    complete_call(task_of(&world, NCCL_ALL_REDUCE, 0));
    assert_true(sight() == BOARD_SEES_CALLS && asks_for_kernels());
}

static void a_hidden_broadcast_ends_kernel_events_at_once(void)
{
    nccl_release = 22907;
    struct nccl_communicator hiding = open_watched();
    setenv("NCCL_ALLGATHERV_ENABLE", "0", 1);
    struct nccl_communicator showing = open_communicator(2);
    complete_call(task_of(&showing, NCCL_BROADCAST, 0));
    complete_call(task_of(&hiding, NCCL_ALL_REDUCE, 0));
    assert_true(sight() == BOARD_SEES_KERNELS && asks_for_kernels());
    struct nccl_task broadcast = task_of(&hiding, NCCL_BROADCAST, 0);
    nccl_enter(&broadcast, 1);
    assert_true(sight() == BOARD_SEES_CALLS && !asks_for_kernels());
}

enum {
    THREADED_RANKS = 4,
    THREADED_CALLS = 3 * BOARD_RECORDS,
};

struct threaded_rank {
    pthread_t caller;
    struct nccl_communicator communicator;
    struct nccl_task tasks[THREADED_CALLS];
    _Atomic int launched;
};

static _Atomic int ranks_done;

static void *follow_kernels(void *argument)
{
    struct threaded_rank *rank = argument;
    for (int i = 0; i < THREADED_CALLS; i++) {
        while (rank->launched <= i)
            sched_yield();
        run_kernel(&rank->tasks[i], 10 * (uint64_t)i + 1, 10 * (uint64_t)i + 6);
    }
    return NULL;
}

static void *make_calls(void *argument)
{
    struct threaded_rank *rank = argument;
    pthread_t proxy;
    nccl_init(&rank->communicator);
    pthread_create(&proxy, NULL, follow_kernels, rank);
    for (int i = 0; i < THREADED_CALLS; i++) {
        rank->tasks[i] = task_of(&rank->communicator, NCCL_ALL_REDUCE, 0);
        rank->tasks[i].count = (size_t)i + 1;
        nccl_call(&rank->tasks[i]);
        rank->launched++;
    }
    pthread_join(proxy, NULL);
    ranks_done++;
    return NULL;
}

static void assert_whole_records(int slot, uint64_t *place)
{
    size_t count = board_read_calls(board, slot, place, false, timed);
    for (size_t i = 0; i < count; i++) {
        assert_int_equal(timed[i].call.count, timed[i].number);
        if (interface > 3 && timed[i].duration)
            assert_true(timed[i].duration == 5 && timed[i].start == 10 * (int)timed[i].number - 9);
    }
}

static void ranks_proxies_and_a_reader_run_at_once(void)
{
    static struct threaded_rank ranks[THREADED_RANKS];
    uint64_t places[THREADED_RANKS] = {0};
    start_listening(THREADED_RANKS);
    for (int i = 0; i < THREADED_RANKS; i++) {
        ranks[i].communicator = (struct nccl_communicator){7, i, THREADED_RANKS};
        assert_int_equal(pthread_create(&ranks[i].caller, NULL, make_calls, &ranks[i]), 0);
    }
    while (ranks->launched == 0)
        sched_yield();
    take_board();
    while (ranks_done < THREADED_RANKS)
        for (int slot = 0; slot < THREADED_RANKS; slot++)
            assert_whole_records(slot, &places[slot]);
    unsigned members = 0;
    for (int slot = 0; slot < THREADED_RANKS; slot++) {
        pthread_join(ranks[slot].caller, NULL);
        assert_counts(slot, THREADED_CALLS, THREADED_CALLS, THREADED_CALLS);
        members |= 1U << read_slot(slot)->rank;
    }
    assert_int_equal(members, (1 << THREADED_RANKS) - 1);
    assert_int_equal(receive_board(), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        EVERY_INTERFACE(a_collective_is_launched_started_and_finished),
        EVERY_INTERFACE(functions_types_and_roots_are_told_apart),
        EVERY_INTERFACE(digests_differ_from_the_first_call_that_does),
        EVERY_INTERFACE(transfers_are_numbered_for_each_peer_and_direction),
        EVERY_INTERFACE(a_full_ring_keeps_the_oldest_unfinished_calls),
        EVERY_INTERFACE(stale_and_foreign_handles_change_nothing),
        PLUGIN_TEST(a_batch_shows_on_its_communicators_until_it_returns, 5),
        EVERY_INTERFACE(a_trees_end_is_marked_as_early),
        EVERY_INTERFACE(replays_are_counted_and_marked),
        EVERY_INTERFACE(replays_without_kernel_events_are_uncounted),
        PLUGIN_TEST(a_replay_after_an_eager_call_is_not_believed, 5),
        PLUGIN_TEST(a_launch_that_is_reported_at_capture_is_left_out, 5),
        PLUGIN_TEST(a_send_to_oneself_puts_older_releases_out_of_count, 5),
        PLUGIN_TEST(a_call_without_events_ends_belief_in_kernels, 5),
        PLUGIN_TEST(a_hidden_broadcast_ends_kernel_events_at_once, 5),
        EVERY_INTERFACE(ranks_proxies_and_a_reader_run_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
