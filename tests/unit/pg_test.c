/* The process-group layer on the cpu backend. Rank 0 is the test's own thread, and the others run
 * one function each on theirs. What holds and waits promise is the contracts probe's to test. */
#include "worker/pg/pg.h"

#include <stdlib.h>

#include "tests/unit/loopback_store.h"
#include "tests/unit/unit.h"
#include "worker/probes/probes.h"

enum {
    SIZE = 3
};

struct rank {
    int number;
    struct store_client *store;
    struct pg *pg;
    struct stream *stream;
    double *cell; /* the cpu backend's memory is the host's */
    struct error err;
    int (*script)(struct rank *rank);
    int result;
    pthread_t thread;
};

static struct backend stand_in; /* the cpu backend, of which a story may replace parts */
static const struct backend *const backend = &stand_in;
static struct loopback_store store;
static struct rank ranks[SIZE];
static struct rank *const me = &ranks[0];

static int set_up(void **state)
{
    struct error err;

    stand_in = *backend_find("cpu", &err);
    if (backend->load(&(struct backend_config){.local_address = "127.0.0.1"}, &err) < 0 ||
        loopback_store_listen(&store, &err) < 0 || loopback_store_serve(&store) != 0)
        return -1;
    for (int i = 0; i < SIZE; i++) {
        struct rank *rank = &ranks[i];
        *rank = (struct rank){
            .number = i,
            .store = loopback_store_join(&store, &err),
            .stream = backend->stream_create(false, &err),
            .cell = backend->allocate(sizeof(double), false, &err),
        };
        rank->pg = pg_create(&(struct pg_config){.backend = backend,
                                                 .store = rank->store,
                                                 .rank = i,
                                                 .size = SIZE,
                                                 .host = i / 2,
                                                 .timeout = SECONDS(60)},
                             &err);
    }
    return 0;
}

static void *run_script(void *arg)
{
    struct rank *rank = arg;
    rank->result = rank->script(rank);
    return NULL;
}

static void start_peers(int (*script)(struct rank *rank))
{
    for (int i = 1; i < SIZE; i++) {
        ranks[i].script = script;
        assert_int_equal(pthread_create(&ranks[i].thread, NULL, run_script, &ranks[i]), 0);
    }
}

static void join_peers(void)
{
    for (int i = 1; i < SIZE; i++)
        pthread_join(ranks[i].thread, NULL);
}

/* Leaves each rank's outcome in its `result`. */
static void run_everywhere(int (*script)(struct rank *rank))
{
    start_peers(script);
    me->result = script(me);
    join_peers();
}

static void assert_results(int first, int second, int third)
{
    const int expected[SIZE] = {first, second, third};
    for (int i = 0; i < SIZE; i++)
        if (ranks[i].result != expected[i])
            fail_msg("rank %d gave %d, not %d: %s", i, ranks[i].result, expected[i],
                     ranks[i].err.text);
}

static int shut_down(struct rank *rank)
{
    int result = pg_destroy(rank->pg, &rank->err);
    rank->pg = NULL;
    return result;
}

static int tear_down(void **state)
{
    int result = 0;

    run_everywhere(shut_down);
    for (int i = 0; i < SIZE; i++) {
        result |= ranks[i].result;
        backend->stream_destroy(ranks[i].stream);
        backend->release(ranks[i].cell);
        store_client_close(ranks[i].store);
    }
    loopback_store_stop(&store);
    return result;
}

static struct collective call_on(struct rank *rank, enum collective_op op, int peer)
{
    return (struct collective){op, rank->cell, rank->cell, 1, TYPE_DOUBLE, REDUCE_SUM, peer};
}

/* Gives rank + 1 to the call, and returns what it leaves, or -1. */
static int exchange(struct rank *rank, struct group *group, enum collective_op op, int peer)
{
    struct collective call = call_on(rank, op, peer);

    *rank->cell = rank->number + 1;
    struct work *work = group_enqueue(group, &call, rank->stream, &rank->err);
    int result = work ? work_wait(work, rank->stream, &rank->err) : -1;
    work_release(work);
    return result < 0 || group_drain(group, rank->stream, &rank->err) < 0 ? -1 : (int)*rank->cell;
}

static int sum(struct rank *rank, struct group *group)
{
    return exchange(rank, group, OP_ALL_REDUCE, 0);
}

static struct group *pair_of(struct rank *rank, int low, int high,
                             const struct group_options *options)
{
    return group_create(rank->pg, &(struct ranks){(int[]){low, high}, 2}, options, &rank->err);
}

