#include "proto/util/clock.h"
#include "tests/unit/store_fixture.h"

enum {
    A,
    B,
    C,
    D
};

static int set_up(void **state)
{
    struct fixture *f = *state = fixture_create((struct store_limits){16, 16384});
    for (int who = A; who <= C; who++)
        connect_peer(f, who, 100 + who);
    return 0;
}

static int tear_down(void **state)
{
    fixture_destroy(*state);
    return 0;
}

/* `first` and `second` may be NULL. */
static int try_op(struct fixture *f, int who, enum c10d_op op, const char *first,
                  const char *second)
{
    struct buf bytes = {0};
    c10d_put_u8(&bytes, op);
    if (op == C10D_WAIT || op == C10D_CHECK)
        c10d_put_u64(&bytes, second ? 2 : 1);
    if (first)
        c10d_put_string(&bytes, first, strlen(first));
    if (second)
        c10d_put_string(&bytes, second, strlen(second));
    return execute(f, who, &bytes);
}

static void op(struct fixture *f, int who, enum c10d_op code, const char *first, const char *second)
{
    assert_int_equal(try_op(f, who, code, first, second), 0);
}

static int count(struct fixture *f, int who, enum c10d_op code, const char *key, int64_t number)
{
    struct buf bytes = {0};
    c10d_put_u8(&bytes, code);
    c10d_put_string(&bytes, key, strlen(key));
    c10d_put_u64(&bytes, (uint64_t)number);
    return execute(f, who, &bytes);
}

/* Forgets what the peer has received, and says how much that was. */
static size_t drain(struct fixture *f, int who)
{
    size_t length = f->peers[who].received.length;
    buf_free(&f->peers[who].received);
    return length;
}

static bool exists(struct fixture *f, const char *key)
{
    char *request = xasprintf("{\"action\": \"get\", \"key\": \"%s\"}", key);
    cJSON *reply = ask(f, request);
    bool found = reply != NULL;
    cJSON_Delete(reply);
    free(request);
    return found;
}

static void a_failed_compare_set_wakes_nobody(void **state)
{
    struct fixture *f = *state;
    op(f, A, C10D_WAIT, "/k", NULL);
    struct buf bytes = {0};
    c10d_put_u8(&bytes, C10D_COMPARE_SET);
    c10d_put_string(&bytes, "/k", 2);
    c10d_put_string(&bytes, "x", 1);
    c10d_put_string(&bytes, "y", 1);
    assert_int_equal(execute(f, B, &bytes), 0);
    assert_string_equal(f->peers[B].received.data + 8, "x");
    assert_int_equal(drain(f, A), 0);
}

static void a_served_pop_leaves_no_watch_behind(void **state)
{
    struct fixture *f = *state;
    op(f, A, C10D_WAIT, "/q", NULL);
    op(f, B, C10D_QUEUE_PUSH, "/q", "1");
    op(f, A, C10D_QUEUE_POP, "/q", NULL);
    assert_int_equal(drain(f, A), 1 + 8 + 8 + 1);
    op(f, A, C10D_WAIT, "/never", NULL);
    op(f, B, C10D_QUEUE_PUSH, "/q", "2");
    assert_int_equal(drain(f, A), 0);
}

static void an_item_is_kept_for_the_client_it_woke(void **state)
{
    struct fixture *f = *state;
    op(f, A, C10D_WAIT, "/q", NULL);
    op(f, C, C10D_QUEUE_PUSH, "/q", "1");
    op(f, B, C10D_WAIT, "/q", NULL);
    assert_int_equal(drain(f, A), 1);
    op(f, A, C10D_QUEUE_POP, "/q", NULL);
    assert_int_equal(drain(f, B), 0);
    op(f, C, C10D_QUEUE_PUSH, "/q", "2");
    assert_int_equal(drain(f, B), 1);
}

static void an_unclaimed_item_goes_to_the_next_in_line(void **state)
{
    struct fixture *f = *state;
    op(f, A, C10D_QUEUE_PUSH, "/q", "1");
    for (int who = A; who <= C; who++)
        op(f, who, C10D_WAIT, "/q", NULL);
    disconnect_peer(f, A);
    assert_int_equal(drain(f, B), 1);
    store_tick(f->store, f->now + MILLISECONDS(STORE_RESERVATION_MS) - 1);
    assert_int_equal(drain(f, C), 0);
    store_tick(f->store, f->now + MILLISECONDS(STORE_RESERVATION_MS));
    assert_int_equal(drain(f, C), 1);
}

static void only_an_arrival_opens_a_barrier(void **state)
{
    struct fixture *f = *state;
    count(f, A, C10D_BARRIER, "/b", 2);
    count(f, B, C10D_ADD, "/b", 0);
    assert_int_equal(drain(f, A), 0);
    count(f, C, C10D_BARRIER, "/b", 2);
    assert_int_equal(drain(f, A), 1);
    assert_int_equal(drain(f, C), 1);
}

static void a_full_queue_counts_in_a_wait_for_several(void **state)
{
    struct fixture *f = *state;
    op(f, B, C10D_QUEUE_PUSH, "/q", "1");
    op(f, A, C10D_WAIT, "/q", "/k");
    assert_int_equal(drain(f, A), 0);
    op(f, B, C10D_SET, "/k", "");
    assert_int_equal(drain(f, A), 1);
}

static void counters_read_text_as_strtoll_does(void **state)
{
    struct fixture *f = *state;
    static const struct {
        const char *text;
        int64_t plus_one;
    } good[] = {{" 12", 13}, {"12abc", 13}, {"007", 8},
                {"0x10", 1}, {"-3", -2},    {"9223372036854775807", INT64_MIN}};
    for (size_t i = 0; i < COUNT_OF(good); i++) {
        op(f, A, C10D_SET, "/n", good[i].text);
        assert_int_equal(count(f, A, C10D_ADD, "/n", 1), 0);
        assert_int_equal(c10d_get_u64(f->peers[A].received.data), good[i].plus_one);
        drain(f, A);
    }
    static const char *const bad[] = {"", "abc", "-", "9223372036854775808"};
    for (size_t i = 0; i < COUNT_OF(bad); i++) {
        op(f, A, C10D_SET, "/n", bad[i]);
        assert_int_equal(count(f, A, C10D_ADD, "/n", 1), -1);
        assert_contains(f->err.text, "add: \"/n\" does not hold");
    }
}

static void nothing_is_served_before_validate(void **state)
{
    struct fixture *f = *state;
    f->peers[D].client = store_attach(f->space, &f->peers[D], &(struct address){"::1"}, 0);
    assert_int_equal(try_op(f, D, C10D_NUM_KEYS, NULL, NULL), -1);
    assert_int_equal(drain(f, D), 0);
}

static void a_full_space_refuses_only_growth(void **state)
{
    struct fixture *f = *state;
    char key[] = "/a";
    while (try_op(f, A, C10D_SET, key, "1") == 0)
        key[1]++;
    assert_int_equal(key[1] - 'a', 16);
    assert_contains(f->err.text, "limit of 16 keys");
    assert_int_equal(try_op(f, B, C10D_WAIT, "/other", NULL), -1);
    assert_int_equal(count(f, C, C10D_ADD, "/a", 1), 0);

    char *large = memset(xcalloc(16384, 1), 'x', 16383);
    int64_t before = bytes_in_use(f);
    assert_int_equal(try_op(f, C, C10D_APPEND, "/a", large), -1);
    assert_int_equal(try_op(f, C, C10D_QUEUE_PUSH, "/a", large), -1);
    assert_contains(f->err.text, "limit of 16384 bytes");
    assert_int_equal(bytes_in_use(f), before);
    free(large);
}

static void a_job_takes_its_keys_along_and_no_others(void **state)
{
    struct fixture *f = *state;
    op(f, C, C10D_SET, "/plain", "1");
    count(f, A, C10D_ADD, "init/", 1);
    op(f, A, C10D_SET, "/before", "1");
    op(f, A, C10D_SET, "/default_pg/0//cpu//0/0", "address");
    op(f, A, C10D_QUEUE_PUSH, "/queue", "1");
    count(f, A, C10D_ADD, "/plain", 1);
    op(f, B, C10D_GET, "/default_pg/0//cpu//0/0", NULL);
    op(f, C, C10D_SET, "/exception_dump", "0");
    disconnect_peer(f, C);
    disconnect_peer(f, A);
    assert_true(exists(f, "before"));
    assert_true(exists(f, "default_pg/0//cpu//0/0"));

    disconnect_peer(f, B);
    cJSON *reply = ask(f, "{\"action\": \"keys\"}");
    assert_int_equal(json_int(reply, "total", 0), 1);
    cJSON_Delete(reply);
    assert_true(exists(f, "plain"));
}