static int sum_in_three_pairs(struct rank *rank)
{
    struct group *groups[] = {pair_of(rank, 0, 1, NULL), pair_of(rank, 0, 2, NULL),
                              pair_of(rank, 1, 2, NULL)};
    int digits = 0;
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        digits = 10 * digits + sum(rank, groups[i]);
    return digits;
}

static void overlapping_groups_reduce_apart_and_leave_non_members_alone(void **state)
{
    unsigned creations = backend->comm_creations();

    run_everywhere(sum_in_three_pairs);
    assert_results(341, 325, 345);
    assert_int_equal(backend->comm_creations() - creations, 6);
}

static int place_in_split(struct rank *rank)
{
    struct group *group = group_split(rank->pg, rank->number == 1 ? -7 : 7, NULL, &rank->err);
    return 10 * group_size(group) + group_rank(group);
}

static void a_split_orders_members_by_rank_and_creates_nothing(void **state)
{
    unsigned creations = backend->comm_creations();

    run_everywhere(place_in_split);
    assert_results(20, 10, 21);
    run_everywhere(shut_down);
    assert_results(0, 0, 0);
    assert_int_equal(backend->comm_creations(), creations);
}

static void impossible_groups_and_peers_are_refused(void **state)
{
    assert_null(pair_of(me, 0, SIZE, NULL));
    assert_contains(me->err.text, "rank 3 is not in a world of 3");
    assert_null(pair_of(me, 1, 1, NULL));
    assert_contains(me->err.text, "repeated");
    assert_null(group_create(me->pg, &(struct ranks){0}, NULL, &me->err));

    const int peers[] = {-1, 0, SIZE};
    for (size_t i = 0; i < COUNT_OF(peers); i++) {
        assert_int_equal(exchange(me, pg_world(me->pg), OP_SEND, peers[i]), -1);
        assert_contains(me->err.text, "has no peer");
    }
    assert_int_equal(group_destroy(pg_world(me->pg), &me->err), -1);
}

static int send_down_then_sum(struct rank *rank)
{
    struct group *world = pg_world(rank->pg);
    int got = 0;

    if (rank->number != 0)
        got = exchange(rank, world, rank->number == 2 ? OP_SEND : OP_RECV, 3 - rank->number);
    return 10 * got + sum(rank, world);
}

static void a_send_has_its_own_communicator(void **state)
{
    struct collective to_two = call_on(&ranks[1], OP_SEND, 2);
    struct cache_entry entry;

    run_everywhere(send_down_then_sum);
    assert_results(6, 36, 36);
    assert_true(group_lookup(pg_world(ranks[1].pg), &to_two, &entry));
    assert_string_equal(entry.key, "1:2");
    assert_false(group_lookup(pg_world(me->pg), &to_two, &entry));
}

static int vote_twice(struct rank *rank)
{
    struct group *world = pg_world(rank->pg);
    int first = group_host_agree(world, NULL, &rank->err);
    return 10 * first + group_host_agree(world, rank->number == 2 ? "no GPU" : NULL, &rank->err);
}

static void one_objection_reaches_everyone(void **state)
{
    run_everywhere(vote_twice);
    assert_results(10, 10, 10);
    for (int i = 0; i < SIZE; i++)
        assert_string_equal(ranks[i].err.text, "no GPU");
}

static int release_many_unfinished(struct rank *rank)
{
    struct collective call = call_on(rank, OP_ALL_REDUCE, 0);

    call.reduction = REDUCE_MAX;
    *rank->cell = rank->number;
    for (int i = 0; i < 200; i++) {
        struct work *work = group_enqueue(pg_world(rank->pg), &call, rank->stream, &rank->err);
        if (!work)
            return -1;
        work_release(work);
    }
    return shut_down(rank) < 0 ? -1 : (int)*rank->cell;
}

static void shutdown_waits_for_work_that_was_let_go(void **state)
{
    run_everywhere(release_many_unfinished);
    assert_results(2, 2, 2);
}

static atomic_int arrived;

/* Gives the number of ranks that had arrived when it left. */
static int meet_late(struct rank *rank)
{
    if (rank->number == 2)
        clock_sleep(MILLISECONDS(50));
    arrived++;
    return group_barrier(pg_world(rank->pg), rank->stream, &rank->err) < 0 ? -1 : arrived;
}

static struct group *doomed[SIZE];

static int make_doomed_group(struct rank *rank)
{
    const struct group_options options = {.blocking_wait = true};
    doomed[rank->number] = group_of_everyone(rank->pg, &options);
    return 0;
}

static int sum_in_doomed_group(struct rank *rank)
{
    return sum(rank, doomed[rank->number]);
}