static void a_restart_ends_the_job_that_a_rank_hangs_on_to(void **state)
{
    struct fixture *f = *state;
    op(f, A, C10D_SET, "/0//cpu//0/0", "old");
    op(f, B, C10D_SET, "/0//cpu//0/1", "old");
    op(f, B, C10D_SET, "/settings", "old");
    disconnect_peer(f, A);
    connect_peer(f, A, 200);
    op(f, A, C10D_SET, "/settings", "new");
    op(f, A, C10D_SET, "/0//cpu//0/0", "new");
    assert_true(f->peers[B].evicted);
    assert_false(exists(f, "0//cpu//0/1"));
    disconnect_peer(f, B);
    assert_true(exists(f, "0//cpu//0/0"));
    assert_true(exists(f, "settings"));
}

static void second_connections_and_onlookers_are_no_restart(void **state)
{
    struct fixture *f = *state;
    op(f, A, C10D_SET, "/0//cuda//0", "id");
    op(f, C, C10D_GET, "/0//cuda//0", NULL);
    disconnect_peer(f, C);
    for (int round = 0; round < 2; round++) {
        connect_peer(f, D, 100 + A);
        op(f, D, C10D_SET, "/0//1//cuda//0", "id");
        disconnect_peer(f, D);
    }
    connect_peer(f, D, 300);
    op(f, D, C10D_SET, "/0//2//cuda//0", "a late rank");
    disconnect_peer(f, D);

    op(f, B, C10D_SET, "/0//3//cuda//0", "connected all along");
    connect_peer(f, C, 400);
    op(f, C, C10D_GET, "/0//cuda//0", NULL);
    assert_false(f->peers[A].evicted);
    assert_true(exists(f, "0//cuda//0"));
}

static void jobs_with_other_names_live_apart(void **state)
{
    struct fixture *f = *state;
    op(f, A, C10D_SET, "/torch.rendezvous.one", "state");
    op(f, B, C10D_SET, "/torch.rendezvous.two", "state");
    op(f, C, C10D_SET, "/torch.rendezvous.two", "state");
    disconnect_peer(f, A);
    disconnect_peer(f, B);
    connect_peer(f, B, 200);
    op(f, B, C10D_SET, "/torch.rendezvous.two", "a launcher may come back");
    assert_false(f->peers[C].evicted);
    assert_false(exists(f, "torch.rendezvous.one"));
    assert_true(exists(f, "torch.rendezvous.two"));
}

static void a_key_set_to_free_a_job_goes_with_it(void **state)
{
    struct fixture *f = *state;
    op(f, A, C10D_WAIT, "/0//cpu//0/1", NULL);
    cJSON_Delete(ask(f, "{\"action\": \"set\", \"key\": \"0//cpu//0/1\", \"value\": \"AA==\"}"));
    assert_int_equal(drain(f, A), 1);
    disconnect_peer(f, A);
    assert_int_equal(bytes_in_use(f), 0);
}

static void dropping_a_space_evicts_its_clients(void **state)
{
    struct fixture *f = *state;
    op(f, A, C10D_WAIT, "/k", NULL);
    op(f, B, C10D_QUEUE_PUSH, "/q", "1");
    op(f, B, C10D_WAIT, "/q", NULL);
    store_drop_space(f->space);
    assert_true(f->peers[A].evicted && f->peers[B].evicted);
    assert_null(store_find_space(f->store, "127.0.0.1:29500", SPACE_TORCH));
}

#define STORY(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORY(a_failed_compare_set_wakes_nobody),
        STORY(a_served_pop_leaves_no_watch_behind),
        STORY(an_item_is_kept_for_the_client_it_woke),
        STORY(an_unclaimed_item_goes_to_the_next_in_line),
        STORY(only_an_arrival_opens_a_barrier),
        STORY(a_full_queue_counts_in_a_wait_for_several),
        STORY(counters_read_text_as_strtoll_does),
        STORY(nothing_is_served_before_validate),
        STORY(a_full_space_refuses_only_growth),
        STORY(a_job_takes_its_keys_along_and_no_others),
        STORY(a_restart_ends_the_job_that_a_rank_hangs_on_to),
        STORY(second_connections_and_onlookers_are_no_restart),
        STORY(jobs_with_other_names_live_apart),
        STORY(a_key_set_to_free_a_job_goes_with_it),
        STORY(dropping_a_space_evicts_its_clients),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