static void abort_doomed_groups(int from)
{
    for (int i = from; i < SIZE; i++)
        assert_int_equal(group_abort(doomed[i], &ranks[i].err), 0);
}

static void warm_doomed_group(void)
{
    run_everywhere(make_doomed_group);
    run_everywhere(sum_in_doomed_group);
    assert_results(6, 6, 6);
}

static void a_timeout_says_where_the_group_stood_and_is_final(void **state)
{
    warm_doomed_group();
    group_set_timeout(doomed[0], MILLISECONDS(30));
    assert_int_equal(sum(me, doomed[0]), -1);
    assert_contains(me->err.text, "all_reduce 2 of group 1/0");
    assert_contains(me->err.text, "1 double; last enqueued 2, last completed 1");
    assert_contains(me->err.text, "limit of 30 ms");

    unsigned creations = backend->comm_creations();
    struct error first = me->err;
    assert_int_equal(sum(me, doomed[0]), -1);
    assert_string_equal(me->err.text, first.text);
    assert_int_equal(backend->comm_creations(), creations);
    assert_int_equal(group_destroy(doomed[0], &me->err), -1);
    abort_doomed_groups(1);
}

static void the_direct_path_is_bounded_too(void **state)
{
    struct collective call = call_on(me, OP_ALL_REDUCE, 0);

    warm_doomed_group();
    group_set_timeout(doomed[0], MILLISECONDS(30));
    assert_int_equal(group_launch(doomed[0], &call, me->stream, &me->err), 0);
    assert_int_equal(group_drain(doomed[0], me->stream, &me->err), -1);
    assert_contains(me->err.text, "timed out");
    abort_doomed_groups(0);
}

static void a_barrier_waits_for_every_member_but_for_no_other_stream(void **state)
{
    struct collective never_ends = call_on(me, OP_ALL_REDUCE, 0);
    struct stream *unrelated = backend->stream_create(false, &me->err);

    warm_doomed_group();
    assert_int_equal(group_launch(doomed[0], &never_ends, unrelated, &me->err), 0);
    run_everywhere(meet_late);
    assert_results(SIZE, SIZE, SIZE);
    assert_int_equal(backend->stream_query(unrelated, &me->err), READY_NOT_YET);
    abort_doomed_groups(0);
    backend->stream_destroy(unrelated);
}

static void time_behind_earlier_kernels_counts_towards_the_timeout(void **state)
{
    struct group_options options = {.blocking_wait = true};
    struct group *alone = group_create(me->pg, &(struct ranks){(int[]){0}, 1}, &options, &me->err);

    assert_int_equal(sum(me, alone), 1);
    group_set_timeout(alone, MILLISECONDS(1));
    assert_int_equal(backend->spin(SECONDS(2), me->stream, &me->err), 0);
    assert_int_equal(sum(me, alone), -1);
    assert_contains(me->err.text, "timed out");
    assert_int_equal(group_abort(alone, &me->err), 0);
}

static void creation_gives_up_on_a_member_that_never_comes(void **state)
{
    run_everywhere(make_doomed_group);
    for (int i = 1; i >= 0; i--) { /* first without an id, then without peers */
        group_set_timeout(doomed[i], MILLISECONDS(50));
        assert_int_equal(sum(&ranks[i], doomed[i]), -1);
        assert_contains(ranks[i].err.text, "creating the communicator of group 1/0");
    }
    abort_doomed_groups(0);
}

static void a_call_that_loses_its_peers_does_not_succeed(void **state)
{
    warm_doomed_group();
    abort_doomed_groups(1);
    assert_int_equal(sum(me, doomed[0]), -1);
    assert_null(strstr(me->err.text, "timed out"));

    /* With one group failed, the rest are aborted: nobody else is shutting down. */
    assert_int_equal(shut_down(me), -1);
    for (int i = 1; i < SIZE; i++) {
        struct group *world = pg_world(ranks[i].pg);
        group_set_timeout(world, MILLISECONDS(10));
        assert_int_equal(sum(&ranks[i], world), -1);
        assert_int_equal(shut_down(&ranks[i]), -1);
    }
}

static void peer_memory_is_declined_with_a_reason(void **state)
{
    assert_int_equal(group_connect_peers(pg_world(me->pg), &me->err), 0);
    assert_contains(me->err.text, "no peer memory");
}

static atomic_int mappings;

static struct peer_reducer *create_reducer(int rank, int size, int64_t timeout,
                                           unsigned char handle[PEER_HANDLE_SIZE],
                                           struct error *err)
{
    handle[0] = (unsigned char)(rank + 1);
    return xcalloc(1, 1);
}

static int connect_reducer(struct peer_reducer *reducer, const unsigned char *handles,
                           struct error *err)
{
    mappings++;
    return handles[0] == 1 && handles[PEER_HANDLE_SIZE] == 2 ? 0 : error_set(err, "wrong handles");
}

static void disconnect_reducer(struct peer_reducer *reducer)
{
}

static void destroy_reducer(struct peer_reducer *reducer)
{
    free(reducer);
}

static int share_memory_in_a_pair_and_in_the_world(struct rank *rank)
{
    int paired = group_connect_peers(pair_of(rank, 0, 1, NULL), &rank->err);
    return 10 * paired + group_connect_peers(pg_world(rank->pg), &rank->err);
}

static void peer_memory_is_never_mapped_across_hosts(void **state)
{
    static const struct peer_ops peers = {.create = create_reducer,
                                          .connect = connect_reducer,
                                          .disconnect = disconnect_reducer,
                                          .destroy = destroy_reducer};
    stand_in.peers = &peers;
    run_everywhere(share_memory_in_a_pair_and_in_the_world);
    assert_results(10, 10, 10);
    assert_int_equal(mappings, 2);
    assert_contains(me->err.text, "one host");
}

static const struct probe *probe;

/* It has nowhere to send a row. */
static int run_probe(struct rank *rank)
{
    cJSON *params = json_object();
    json_add_integer(params, "bytes", 1024);
    struct probe_context context = {.params = params,
                                    .rank = rank->number,
                                    .size = SIZE,
                                    .timeout = SECONDS(60),
                                    .backend = backend,
                                    .stream = rank->stream,
                                    .pg = rank->pg};
    int result = probe->run(&context, &rank->err);
    cJSON_Delete(params);
    return result;
}

static void assert_skipped_everywhere(const struct probe *which, const char *reason)
{
    probe = which;
    run_everywhere(run_probe);
    assert_results(PROBE_SKIPPED, PROBE_SKIPPED, PROBE_SKIPPED);
    for (int i = 0; i < SIZE; i++)
        assert_contains(ranks[i].err.text, reason);
}

static atomic_int tracer_starts, tracer_stops;

static int start_all_but_the_first(struct error *err)
{
    return tracer_starts++ == 0 ? error_set(err, "cannot load CUPTI") : 0;
}

static int stop_tracer(void (*each)(void *arg, const struct trace_record *record), void *arg,
                       struct error *err)
{
    tracer_stops++;
    return 0;
}

static void one_rank_without_cupti_skips_the_trace_for_all(void **state)
{
    static const struct trace_ops tracer = {start_all_but_the_first, stop_tracer};

    stand_in.tracer = &tracer;
    assert_skipped_everywhere(&stream_trace_probe, "cannot load CUPTI");
    assert_int_equal(tracer_stops, SIZE - 1);
}

static int version_code;

static void describe_nccl(struct library_info *info)
{
    *info = (struct library_info){.version_code = version_code};
}

static void a_shared_gpu_is_not_tried_where_nccl_would_hang_or_say_nothing(void **state)
{
    stand_in.describe_library = describe_nccl;
    version_code = 23004;
    assert_skipped_everywhere(&duplicate_gpu_probe, "the others hang");
    version_code = 21212;
    assert_skipped_everywhere(&duplicate_gpu_probe, "does not say why");
}

#define STORY(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    unsetenv("NCCL_SOCKET_IFNAME");
    const struct CMUnitTest tests[] = {
        STORY(overlapping_groups_reduce_apart_and_leave_non_members_alone),
        STORY(a_split_orders_members_by_rank_and_creates_nothing),
        STORY(impossible_groups_and_peers_are_refused),
        STORY(a_send_has_its_own_communicator),
        STORY(one_objection_reaches_everyone),
        STORY(shutdown_waits_for_work_that_was_let_go),
        STORY(a_timeout_says_where_the_group_stood_and_is_final),
        STORY(the_direct_path_is_bounded_too),
        STORY(a_barrier_waits_for_every_member_but_for_no_other_stream),
        STORY(time_behind_earlier_kernels_counts_towards_the_timeout),
        STORY(creation_gives_up_on_a_member_that_never_comes),
        STORY(a_call_that_loses_its_peers_does_not_succeed),
        STORY(peer_memory_is_declined_with_a_reason),
        STORY(peer_memory_is_never_mapped_across_hosts),
        STORY(one_rank_without_cupti_skips_the_trace_for_all),
        STORY(a_shared_gpu_is_not_tried_where_nccl_would_hang_or_say_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
